"""The model list, the model card and its actions."""

from collections.abc import Callable
from functools import wraps

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Exists, OuterRef, Prefetch, Subquery
from django.forms import Form
from django.http import FileResponse, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, View, require_role
from webapp.accounts.models import Role
from webapp.pagination import get_page
from webapp.registry import forms
from webapp.registry.models import ModelVersion, NamedModel, Status
from webapp.registry.services import transfer, versions
from webapp.registry.services.usage import compute_usage

MODELS_PER_PAGE = 20


@require_role()
@require_safe
def list_models(request: SignedInRequest) -> HttpResponse:
    visible = ModelVersion.objects.visible_to(request.user)
    # A subquery, because a join would repeat each version's card_json for every case.
    same_version = ModelVersion.objects.filter(pk=OuterRef("pk")).values("pk")
    case_count = Subquery(same_version.annotate(count=Count("cases")).values("count"))
    annotated = visible.annotate(case_count=case_count).select_related("owner").order_by("-number")
    is_in_use = Exists(ModelVersion.objects.filter_approved().filter(model=OuterRef("pk")))
    models = NamedModel.objects.filter(pk__in=visible.values("model")).annotate(is_in_use=is_in_use)
    models = models.prefetch_related(Prefetch("versions", annotated, to_attr="visible_versions"))
    page = get_page(request, models, MODELS_PER_PAGE)
    return render(request, "registry/list.html", {"page": page})


@require_role()
@require_safe
def show_version(request: SignedInRequest, pk: int) -> HttpResponse:
    return _render_version(request, get_visible_version(request, pk))


def _render_version(
    request: SignedInRequest, version: ModelVersion, description_form: Form | None = None
) -> HttpResponse:
    user = request.user
    model, is_approved = version.model, version.status == Status.APPROVED
    point = version.operating_point
    context = {
        "version": version,
        "card": version.card,
        "point": point,
        "per_class": zip(version.card.validation.per_class, point.per_class, strict=True),
        "usage": compute_usage(version),
        "siblings": ModelVersion.objects.visible_to(user).filter(model=model).defer("card_json"),
        "predecessor": versions.find_predecessor(version) if is_approved else None,
        "approved_sibling": versions.find_approved_sibling(version),
        "can_edit": versions.can_edit_version(user, version),
        "can_describe": versions.can_describe_model(user, model),
        "target_form": forms.TargetErrorForm(
            initial={"percent": round(100 * version.target_error, 2)}
        ),
        "description_form": description_form
        or forms.DescriptionForm(
            initial={"name": model.name, "intended_use": version.intended_use}
        ),
        "move_form": forms.MoveForm(current=model),
    }
    return render(request, "registry/version.html", context)


def _make_version_action(action: Callable[[SignedInRequest, ModelVersion], str]) -> View:
    """Wrap ``action`` as a POST view that redirects to the card with its message or error."""

    @require_POST
    @wraps(action)
    def handle_request(request: SignedInRequest, pk: int) -> HttpResponse:
        version = _get_editable_version(request, pk)
        try:
            messages.success(request, action(request, version))
        except PatchlensError as error:
            messages.error(request, str(error))
        return redirect(version)

    return handle_request


@require_role(Role.ADMIN)
@_make_version_action
def approve_version(request: SignedInRequest, version: ModelVersion) -> str:
    is_waived = "without_comparison" in request.GET
    versions.approve_version(version, request.user, require_comparison=not is_waived)
    return f"Clinicians and devices now use {version}."


@require_role(Role.ADMIN)
@_make_version_action
def retire_version(request: SignedInRequest, version: ModelVersion) -> str:
    versions.retire_version(version, request.user)
    return f"{version} answers no more cases. Its past answers stay."


@require_role(Role.ADMIN)
@require_POST
def roll_back_version(request: SignedInRequest, pk: int) -> HttpResponse:
    version = get_visible_version(request, pk)
    try:
        restored = versions.roll_back_version(version, request.user)
    except PatchlensError as error:
        messages.error(request, str(error))
        return redirect(version)
    messages.success(request, f"Clinicians and devices now use {restored} again.")
    return redirect(restored)


@require_role(Role.ADMIN)
@_make_version_action
def move_draft(request: SignedInRequest, version: ModelVersion) -> str:
    cleaned_data = _validate_form(forms.MoveForm(request.POST, current=version.model))
    versions.move_draft(version, cleaned_data["model"], request.user)
    return f"This draft is now {version}."


@require_role(Role.RESEARCHER)
@_make_version_action
def set_target_error(request: SignedInRequest, version: ModelVersion) -> str:
    percent = _validate_form(forms.TargetErrorForm(request.POST))["percent"]
    versions.set_target_error(version, percent / 100, request.user)
    return f"The target error is now {percent:g}%. Past answers stay as they were."


@require_role(Role.RESEARCHER)
@require_POST
def update_description(request: SignedInRequest, pk: int) -> HttpResponse:
    version = _get_editable_version(request, pk)
    if not versions.can_describe_model(request.user, version.model):
        raise PermissionDenied
    form = forms.DescriptionForm(request.POST)
    if form.is_valid():
        try:
            versions.update_version_description(version, user=request.user, **form.cleaned_data)
        except PatchlensError as error:
            form.add_error("name", str(error))
    if form.errors:
        return _render_version(request, version, form)
    name, typed_name = form.cleaned_data["name"], request.POST["name"].strip()
    notice = f" “{typed_name}” became {name}, which is the name that devices must ask for."
    messages.success(request, "Saved." if name == typed_name else f"Saved.{notice}")
    return redirect(version)


@require_role(Role.RESEARCHER)
@require_POST
def delete_version(request: SignedInRequest, pk: int) -> HttpResponse:
    version = _get_editable_version(request, pk)
    versions.delete_version(version, request.user)
    messages.success(request, f"{version} was deleted. Its past answers stay.")
    return redirect("registry:list")


@require_role(Role.ADMIN)
@require_safe
def export_version(request: SignedInRequest, pk: int) -> HttpResponseBase:
    version = get_visible_version(request, pk)
    try:
        file = transfer.export_version(version, request.user, with_weights="weights" in request.GET)
    except PatchlensError as error:
        messages.error(request, str(error))
        return redirect(version)
    return FileResponse(file, as_attachment=True, filename=f"{version.model}-v{version.number}.zip")


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def import_model(request: SignedInRequest) -> HttpResponse:
    is_post = request.method == "POST"
    form = forms.ImportForm(request.POST, request.FILES) if is_post else forms.ImportForm()
    if form.is_valid():
        file, model = form.cleaned_data["file"], form.cleaned_data["model"]
        try:
            version = transfer.import_version(file, request.user, model)
        except PatchlensError as error:
            form.add_error("file", str(error))
        else:
            messages.success(request, "The file passed its self-check, and is now a draft.")
            return redirect(version)
    return render(request, "registry/import.html", {"form": form})


def get_visible_version(request: SignedInRequest, pk: int) -> ModelVersion:
    return get_object_or_404(ModelVersion.objects.visible_to(request.user).with_names(), pk=pk)


def _get_editable_version(request: SignedInRequest, pk: int) -> ModelVersion:
    version = get_visible_version(request, pk)
    if not versions.can_edit_version(request.user, version):
        raise PermissionDenied
    return version


def _validate_form(form: Form) -> dict:
    if not form.is_valid():
        raise PatchlensError(" ".join(str(errors[0]) for errors in form.errors.values()))
    return form.cleaned_data
