"""Request a dataset's map, and read its list of probable label errors."""

from __future__ import annotations

from dataclasses import dataclass

from django.db import transaction

from classifier_core import datasets as core
from classifier_core.datasets.choices import Choices
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.datasets.services.labels import LabelState
from webapp.jobs import lifecycle
from webapp.jobs.models import Job, Status
from webapp.labelling.map import storage
from webapp.labelling.models import DatasetMap
from webapp.labelling.services.features import request_features


@dataclass(frozen=True)
class OpenLabelError:
    #: Its index in ``Review.label_errors``, which decisions on other entries do not change.
    rank: int
    item: core.Item
    suggested_label: str
    probability: float


def list_outdated_steps(dataset: Dataset, state: LabelState) -> list[str]:
    review = storage.load_review(dataset)
    is_current = {
        storage.LAYOUT: storage.is_layout_current(storage.load_layout(dataset), state),
        storage.REVIEW: review and review.key == storage.compute_review_key(state),
    }
    return [step for step in is_current if not is_current[step]]


def request_map(user: User, dataset: Dataset, state: LabelState) -> Job | None:
    """Return the job that the map is waiting for, which is enqueued if needed, or else None.

    A failed or cancelled job is returned as it is, for the user to retry.
    """
    if not state.items or not list_outdated_steps(dataset, state):
        return None
    if job := request_features(user, dataset):
        return job
    with transaction.atomic():
        latest = Dataset.objects.select_for_update().get(pk=dataset.pk)
        if latest.job and latest.job.active:
            return latest.job
        row, _ = DatasetMap.objects.get_or_create(dataset=latest)
        if row.job and row.job.status != Status.DONE:
            return row.job
        return lifecycle.enqueue_job("map", row, user)


def get_label_source(choices: Choices) -> str:
    """Return what a kept label applies to: under another source, the image has another label."""
    return choices.edits_source or ""


def list_open_errors(
    dataset: Dataset, state: LabelState, review: storage.Review | None
) -> list[OpenLabelError]:
    """Return the errors of ``review`` whose labels have been neither kept nor changed."""
    confirmations = dataset.kept_labels.filter(label_source=get_label_source(state.choices))
    confirmed_ids = set(confirmations.values_list("image_id", flat=True))
    class_names = state.class_names
    return [
        OpenLabelError(rank, state.items[index], error.suggested_label, error.probability)
        for rank, error in enumerate(review.label_errors if review else [])
        if (index := state.indices.get(error.image_id)) is not None
        and state.items[index].label == error.label
        and error.suggested_label in class_names
        and error.image_id not in confirmed_ids
    ]
