"""Aggregate the cases of each specimen into counts, a verdict and means per field."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

from django.db.models import QuerySet
from django.utils import timezone
from natsort import natsort_key, natsorted

from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.jobs.models import ACTIVE_STATUSES
from webapp.predictions.case_states import Outcome, ReviewState, derive_review_state
from webapp.predictions.models import Case, DeletedVersion, build_specimen_change_fields
from webapp.predictions.services.case_tallies import Tally, drop_duplicates, tally_cases
from webapp.predictions.services.verdicts import decide_specimen_verdict
from webapp.registry.models import ModelVersion

if TYPE_CHECKING:
    from classifier_core.evaluation.verdicts import Verdict
    from classifier_core.inference.card import Card

#: Cached, since every specimen of a page sorts the same class names.
_build_class_key = lru_cache(1024)(natsort_key)


@dataclass(frozen=True)
class SpecimenSummary:
    """Every value but ``images`` counts images with the same pixels once."""

    #: The id of its first case.
    id: int
    reference: str
    team: str | None
    model_name: str
    #: None for cases that were sent one by one.
    batch: int | None
    images: int
    #: Images that repeat another one's pixels.
    duplicates: int
    #: Single images by class, by descending count. A correction replaces the predicted label.
    counts: dict[str, int]
    unsure: int
    unfamiliar: int
    unreadable: int
    #: Images without a prediction yet, and fields whose proposed boxes are unconfirmed.
    pending: int
    #: Images that a screening model refers. A correction replaces its result.
    referred: int
    #: Whether its sender has declared that no more images follow.
    is_closed: bool
    #: Whether it is closed, and none of its images is still being classified.
    complete: bool
    #: Whether the model's training specimens each carried one label, so that a verdict is due.
    gives_verdict: bool
    #: Every image that is not a field, unreadable ones included.
    single_image_count: int
    #: Counted fields that were cropped. They are in neither ``fields`` nor the means.
    cropped_fields: int
    #: The number of counted whole fields, which is the denominator of the means.
    fields: int
    mean_per_field: dict[str, float] | None
    mean_unsure_per_field: float | None
    #: The objects that a clinician confirmed or corrected. The counts and the verdict use them.
    reviewed_object_count: int
    #: The means by the model's own labels.
    model_mean_per_field: dict[str, float] | None
    card: Card | None = field(repr=False)
    #: The distinct cases.
    tallies: Sequence[Tally] = field(repr=False)
    #: The same with duplicates.
    all_tallies: Sequence[Tally] = field(repr=False)

    @property
    def distinct_count(self) -> int:
        return self.images - self.duplicates

    @cached_property
    def result(self) -> Verdict | None:
        """The verdict with its reason. None unless one is due and the specimen is complete."""
        if not (self.gives_verdict and self.complete):
            return None
        return decide_specimen_verdict(self.tallies, self.card)

    @property
    def verdict(self) -> str | None:
        return self.result.label if self.result else None

    @property
    def verdict_outcome(self) -> str | None:
        if self.result:
            return self.result.outcome
        return "incomplete" if self.gives_verdict else None

    @property
    def changed_at(self) -> datetime:
        return max(tally.last_changed_at for tally in self.all_tallies)

    @property
    def change_number(self) -> int | None:
        """Its position in the specimen feed. None while a change of it has no number."""
        numbers = [tally.last_change_number for tally in self.all_tallies]
        return None if None in numbers else max(filter(None, numbers), default=0)

    @property
    def is_signed_off(self) -> bool:
        return self.complete and all(tally.signed_off_at for tally in self.all_tallies)

    @property
    def review_state(self) -> ReviewState:
        if self.complete and set(map(derive_review_state, self.all_tallies)) == {
            ReviewState.COMPLETE
        }:
            return ReviewState.COMPLETE
        return (
            ReviewState.UNSURE if self.result and not self.verdict else ReviewState.PENDING_REVIEW
        )

    @cached_property
    def last_review(self) -> tuple[datetime, str] | tuple[None, None]:
        """The time and the username of the latest sign-off or correction of any of its cases."""
        reviews = [(tally.signed_off_at, tally.signer_name) for tally in self.all_tallies]
        reviews += [(tally.corrected_at, tally.corrector_name) for tally in self.all_tallies]
        return max(((time, name or "") for time, name in reviews if time), default=(None, None))

    @property
    def reviewed_at(self) -> datetime | None:
        return self.last_review[0]

    @property
    def reviewer(self) -> str | None:
        return self.last_review[1]

    @property
    def screened_count(self) -> int:
        return _count_cases(tally for tally in self.tallies if tally.screening_result)

    @property
    def has_unconfirmed_boxes(self) -> bool:
        return any(tally.proposed for tally in self.tallies)

    # For templates, where ``counts.items`` would find a class called "items".
    @property
    def ranking(self) -> list[tuple[str, int]]:
        return list(self.counts.items())

    @property
    def means(self) -> list[tuple[str, float]]:
        return list((self.mean_per_field or {}).items())


def filter_specimen_cases(case: Case) -> QuerySet[Case]:
    """Return the cases that ``summarise_specimens`` groups with ``case``."""
    cases = Case.objects.filter(
        team=case.team_id,
        reference=case.reference,
        version=case.version_id,
        deleted_version=case.deleted_version_id,
        batch=case.batch_id,
    )
    if case.team_id is None:
        cases = cases.filter(owner=case.owner_id)
    has_version = case.version_id or case.deleted_version_id
    return cases if has_version else cases.filter(model_title=case.model_title)


def complete_specimen(cases: QuerySet[Case], user: User) -> None:
    """Declare that no more images follow ``cases``. A later image reopens their specimen.

    The cases of a batch that is still running are skipped: its last step completes them.
    """
    open_cases = cases.filter(completed_at=None).exclude(batch__job__status__in=ACTIVE_STATUSES)
    latest = open_cases.first()
    if count := open_cases.update(completed_at=timezone.now(), **build_specimen_change_fields()):
        record_event(user, "specimen.completed", latest, count=count)


def summarise_specimens(cases: QuerySet[Case]) -> list[SpecimenSummary]:
    """Return one summary for each reference, model version, batch and team.

    Batches are not pooled, because their directories often share a name across specimens.
    """

    @cache
    def load_card(version_id: int, deleted_version_id: int) -> Card | None:
        table = ModelVersion if version_id else DeletedVersion
        version = table.objects.filter(pk=version_id or deleted_version_id).first()
        return version.card if version else None

    groups = defaultdict(list)
    for tally in tally_cases(cases):
        groups[tally.specimen_key].append(tally)
    return [_summarise_tallies(groups[key], load_card(*key[1:3])) for key in natsorted(groups)]


def _count_cases(tallies: Iterable[Tally]) -> int:
    return sum(tally.case_count for tally in tallies)


def _count_by_key(tallies: Iterable[Tally], get_key: Callable[[Tally], str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for tally in tallies:
        counts[get_key(tally)] += tally.case_count
    return counts


def _summarise_tallies(all_tallies: Sequence[Tally], card: Card | None) -> SpecimenSummary:
    from classifier_core.detection.scores import compute_mean_counts

    latest = all_tallies[-1]
    tallies = drop_duplicates(all_tallies)
    finished = [tally for tally in tallies if tally.job_status not in ACTIVE_STATUSES]
    counted = [
        tally
        for tally in finished
        if tally.outcome == Outcome.ANSWERED and tally.counts is not None
        for _ in range(tally.case_count)
    ]
    fields = [tally for tally in counted if not tally.is_cropped]
    uncorrected = _count_by_key(
        (tally for tally in finished if not tally.correction),
        lambda tally: "" if tally.proposed else tally.outcome,
    )
    is_closed = all(tally.completed_at for tally in all_tallies)
    means = compute_mean_counts([tally.counts or {} for tally in fields])
    model_counts = [tally.unreviewed_counts or tally.counts or {} for tally in fields]
    model_means = compute_mean_counts(model_counts)
    return SpecimenSummary(
        id=min(min(tally.case_ids) for tally in all_tallies),
        reference=latest.reference,
        team=latest.team_name,
        model_name=latest.model_title,
        batch=latest.batch_id,
        images=_count_cases(all_tallies),
        duplicates=_count_cases(all_tallies) - _count_cases(tallies),
        counts=_count_labels(tallies),
        unsure=uncorrected[Outcome.UNSURE],
        unfamiliar=uncorrected[Outcome.UNFAMILIAR],
        unreadable=uncorrected[Outcome.UNREADABLE],
        pending=uncorrected[""] + _count_cases(tallies) - _count_cases(finished),
        referred=_count_cases(filter(_is_referred, tallies)),
        is_closed=is_closed,
        complete=is_closed and len(finished) == len(tallies),
        # Images without a reference are not known to be of one specimen.
        gives_verdict=bool(latest.gives_verdicts and latest.reference),
        # ``proposed`` is null for single images only.
        single_image_count=_count_cases(tally for tally in tallies if tally.proposed is None),
        cropped_fields=len(counted) - len(fields),
        fields=len(fields),
        mean_per_field=dict(natsorted(means.items())) if fields else None,
        mean_unsure_per_field=(
            sum(tally.unsure_count or 0 for tally in fields) / len(fields) if fields else None
        ),
        reviewed_object_count=sum(len(tally.object_reviews or ()) for tally in counted),
        model_mean_per_field=dict(natsorted(model_means.items())) if fields else None,
        card=card,
        tallies=tallies,
        all_tallies=all_tallies,
    )


def _is_referred(tally: Tally) -> bool:
    if tally.corrected_screening:
        return tally.correction in tally.corrected_screening["positive_classes"]
    return tally.screening_result == "refer"


def _count_labels(tallies: Iterable[Tally]) -> dict[str, int]:
    counts = _count_by_key(tallies, lambda tally: tally.correction or tally.label)
    del counts[""]
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], _build_class_key(entry[0]))))
