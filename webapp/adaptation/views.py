"""Pages that lead from out-of-distribution images, through labelling, to an adaptation."""

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.adaptation import services
from webapp.contributions.services.contributing import create_dataset_from_cases
from webapp.datasets.views.actions import report_outcome
from webapp.datasets.views.pages import get_visible_dataset
from webapp.predictions.models import Batch
from webapp.registry.views import get_visible_version
from webapp.runs.external_validation.forms import ExternalValidationForm


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
def choose_dataset(request: SignedInRequest, pk: int) -> HttpResponse:
    version = get_visible_version(request, pk)
    form = ExternalValidationForm(request.user, version, request.POST or None)
    form.fields["dataset"].help_text = "Its images need no labels yet."
    if form.is_valid():
        return redirect("adaptation:prepare", version.pk, form.cleaned_data["dataset"].pk)
    return render(request, "adaptation/choose.html", {"version": version, "form": form})


@require_role(Role.RESEARCHER)
@require_POST
def copy_batch(request: SignedInRequest, pk: int) -> HttpResponse:
    """Copy the batch's images to a new dataset, and continue with that."""
    batch = get_object_or_404(Batch.objects.visible_to(request.user), pk=pk)
    version = get_visible_version(request, batch.version_id or 0)
    with report_outcome(request):
        dataset = create_dataset_from_cases(
            request.user, batch.cases.all(), f"Images of batch {batch.pk}"
        )
        return redirect("adaptation:prepare", version.pk, dataset.pk)
    return redirect(batch)


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
def prepare_adaptation(request: SignedInRequest, pk: int, dataset_pk: int) -> HttpResponse:
    """Show the labels so far. A POST opens the labelling page, or starts the run."""
    user, version = request.user, get_visible_version(request, pk)
    dataset = get_visible_dataset(request, dataset_pk)
    can_label = dataset.is_labellable_by(user)
    if request.method == "POST":
        with report_outcome(request):
            if "label" not in request.POST:
                return redirect(services.start_adaptation(user, version, dataset))
            if not (can_label and dataset.revision_key):
                raise Http404
            services.add_model_classes(user, version, dataset)
            query = {"next": request.path, "per_class": services.SUGGESTED_LABEL_COUNT}
            return redirect(reverse("labelling:label", args=[dataset.pk], query=query))
        return redirect(request.path)
    classes, problem = [], None
    if dataset.revision_key:
        try:
            classes = services.count_labels(version, dataset)
        except PatchlensError as error:
            problem = str(error)
    group_counts = [row.group_count for row in classes if row.group_count]
    context = {
        "version": version,
        "dataset": dataset,
        "classes": classes,
        "problem": problem,
        "can_label": can_label,
        "can_start": len(group_counts) > 1 and min(group_counts) > 1,
        "has_patients": any(row.patient_count for row in classes),
        "missing_classes": [row.name for row in classes if not row.image_count],
        "suggested_count": services.SUGGESTED_LABEL_COUNT,
    }
    return render(request, "adaptation/prepare.html", context)
