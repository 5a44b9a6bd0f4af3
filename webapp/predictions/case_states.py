"""The outcome and the review state of a case, as values and as query conditions."""

from typing import Any

from django.db import models
from django.db.models import Q


class Outcome(models.TextChoices):
    ANSWERED = "answered"
    UNSURE = "unsure"
    UNFAMILIAR = "unfamiliar"
    UNREADABLE = "unreadable"


class ReviewState(models.TextChoices):
    PENDING_REVIEW = "pending_review", "Pending review"
    UNSURE = "unsure"
    COMPLETE = "complete"


#: A team's case is complete once it is signed off, and a private case once it is reviewed.
_IS_COMPLETE = Q(signed_off_at__isnull=False) | (Q(team=None) & ~Q(correction=""))
_LACKS_LABEL = Q(
    correction="", outcome__in=[Outcome.UNSURE, Outcome.UNFAMILIAR, Outcome.UNREADABLE]
)
REVIEW_STATE_CONDITIONS: dict[str, Q] = {
    ReviewState.PENDING_REVIEW: ~_IS_COMPLETE & ~_LACKS_LABEL,
    ReviewState.UNSURE: ~_IS_COMPLETE & _LACKS_LABEL,
    ReviewState.COMPLETE: _IS_COMPLETE,
}


def derive_review_state(case: Any) -> ReviewState:
    """Return the key of the entry of ``REVIEW_STATE_CONDITIONS`` that ``case`` satisfies."""
    if case.signed_off_at or (case.team_id is None and case.correction):
        return ReviewState.COMPLETE
    if case.correction or case.outcome in ("", Outcome.ANSWERED):
        return ReviewState.PENDING_REVIEW
    return ReviewState.UNSURE
