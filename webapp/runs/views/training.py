"""Pages that list, start and delete runs."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from classifier_core import runs as core
from classifier_core.errors import PatchlensError
from classifier_core.methods import METHODS
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.datasets.models import Dataset
from webapp.datasets.views.actions import report_outcome
from webapp.datasets.views.pages import get_imported_dataset, retry_on_stale_revision
from webapp.pagination import get_page
from webapp.parsing import parse_whole_number
from webapp.runs.forms import RunForm
from webapp.runs.models import Run
from webapp.runs.services import naming, training


def get_visible_run(request: SignedInRequest, pk: int) -> Run:
    runs = Run.objects.visible_to(request.user).select_related("job", "dataset", "owner")
    return get_object_or_404(runs, pk=pk)


@require_role(Role.RESEARCHER)
@require_safe
def list_runs(request: SignedInRequest) -> HttpResponse:
    runs = Run.objects.visible_to(request.user).select_related("job", "dataset")
    dataset = None
    if (pk := parse_whole_number(request.GET.get("dataset", ""))) is not None:
        dataset = get_imported_dataset(request, pk)
        runs = runs.filter(dataset=dataset)
    return render(request, "runs/list.html", {"page": get_page(request, runs), "dataset": dataset})


@require_role(Role.RESEARCHER)
@require_POST
def start_example(request: SignedInRequest) -> HttpResponse:
    dataset = training.start_example(request.user)
    return redirect(f"{dataset.get_absolute_url()}?then=run")


@require_role(Role.RESEARCHER)
@require_POST
def start_training(request: SignedInRequest, pk: int) -> HttpResponse:
    """Train one method, or all of them on the same folds, with the default settings."""
    dataset = get_imported_dataset(request, pk)
    if "customise" in request.POST:
        query = {"method": _parse_method_name(request.POST)}
        return redirect(reverse("runs:customise", args=[pk], query=query))
    methods = list(METHODS) if "all" in request.POST else [_parse_method_name(request.POST)]
    with report_outcome(request):
        run_settings = [core.RunSettings(method=method) for method in methods]
        runs = training.start_runs(request.user, dataset, run_settings)
        if len(runs) == 1:
            return redirect(runs[0])
        return redirect(reverse("runs:compare", query={"run": [run.pk for run in runs]}))
    return redirect(dataset)


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
@retry_on_stale_revision
def customise_run(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    initial_settings: dict[str, Any] = {}
    if (source_run_id := parse_whole_number(request.GET.get("like", ""))) is not None:
        initial_settings = get_visible_run(request, source_run_id).settings
    others = Dataset.objects.visible_to(request.user).filter_imported().exclude(pk=pk)
    is_draft = "refresh" in request.POST or "count" in request.POST
    form = RunForm(
        dataset,
        _parse_method_name(initial_settings or request.GET),
        None if is_draft else request.POST or None,
        initial_settings,
        candidates=list(others.filter(synthetic=dataset.synthetic)),
        draft=request.POST if is_draft else None,
    )
    if "count" in request.POST:
        return render(request, "runs/parts/cohort_counts.html", {"form": form})
    if form.is_valid():
        try:
            run = training.start_run(request.user, dataset, form.settings, form.chosen_datasets)
            if name := form.cleaned_data["name"]:
                naming.rename_run(request.user, run, name)
            return redirect(run)
        except PatchlensError as error:
            form.add_error(None, str(error))
    context = {"dataset": dataset, "form": form, "method": form.method.name}
    return render(request, "runs/customise.html", context)


@require_role(Role.RESEARCHER)
@require_POST
def delete_run(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_visible_run(request, pk)
    if not run.is_deletable_by(request.user):
        raise Http404
    messages.success(request, f"Deleted {run}.")
    training.delete_run(request.user, run)
    return redirect(run.dataset)


def _parse_method_name(values: Any) -> str:
    name = values.get("method") or next(iter(METHODS))
    if name not in METHODS:
        raise Http404
    return str(name)
