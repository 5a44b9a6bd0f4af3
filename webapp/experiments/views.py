"""Pages that list, start, show and delete experiments."""

from typing import Any

from django.contrib import messages
from django.http import FileResponse, Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from classifier_core.errors import PatchlensError
from classifier_core.methods import METHODS
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.datasets.views.pages import get_imported_dataset, retry_on_stale_revision
from webapp.experiments import services
from webapp.experiments.forms import ExperimentForm
from webapp.experiments.models import Experiment
from webapp.jobs.models import Status
from webapp.pagination import get_page
from webapp.parsing import parse_whole_number
from webapp.runs.views.results import FIGURE_HEADERS


def _get_visible_experiment(request: SignedInRequest, pk: int, **conditions: Any) -> Experiment:
    experiments = Experiment.objects.visible_to(request.user).select_related("job", "dataset")
    return get_object_or_404(experiments, pk=pk, **conditions)


@require_role(Role.RESEARCHER)
@require_safe
def list_experiments(request: SignedInRequest) -> HttpResponse:
    experiments = Experiment.objects.visible_to(request.user).select_related("job", "dataset")
    dataset = None
    if (pk := parse_whole_number(request.GET.get("dataset", ""))) is not None:
        dataset = get_imported_dataset(request, pk)
        experiments = experiments.filter(dataset=dataset)
    context = {"page": get_page(request, experiments), "dataset": dataset}
    return render(request, "experiments/list.html", context)


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
@retry_on_stale_revision
def start_experiment(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    if (method := request.GET.get("method") or next(iter(METHODS))) not in METHODS:
        raise Http404
    form = ExperimentForm(dataset, method, request.POST or None)
    if form.is_valid():
        try:
            name = form.cleaned_data["name"]
            return redirect(services.start_experiment(request.user, dataset, form.settings, name))
        except PatchlensError as error:
            form.add_error(None, str(error))
    context = {"dataset": dataset, "form": form, "method": method}
    return render(request, "experiments/new.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def show_experiment(request: SignedInRequest, pk: int) -> HttpResponse:
    experiment = _get_visible_experiment(request, pk)
    context = {
        "experiment": experiment,
        "dataset": experiment.dataset,
        "report": experiment.core_run.load_summary() if experiment.done else None,
        "can_delete": experiment.is_deletable_by(request.user),
    }
    return render(request, "experiments/detail.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def serve_figure(request: SignedInRequest, pk: int, name: str) -> HttpResponse:
    experiment = _get_visible_experiment(request, pk, job__status=Status.DONE).core_run
    if name not in experiment.load_summary().figures:
        raise Http404
    content = (experiment.results_directory / "figures" / f"{name}.svg").read_bytes()
    return HttpResponse(content, "image/svg+xml", headers=FIGURE_HEADERS)


@require_role(Role.RESEARCHER)
@require_safe
def serve_archive(request: SignedInRequest, pk: int) -> FileResponse:
    experiment = _get_visible_experiment(request, pk, job__status=Status.DONE)
    return FileResponse(services.open_archive(request.user, experiment), as_attachment=True)


@require_role(Role.RESEARCHER)
@require_POST
def delete_experiment(request: SignedInRequest, pk: int) -> HttpResponse:
    experiment = _get_visible_experiment(request, pk)
    if not experiment.is_deletable_by(request.user):
        raise Http404
    messages.success(request, f"Deleted {experiment}.")
    services.delete_experiment(request.user, experiment)
    return redirect(reverse("experiments:list", query={"dataset": experiment.dataset_id}))
