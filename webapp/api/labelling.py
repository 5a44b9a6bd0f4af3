"""API endpoints for labelling a dataset."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Router
from ninja.errors import HttpError
from ninja.pagination import paginate

from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import Pagination, add_error_responses
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing, labels
from webapp.labelling import schemas
from webapp.labelling.services import export, queue, saving

router = Router(tags=["labelling"])


def _get_imported_dataset(request: ApiRequest, id: int) -> Dataset:
    dataset = get_object_or_404(access.get_visible_datasets(request.auth), pk=id)
    if not dataset.revision_key:
        editing.check_idle(dataset)
    return dataset


def _get_labellable_dataset(request: ApiRequest, id: int) -> Dataset:
    dataset = _get_imported_dataset(request, id)
    if not dataset.is_labellable_by(request.auth.user):
        raise HttpError(403, labels.PERMISSION_MESSAGE)
    return dataset


@router.get(
    "/datasets/{int:id}/labels", response=add_error_responses({200: list[export.ImageLabel]})
)
@paginate(Pagination)
def list_labels(request: ApiRequest, id: int) -> list[export.ImageLabel]:
    """Every image, with who set its label, when and how."""
    return export.list_labels(_get_imported_dataset(request, id))


@router.post("/datasets/{int:id}/labels", response=add_error_responses({200: schemas.SavedLabels}))
def save_labels(request: ApiRequest, id: int, body: schemas.NewLabels) -> schemas.SavedLabels:
    """Set labels. Those under `conflicts` are not saved, and the others are."""
    return saving.save_labels(request.auth.user, _get_labellable_dataset(request, id), body)


@router.get("/datasets/{int:id}/labels.csv", response=add_error_responses({200: None}))
def download_labels(request: ApiRequest, id: int) -> HttpResponse:
    """The same as a label table, which can be imported again."""
    return export.build_csv_response(_get_imported_dataset(request, id))


@router.post("/datasets/{int:id}/classes", response=add_error_responses({200: schemas.LabelCounts}))
def edit_classes(request: ApiRequest, id: int, body: schemas.ClassEdit) -> schemas.LabelCounts:
    """Add classes, rename one, or remove one that has no images."""
    return saving.edit_classes(request.auth.user, _get_labellable_dataset(request, id), body)


@router.post(
    "/datasets/{int:id}/label-queue", response=add_error_responses({200: schemas.LabelQueue})
)
def request_label_queue(
    request: ApiRequest, id: int, body: schemas.QueueQuery
) -> schemas.LabelQueue:
    """The images to label next. The first request starts the extraction of features."""
    return queue.build_queue(request.auth.user, _get_labellable_dataset(request, id), body)
