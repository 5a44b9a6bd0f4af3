"""API endpoints for a dataset's probable label errors, and for what separates its images."""

from typing import Any, Literal

from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema, Status
from ninja.errors import HttpError

from classifier_core.labelling.review import Observation
from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import Pagination, Text, add_error_responses
from webapp.datasets.models import Dataset
from webapp.datasets.services.labels import read_label_state
from webapp.labelling.map import actions, services, storage

router = Router(tags=["datasets"])


class ListedLabelError(Schema):
    image_id: str
    file: str
    label: str
    suggested_label: str
    probability: float = Field(description="Of the suggested label.")


class LabelErrorList(Schema):
    status: Literal["queued", "running", "done", "failed", "cancelled"] = Field(
        description="Until it is `done`, the other keys are empty or predate the last edit."
    )
    error: str | None = Field(description="Why it failed.")
    count: int
    items: list[ListedLabelError] = Field(description="The most probable error is first.")
    observations: list[Observation] = Field(description="Columns and uploads that lie apart.")


class LabelDecision(Schema):
    image_id: Text
    decision: actions.Decision
    suggested_label: Text | None = Field(None, description="As listed. A `change` requires it.")


def _get_imported_dataset(request: ApiRequest, id: int) -> Dataset:
    dataset = get_object_or_404(access.get_visible_datasets(request.auth), pk=id)
    if not dataset.revision_key:
        raise HttpError(409, "The dataset's import is not done.")
    return dataset


@router.get("/datasets/{int:id}/label-errors", response=add_error_responses({200: LabelErrorList}))
def list_label_errors(request: ApiRequest, id: int, page: Query[Pagination.Input]) -> Any:
    """Labels that a model of the other patients disputes. Repeat until `status` is `done`."""
    dataset = _get_imported_dataset(request, id)
    state = read_label_state(dataset)
    job = services.request_map(request.auth.user, dataset, state)
    review = storage.load_review(dataset)
    errors = services.list_open_errors(dataset, state, review)
    return {
        "status": job.status if job else "done",
        "error": (job and job.error) or None,
        "count": len(errors),
        "items": [
            vars(each)
            | {"image_id": each.item.id, "file": each.item.file, "label": each.item.label}
            for each in errors[page.offset : page.offset + page.limit]
        ],
        "observations": review.separation.observations if review else [],
    }


@router.post("/datasets/{int:id}/label-errors", response=add_error_responses({204: None}))
def decide_label_error(request: ApiRequest, id: int, body: LabelDecision) -> Status[None]:
    """`keep` a label, which is then never listed again, or `change` it to the suggestion."""
    dataset, user = _get_imported_dataset(request, id), request.auth.user
    if not dataset.is_editable_by(user):
        raise HttpError(403, "Only its owner or an admin can review a dataset's labels.")
    actions.decide_label_error(user, dataset, body.image_id, body.decision, body.suggested_label)
    return Status(204, None)
