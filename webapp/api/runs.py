"""API endpoints for methods and runs."""

from typing import Annotated, Any

from django.db.models import F, QuerySet
from django.http import FileResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema, Status
from ninja.errors import HttpError
from ninja.pagination import paginate

from classifier_core.methods import METHODS
from classifier_core.runs import RunSettings
from classifier_core.runs.settings import MAX_FOLDS
from webapp.accounts.models import User
from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import JobBackedSchema, Pagination, add_error_responses
from webapp.audit.services import Keyword, record_event
from webapp.datasets.models import OwnedJobModel
from webapp.jobs import lifecycle
from webapp.jobs.kinds import get_job_kinds
from webapp.runs.models import MAX_NAME_LENGTH, Download, Run
from webapp.runs.services import downloads, naming
from webapp.runs.services.training import start_run

router = Router(tags=["runs"])

Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f]*$")]


class RunRequest(RunSettings):
    dataset: int
    other_datasets: list[int] = Field(
        [], max_length=MAX_FOLDS, description="Each is a further site."
    )
    name: Name = ""


class RunChanges(Schema):
    name: Name


class RunListed(JobBackedSchema):
    dataset: int = Field(validation_alias="dataset_id")
    name: str
    method: str
    settings: dict[str, Any]
    model: int | None = Field(description="The id of its model, once it is done.")


class RunInFull(RunListed):
    report: dict[str, Any] | None = Field(description="Its report.json, once it is done.")

    @staticmethod
    def resolve_report(run: Run) -> dict[str, Any] | None:
        return run.read_report().model_dump(mode="json") if run.done else None


class MethodDescription(Schema):
    name: str
    title: str
    summary: str
    options: dict[str, Any] = Field(description="The JSON Schema of a run's `options`.")


def _get_annotated_runs(request: ApiRequest) -> QuerySet[Run]:
    return access.get_visible_runs(request.auth).annotate(model=F("version"))


@router.get("/methods", response=add_error_responses({200: list[MethodDescription]}))
def list_methods(request: ApiRequest) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "title": method.title,
            "summary": method.summary,
            "options": method.model_json_schema(),
        }
        for name, method in METHODS.items()
    ]


@router.post("/runs", response=add_error_responses({201: RunInFull}))
def create_run(request: ApiRequest, body: RunRequest) -> Status[Run]:
    """Train on an imported dataset. The model starts as a draft."""
    user = access.require_researcher(request.auth)
    dataset, *others = (
        get_object_or_404(access.get_visible_datasets(request.auth), pk=pk)
        for pk in (body.dataset, *set(body.other_datasets))
    )
    settings = RunSettings(**body.model_dump(exclude={"dataset", "other_datasets", "name"}))
    run = start_run(user, dataset, settings, others)
    if body.name:
        naming.rename_run(user, run, body.name)
    return Status(201, _get_annotated_runs(request).get(pk=run.pk))


@router.get("/runs", response=add_error_responses({200: list[RunListed]}))
@paginate(Pagination)
def list_runs(request: ApiRequest) -> QuerySet[Run]:
    return _get_annotated_runs(request)


@router.get("/runs/{int:id}", response=add_error_responses({200: RunInFull}))
def get_run(request: ApiRequest, id: int) -> Run:
    return get_object_or_404(_get_annotated_runs(request), pk=id)


@router.patch("/runs/{int:id}", response=add_error_responses({200: RunInFull}))
def rename_run(request: ApiRequest, id: int, body: RunChanges) -> Run:
    run = get_object_or_404(_get_annotated_runs(request), pk=id)
    access.require_editor(request.auth, run)
    naming.rename_run(request.auth.user, run, body.name)
    return run


@router.post("/runs/{int:id}/cancel", response=add_error_responses({200: RunInFull}))
def cancel_run(request: ApiRequest, id: int) -> Run:
    run = get_object_or_404(_get_annotated_runs(request), pk=id)
    cancel_own_job(request.auth.user, run)
    return run


@router.post("/runs/{int:id}/package", response=add_error_responses({202: JobBackedSchema}))
def request_package(request: ApiRequest, id: int) -> Status[Download]:
    """Build the submission package, unless it exists. It is kept for seven days."""
    user = access.require_researcher(request.auth)
    run = access.get_finished_run(request.auth, id)
    downloads.request_download(user, run, Download.Kind.PACKAGE)
    return Status(202, get_package(request, id))


@router.get("/runs/{int:id}/package", response=add_error_responses({200: JobBackedSchema}))
def get_package(request: ApiRequest, id: int) -> Download:
    """Get the status of the submission package, once it has been requested."""
    run = get_object_or_404(access.get_visible_runs(request.auth), pk=id)
    return get_object_or_404(run.downloads, kind=Download.Kind.PACKAGE)


@router.get("/runs/{int:id}/package.zip", response=add_error_responses({200: None}))
def download_package(request: ApiRequest, id: int) -> FileResponse:
    """Get the submission package as one zip."""
    package = get_package(request, id)
    if not package.done:
        raise HttpError(409, f"The package is {package.status}.")
    file = Keyword(package.kind, Download.Kind.values)
    record_event(request.auth.user, "run.exported", package.run, file=file)
    return FileResponse(package.path.open("rb"), as_attachment=True)


def cancel_own_job(user: User, row: OwnedJobModel) -> None:
    if row.owner_id != user.pk and not user.is_admin:
        raise HttpError(403, "Only whoever started it, or an admin, can cancel it.")
    if row.job and row.job.active:
        lifecycle.cancel_job(row.job)
        record_event(user, "job.cancelled", row.job, kind=Keyword(row.job.kind, get_job_kinds()))
