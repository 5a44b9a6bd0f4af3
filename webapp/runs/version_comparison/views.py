"""The page that shows a version beside the one in use."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.datasets.models import Dataset
from webapp.pagination import get_page
from webapp.parsing import parse_whole_number
from webapp.registry.models import ModelVersion
from webapp.registry.services.versions import find_approved_sibling
from webapp.runs.models import VersionComparison
from webapp.runs.version_comparison import services

DISAGREEMENTS_PER_PAGE = 48


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
def compare_versions(request: SignedInRequest, pk: int) -> HttpResponse:
    """Show the comparison. Without one, the page starts it by a POST to the same URL."""
    versions = ModelVersion.objects.visible_to(request.user).with_names()
    datasets = Dataset.objects.visible_to(request.user).filter_imported()
    candidate = get_object_or_404(versions, pk=pk)
    baseline, dataset = find_approved_sibling(candidate), None
    if requested := request.GET.get("baseline"):
        baseline = get_object_or_404(versions.exclude(pk=pk), pk=parse_whole_number(requested))
    if requested := request.GET.get("dataset"):
        dataset = get_object_or_404(datasets, pk=parse_whole_number(requested))
    if baseline is None:
        messages.info(request, "No other version of this model is in use, to compare it with.")
        return redirect(candidate)
    dataset = dataset or services.find_default_dataset(request.user, candidate, baseline)
    if request.method == "POST" and dataset:
        try:
            services.start_comparison(request.user, candidate, baseline, dataset)
        except PatchlensError as error:
            messages.error(request, str(error))
        return HttpResponseClientRefresh() if request.htmx else redirect(request.get_full_path())
    comparison = dataset and services.find_comparison(candidate, baseline, dataset)
    context = {
        "candidate": candidate,
        "baseline": baseline,
        "dataset": dataset,
        "datasets": datasets,
        "comparison": comparison,
    }
    if comparison and comparison.result:
        context |= _build_result_context(request, comparison, comparison.result)
    return render(request, "runs/compare_versions.html", context)


def _build_result_context(
    request: SignedInRequest, row: VersionComparison, result: dict[str, Any]
) -> dict[str, Any]:
    page = get_page(request, result["disagreements"], DISAGREEMENTS_PER_PAGE)
    image_ids = [each["image_id"] for each in page]
    entries = row.dataset.read_revision(lambda r: r.catalogue.filter_by_image_ids(image_ids)[:])
    entries_by_id = {entry.image_id: entry for entry in entries}
    sensitivities = (result[side]["sensitivities"] for side in ("baseline", "candidate"))
    return {
        "result": result,
        "sides": [(row.baseline, result["baseline"]), (row.candidate, result["candidate"])],
        "class_rows": zip(result["classes"], result["class_counts"], *sensitivities, strict=True),
        "verdict": _describe_difference(row, result["difference"]),
        "page": page,
        "disagreements": [(each, entries_by_id.get(each["image_id"])) for each in page],
    }


def _describe_difference(row: VersionComparison, difference: dict[str, Any]) -> str:
    from classifier_core.evaluation.comparison import Difference

    gap, interval = difference["value"], difference["interval"]
    better, worse = str(row.candidate), str(row.baseline)
    if gap < 0:
        better, worse, interval = worse, better, interval and (-interval[1], -interval[0])
    return Difference(better=better, worse=worse, gap=abs(gap), interval=interval).statement
