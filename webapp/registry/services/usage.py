"""Usage statistics of a model version, over the cases that have not been deleted."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Case, Count, F, Max, Min, Q, QuerySet, When
from django.utils import timezone

from webapp.notifications.services import notify_admins
from webapp.registry.models import ModelVersion

MONTH_COUNT = 12
#: The out-of-distribution check is set to reject at most this fraction of the training images.
MAX_OOD_FRACTION = 0.03
#: A rate over fewer cases is shown, but never flagged.
MIN_FLAGGED_COUNT = 10


@dataclass(frozen=True)
class Usage:
    case_count: int
    user_count: int
    last_used: datetime | None
    abstention_count: int
    ood_count: int
    #: Predictions that a clinician confirmed, corrected or signed off.
    reviewed_count: int
    confirmed_count: int

    @property
    def abstention_fraction(self) -> float | None:
        return self.abstention_count / self.case_count if self.case_count else None

    @property
    def ood_fraction(self) -> float | None:
        return self.ood_count / self.case_count if self.case_count else None

    @property
    def agreement(self) -> float | None:
        return self.confirmed_count / self.reviewed_count if self.reviewed_count else None


@dataclass(frozen=True)
class Rate:
    """``count`` of ``total`` cases, with the range that validation supports, if it has one."""

    title: str
    count: int
    total: int
    validated_range: tuple[float, float] | None

    @property
    def fraction(self) -> float | None:
        return self.count / self.total if self.total else None

    @property
    def is_out_of_range(self) -> bool:
        """Whether the whole 95% interval of the rate lies outside ``validated_range``."""
        from classifier_core.evaluation.intervals import compute_exact_interval

        if self.validated_range is None or self.total < MIN_FLAGGED_COUNT:
            return False
        low, high = compute_exact_interval(self.count, self.total)
        return low > self.validated_range[1] or high < self.validated_range[0]


@dataclass(frozen=True)
class MonthlyUsage:
    month: datetime
    case_count: int
    #: Abstention, out of distribution, and agreement with reviews.
    rates: list[Rate]


def _filter_classified_cases(version: ModelVersion) -> QuerySet[Any]:
    # A case with proposed boxes is "unsure" until a clinician reviews it: not an abstention.
    return version.cases.exclude(outcome__in=["", "unreadable"]).exclude(proposed=True)


def _build_counters() -> dict[str, Count]:
    # A sign-off without a correction accepts the label. A field has none to accept.
    accepted = Q(correction="", signed_off_at__isnull=False) & ~Q(label="")
    reviewed = Q(outcome="answered") & (~Q(correction="") | accepted)
    return {
        "case_count": Count("pk"),
        "abstention_count": Count("pk", filter=Q(outcome="unsure")),
        "ood_count": Count("pk", filter=Q(outcome="unfamiliar")),
        "reviewed_count": Count("pk", filter=reviewed),
        "confirmed_count": Count("pk", filter=reviewed & (Q(correction=F("label")) | accepted)),
    }


def compute_usage(version: ModelVersion) -> Usage:
    totals = _filter_classified_cases(version).aggregate(
        user_count=Count("owner", distinct=True), last_used=Max("created_at"), **_build_counters()
    )
    return Usage(**totals)


def compute_monthly_usage(version: ModelVersion) -> list[MonthlyUsage]:
    """Return the latest ``MONTH_COUNT`` months that have cases, newest first."""
    month_starts = _list_month_starts(version)
    # With TruncMonth, SQLite would call Python for each row.
    branches = [When(created_at__gte=start, then=index) for index, start in enumerate(month_starts)]
    by_month = _filter_classified_cases(version).values(month_index=Case(*branches, default=0))
    # Validation measured abstention on single images in distribution: those with a confidence.
    rows = by_month.annotate(scored_count=Count("confidence"), **_build_counters())
    if not (month_starts and (months := list(rows.order_by("month_index")[:MONTH_COUNT]))):
        return []
    abstention_range, agreement_range = _compute_validated_ranges(version)
    return [
        MonthlyUsage(
            month_starts[row["month_index"]],
            row["case_count"],
            [
                Rate("Unsure", row["abstention_count"], row["scored_count"], abstention_range),
                Rate("Unfamiliar", row["ood_count"], row["case_count"], (0, MAX_OOD_FRACTION)),
                Rate("Agreement", row["confirmed_count"], row["reviewed_count"], agreement_range),
            ],
        )
        for row in months
    ]


def _list_month_starts(version: ModelVersion) -> list[datetime]:
    """Return the start of each local month from the version's last case back to its first."""
    first, last = version.cases.aggregate(Min("created_at"), Max("created_at")).values()
    if first is None:
        return []
    starts = [_truncate_to_month(timezone.localtime(last))]
    while starts[-1] > first:
        starts.append(_truncate_to_month(starts[-1] - timedelta(days=1)))
    return starts


def _truncate_to_month(moment: datetime) -> datetime:
    return moment.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def _compute_validated_ranges(version: ModelVersion) -> list[tuple[float, float] | None]:
    """Return the 95% ranges of the abstention rate and of the agreement with reviews."""
    from classifier_core.evaluation.intervals import compute_exact_interval

    card = version.card
    # A screening rule never abstains, and does not hold its labels to the target error.
    if card.screening:
        return [None, None]
    point, group_count = card.abstention.operating_point, card.validation.groups
    return [
        compute_exact_interval((1 - point.answered) * group_count, group_count),
        (1 - point.error_interval[1], 1) if point.error_interval else None,
    ]


def notify_drift() -> None:
    """Tell the admins, once for each month and rate, when an approved version leaves its range."""
    # The first check of a month also covers the last cases of the month before.
    first_month = _truncate_to_month(timezone.localtime() - timedelta(days=1))
    for version in ModelVersion.objects.filter_approved().with_names():
        for usage in compute_monthly_usage(version):
            for rate in usage.rates:
                if usage.month >= first_month and rate.is_out_of_range:
                    notify_admins(
                        f"drift:{version.pk}:{usage.month:%Y-%m}:{rate.title}",
                        f"Model version {version.pk} has left its validated range. {rate.title} in "
                        f"{usage.month:%B %Y}: {rate.count:,} of {rate.total:,} cases. "
                        "Check its images and their reviews.",
                        version.get_absolute_url(),
                    )
