"""Plan and request the copying of cases into a dataset, and withdraw the copies."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from classifier_core import datasets as core
from classifier_core.errors import PatchlensError
from webapp.accounts.models import User
from webapp.audit.models import Event
from webapp.audit.services import build_event, record_event
from webapp.contributions.models import Contribution, ContributionQuerySet
from webapp.contributions.reviews import (
    ReviewedLabel,
    derive_group_key,
    find_class_name,
    read_reviewed_labels,
)
from webapp.contributions.services.policy import filter_target_datasets
from webapp.contributions.services.synchronization import synchronize_dataset
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.jobs import disk, lifecycle, quotas
from webapp.notifications.services import notify_user
from webapp.predictions.models import Case
from webapp.predictions.object_reviews import parse_box_key

MAX_CASE_COUNT = 50_000
_UPDATE_CHUNK_SIZE = 500


class PlannedImage(NamedTuple):
    case: Case
    #: See ``Contribution``.
    key: str
    review: ReviewedLabel | None
    #: The dataset's name for ``review.label``.
    class_name: str | None

    @property
    def box(self) -> tuple[int, int, int, int] | None:
        return parse_box_key(self.key) if self.key else None

    @property
    def size(self) -> tuple[int, int]:
        x0, y0, x1, y1 = self.box or (0, 0, self.case.width, self.case.height)
        return x1 - x0, y1 - y0


@dataclass
class ContributionPlan:
    """What a contribution would copy. Building it changes nothing."""

    images: list[PlannedImage] = field(default_factory=list)
    #: The number of images and objects that stay, by reason.
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def digest(self) -> str:
        """Identifies the plan, so that only what the user was shown is copied."""
        rows = [(image.case.pk, *image[1:]) for image in self.images]
        return hashlib.sha256(repr(rows).encode()).hexdigest()


def plan_contribution(
    user: User, cases: QuerySet[Case], dataset: Dataset, *, include_unreviewed: bool = False
) -> ContributionPlan:
    """Select the images of ``cases`` that ``dataset`` can take."""
    if (case_count := cases.count()) > MAX_CASE_COUNT:
        raise PatchlensError(
            f"{case_count:,} cases are over the limit of {MAX_CASE_COUNT:,}. Select fewer."
        )
    choices = (
        dataset.read_revision(Revision.read_choices) if dataset.revision_key else core.Choices()
    )
    classes, is_editor = choices.list_classes(), dataset.is_editable_by(user)
    earlier = dict(dataset.contributions.filter_active().values_list("case", "labels"))
    plan = ContributionPlan()
    for case in cases.order_by("pk").iterator():
        if not (reviews := read_reviewed_labels(case)):
            plan.skipped["no image, no result, or no counted object"] += 1
        for key, review in reviews.items():
            class_name = review and find_class_name(
                choices, classes, review.label, is_editor=is_editor
            )
            if key in earlier.get(case.pk, ()):
                plan.skipped["contributed to this dataset before"] += 1
            elif class_name or include_unreviewed:
                plan.images.append(PlannedImage(case, key, review, class_name))
            elif review:
                plan.skipped[f"the dataset has no class “{review.label}”"] += 1
            else:
                plan.skipped["not reviewed, or of no class"] += 1
    return plan


def contribute_cases(
    user: User, cases: QuerySet[Case], dataset: Dataset, plan_digest: str | None = None
) -> ContributionPlan:
    """Request the copying of the reviewed images of ``cases``, which ``user`` must be able to see.

    If given, ``plan_digest`` must equal the ``digest`` of the present plan.
    """
    if not filter_target_datasets(user).filter(pk=dataset.pk).exists():
        raise PatchlensError("This dataset takes no contributions from you. Ask its owner.")
    disk.require_free_space()
    try:
        quotas.require_storage(dataset.owner)
    except quotas.QuotaError:
        raise PatchlensError("The dataset's owner has no storage left. Tell them.") from None
    with transaction.atomic():
        Dataset.objects.select_for_update().filter(pk=dataset.pk).first()
        plan = plan_contribution(user, cases, dataset)
        if plan_digest not in (None, plan.digest):
            raise PatchlensError("The cases have changed since you opened this. Check them again.")
        _save_plan(user, dataset, plan)
        if user != dataset.owner:
            text = f"Images were contributed to dataset #{dataset.pk}."
            notify_user(dataset.owner, text, dataset.get_absolute_url())
    synchronize_dataset(dataset.pk)
    return plan


@transaction.atomic
def create_dataset_from_cases(user: User, cases: QuerySet[Case], name: str) -> Dataset:
    """Return a new dataset of ``user``, which a job fills. Unreviewed images are unlabelled."""
    disk.require_free_space()
    quotas.require_storage(user)
    dataset = Dataset.objects.create(owner=user, name=name[:120])
    _save_plan(user, dataset, plan_contribution(user, cases, dataset, include_unreviewed=True))
    lifecycle.enqueue_job("contribution", dataset, user)
    record_event(user, "dataset.created_from_cases", dataset)
    return dataset


def _save_plan(user: User, dataset: Dataset, plan: ContributionPlan) -> None:
    if not plan.images:
        reasons = "; ".join(plan.skipped) or "no case is selected"
        raise PatchlensError(f"There is nothing to contribute: {reasons}.")
    earlier = {row.case_id: row for row in dataset.contributions.filter_active()}
    rows: dict[Case, Contribution] = {}
    for case, key, review, _ in plan.images:
        if case not in rows:
            rows[case] = earlier.get(case.pk) or Contribution(
                dataset=dataset,
                case=case,
                user=user,
                team_id=case.team_id,
                group_key=derive_group_key(case.reference),
                labels={},
                case_changed_at=case.changed_at,
            )
        rows[case].labels[key], rows[case].is_pending = review, True
    extended = [row for row in rows.values() if row.pk]
    Contribution.objects.bulk_create(row for row in rows.values() if not row.pk)
    Contribution.objects.bulk_update(extended, ["labels", "is_pending"], _UPDATE_CHUNK_SIZE)
    Event.objects.bulk_create(
        build_event(user, "case.contributed", case, dataset=dataset) for case in rows
    )


@transaction.atomic
def withdraw_contributions(user: User, contributions: ContributionQuerySet) -> int:
    """Request the erasure of the copies, and return their number."""
    rows = list(contributions.filter_active().select_related("case", "dataset"))
    Event.objects.bulk_create(
        build_event(user, "case.contribution_withdrawn", row.case, dataset=row.dataset)
        for row in rows
    )
    contributions.filter_active().update(is_withdrawn=True, case=None, group_key="")
    for dataset in {row.dataset for row in rows}:
        transaction.on_commit(partial(synchronize_dataset, dataset.pk), robust=True)
    return len(rows)


def filter_by_reference(
    contributions: ContributionQuerySet, reference: str
) -> ContributionQuerySet:
    """Select the contributions of a patient or specimen, also after its cases have expired."""
    group_key = derive_group_key(reference)
    return contributions.filter(group_key=group_key) if group_key else contributions.none()
