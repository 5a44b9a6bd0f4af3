"""API endpoints for experiments."""

from typing import Any

from django.db.models import QuerySet
from django.http import FileResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Status
from ninja.errors import HttpError
from ninja.pagination import paginate

from classifier_core.runs import ExperimentSettings
from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import JobBackedSchema, Pagination, add_error_responses
from webapp.api.runs import Name, cancel_own_job
from webapp.experiments import services
from webapp.experiments.models import Experiment

router = Router(tags=["experiments"])


class ExperimentRequest(ExperimentSettings):
    dataset: int
    name: Name = ""


class ExperimentListed(JobBackedSchema):
    dataset: int = Field(validation_alias="dataset_id")
    name: str
    request: dict[str, Any] = Field(
        validation_alias="settings", description="Its `preset`, `vary`, `seeds` and `settings`."
    )


class ExperimentInFull(ExperimentListed):
    report: dict[str, Any] | None = Field(description="Its experiment.json, once it is done.")

    @staticmethod
    def resolve_report(experiment: Experiment) -> dict[str, Any] | None:
        if not experiment.done:
            return None
        return experiment.core_run.load_summary().model_dump(mode="json")


def _get_visible_experiments(request: ApiRequest) -> QuerySet[Experiment]:
    datasets = access.get_visible_datasets(request.auth)
    return Experiment.objects.filter(dataset__in=datasets).select_related("job", "dataset")


@router.post("/experiments", response=add_error_responses({201: ExperimentInFull}))
def create_experiment(request: ApiRequest, body: ExperimentRequest) -> Status[Experiment]:
    """Validate variants of a method with several seeds, on the same folds. No model is stored."""
    user = access.require_researcher(request.auth)
    dataset = get_object_or_404(access.get_visible_datasets(request.auth), pk=body.dataset)
    settings = ExperimentSettings(**body.model_dump(exclude={"dataset", "name"}))
    return Status(201, services.start_experiment(user, dataset, settings, body.name))


@router.get("/experiments", response=add_error_responses({200: list[ExperimentListed]}))
@paginate(Pagination)
def list_experiments(request: ApiRequest) -> QuerySet[Experiment]:
    return _get_visible_experiments(request)


@router.get("/experiments/{int:id}", response=add_error_responses({200: ExperimentInFull}))
def get_experiment(request: ApiRequest, id: int) -> Experiment:
    return get_object_or_404(_get_visible_experiments(request), pk=id)


@router.get("/experiments/{int:id}/download", response=add_error_responses({200: bytes}))
def download_experiment(request: ApiRequest, id: int) -> FileResponse:
    """Get the tables, figures and predictions as one zip."""
    experiment = get_object_or_404(_get_visible_experiments(request), pk=id)
    if not experiment.done:
        raise HttpError(409, f"The experiment is {experiment.status}, so it has no results.")
    return FileResponse(services.open_archive(request.auth.user, experiment), as_attachment=True)


@router.post("/experiments/{int:id}/cancel", response=add_error_responses({200: ExperimentInFull}))
def cancel_experiment(request: ApiRequest, id: int) -> Experiment:
    experiment = get_object_or_404(_get_visible_experiments(request), pk=id)
    cancel_own_job(request.auth.user, experiment)
    return experiment


@router.delete("/experiments/{int:id}", response=add_error_responses({204: None}))
def delete_experiment(request: ApiRequest, id: int) -> Status[None]:
    experiment = get_object_or_404(_get_visible_experiments(request), pk=id)
    access.require_editor(request.auth, experiment)
    services.delete_experiment(request.auth.user, experiment)
    return Status(204, None)
