"""The page on which an admin installs the backbone's weights and controls downloads."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from classifier_core.features.backbones import weights
from classifier_core.features.backbones.checkpoint import DEFAULT_REPOSITORY, BackboneError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.audit.services import record_event


class WeightsForm(forms.Form):
    file = forms.FileField(
        label="The file model.safetensors", widget=forms.FileInput({"accept": ".safetensors"})
    )


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def manage_backbone(request: SignedInRequest) -> HttpResponse:
    if (downloads := request.POST.get("downloads")) in ("enabled", "disabled"):
        weights.set_downloads_enabled(downloads == "enabled")
        record_event(request.user, f"backbone.downloads_{downloads}")
        messages.success(request, "Saved.")
        return redirect("administration:backbone")
    form = WeightsForm(request.POST, request.FILES) if request.method == "POST" else WeightsForm()
    if form.is_valid():
        try:
            weights.install_weights(form.cleaned_data["file"])
        except BackboneError as error:
            form.add_error("file", str(error))
        else:
            record_event(request.user, "backbone.installed")
            messages.success(request, "The weights were verified and installed.")
            return redirect("administration:backbone")
    context = {
        "form": form,
        "checkpoint": weights.find_weights(),
        "source": weights.get_configured_source(),
        "is_default": weights.get_configured_source() == DEFAULT_REPOSITORY,
        "weights_url": weights.WEIGHTS_URL,
        "downloads_enabled": weights.are_downloads_enabled(),
        "is_hub_offline": weights.is_hub_offline(),
    }
    return render(request, "administration/backbone.html", context)
