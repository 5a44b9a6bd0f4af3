"""API endpoints for datasets."""

from types import SimpleNamespace
from typing import Any

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, File, Form, Router, Schema, Status, UploadedFile
from ninja.errors import HttpError
from ninja.pagination import paginate
from pydantic import ConfigDict

from classifier_core.datasets.ambiguities import AmbiguityKind
from classifier_core.datasets.audit_issues import ColumnKind
from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import JobBackedSchema, Pagination, Text, add_error_responses
from webapp.datasets.interpretation_forms import describe_resolution
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing
from webapp.datasets.services.concurrency import detect_deletion
from webapp.datasets.services.importing import start_import
from webapp.uploads.services import store_files

router = Router(tags=["datasets"])


class Naming(Schema):
    name: Text = Field("", description="By default, the file's.")


class DatasetListed(JobBackedSchema):
    name: str


class RejectedFile(Schema):
    file: str
    reason: str


class Resolution(Schema):
    """The `choices` of an ambiguity's option, or any other source that `inspect` lists."""

    model_config = ConfigDict(extra="forbid")

    label_from: Text | None = None
    group_from: Text | None = None
    match_column: Text | None = None
    split_from: Text | None = None
    channels: Text | None = None
    derived: Text | None = None


class AmbiguityOption(Schema):
    title: str
    summary: str = Field(description="Its result, such as “2 classes, 12 patients”.")
    choices: dict[str, str] = Field(description="The body of the PATCH that selects it.")
    flags: list[str] = Field(description="The same, for the commands.")


class Ambiguity(Schema):
    kind: AmbiguityKind
    message: str
    options: list[AmbiguityOption] = Field(description="The most likely is first.")


class MetadataColumn(Schema):
    name: str
    kind: ColumnKind
    distinct_count: int


class DatasetInFull(DatasetListed):
    """The keys of `patchlens inspect` are null until the import is done."""

    images: int | None = None
    classes: dict[str, int] | None = None
    groups: int | None = None
    unlabelled: int | None = None
    ignored: list[str] | None = None
    rejected: list[RejectedFile] | None = None
    copies: list[list[str]] | None = None
    patients: int | None = None
    columns: list[MetadataColumn] | None = None
    dropped_columns: list[str] | None = None
    ambiguities: list[Ambiguity] | None = Field(None, description="Each one prevents training.")


def _get_editable_dataset(request: ApiRequest, id: int, verb: str) -> Dataset:
    dataset = get_object_or_404(access.get_visible_datasets(request.auth), pk=id)
    if not dataset.is_editable_by(request.auth.user):
        raise HttpError(403, f"Only its owner or an admin can {verb} a dataset.")
    return dataset


def _build_dataset_detail(dataset: Dataset) -> SimpleNamespace:
    names = ("id", "name", "status", "job", "created_at")
    return SimpleNamespace(
        **{name: getattr(dataset, name) for name in names} | dataset.read_summary()
    )


@router.post("/datasets", response=add_error_responses({201: DatasetInFull}))
def create_dataset(
    request: ApiRequest,
    file: File[UploadedFile],
    form: Form[Naming],
    labels: File[UploadedFile] = None,  # type: ignore[assignment]
) -> Status[Any]:
    """Import an archive of images. Send `labels` if the label table is not inside it."""
    user = access.require_researcher(request.auth)
    upload = store_files(user, [file, labels] if labels else [file])
    return Status(
        201, _build_dataset_detail(start_import(user, upload, form.name, keep_table=False))
    )


@router.get("/datasets", response=add_error_responses({200: list[DatasetListed]}))
@paginate(Pagination)
def list_datasets(request: ApiRequest) -> QuerySet[Dataset]:
    return access.get_visible_datasets(request.auth)


@router.get("/datasets/{int:id}", response=add_error_responses({200: DatasetInFull}))
def get_dataset(request: ApiRequest, id: int) -> SimpleNamespace:
    dataset = get_object_or_404(access.get_visible_datasets(request.auth), pk=id)
    editing.publish_pending_labels(dataset)
    return _build_dataset_detail(dataset)


@router.patch("/datasets/{int:id}", response=add_error_responses({200: DatasetInFull}))
def resolve_dataset(request: ApiRequest, id: int, resolution: Resolution) -> SimpleNamespace:
    """Resolve ambiguities. A large dataset is `queued` again until the choice is applied."""
    dataset = _get_editable_dataset(request, id, "edit")
    with detect_deletion(dataset):
        editing.check_ready(dataset)
        if values := resolution.model_dump(exclude_none=True):
            choices = dataset.read_revision(Revision.read_choices).replace_fields(**values)
            editing.apply_choices(request.auth.user, dataset, choices, describe_resolution(values))
        dataset.refresh_from_db()
        return _build_dataset_detail(dataset)


@router.delete("/datasets/{int:id}", response=add_error_responses({204: None}))
def remove_dataset(request: ApiRequest, id: int) -> Status[None]:
    """Delete its images and runs. Models trained on it stay."""
    editing.delete_dataset(request.auth.user, _get_editable_dataset(request, id, "delete"))
    return Status(204, None)
