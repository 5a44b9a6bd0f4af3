"""Sign off a team's cases, as a member other than their submitter."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp.accounts.models import User
from webapp.audit.models import Event
from webapp.audit.services import build_event
from webapp.predictions.models import Case, build_change_fields
from webapp.predictions.services.case_tallies import Tally, tally_cases
from webapp.predictions.services.locking import lock_cases

_UPDATE_CHUNK_SIZE = 500
_RESULT_FIELDS = ("outcome", "label", "correction", "counts", "object_reviews")


def can_sign_off(user: User, case: Case) -> bool:
    """Return whether ``user``, to whom ``case`` is visible, may add or withdraw its sign-off."""
    submitter_id = case.original_owner_id or case.owner_id
    return case.team_id is not None and not user.is_device and user.pk != submitter_id


def find_next_case(user: User, case: Case) -> Case | None:
    """Return the oldest case in the team of ``case`` that awaits a sign-off by ``user``."""
    cases = Case.objects.filter(team=case.team_id, signed_off_at=None).exclude(outcome="")
    cases = cases.alias(submitter_id=Coalesce("original_owner", "owner"))
    return cases.exclude(submitter_id=user.pk).only("pk").order_by("pk").first()


def compute_result_digest(cases: QuerySet[Case]) -> str:
    """Return a hash of the results of ``cases``, which identifies what a reviewer was shown."""
    return compute_tally_digest(tally_cases(cases))


def compute_tally_digest(tallies: Iterable[Tally]) -> str:
    """Return ``compute_result_digest`` for the cases of ``tallies``, without a query."""
    return _hash_results((tally, tally.case_ids, tally.last_job_id) for tally in tallies)


def compute_case_digest(case: Case) -> str:
    """Return ``compute_result_digest`` for the loaded values of ``case``, without a query."""
    return _hash_results([(case, [case.pk], case.job_id)])


def _hash_results(results: Iterable[tuple[Case | Tally, Iterable[int], int | None]]) -> str:
    """Hash triples of an object with ``_RESULT_FIELDS``, its cases' ids and their latest job."""
    ids_by_result: dict[str, list[int]] = defaultdict(list)
    last_job_id = 0
    for result, case_ids, job_id in results:
        values = [getattr(result, name) for name in _RESULT_FIELDS]
        ids_by_result[json.dumps(values, sort_keys=True)] += case_ids
        # A recount has a new job, and may change the boxes without changing the counts.
        last_job_id = max(last_job_id, job_id or 0)
    entries = sorted((values, sorted(case_ids)) for values, case_ids in ids_by_result.items())
    return hashlib.sha256(json.dumps([entries, last_job_id]).encode()).hexdigest()


@transaction.atomic
def sign_off_cases(cases: QuerySet[Case], user: User, result_digest: str | None = None) -> int:
    """Sign off those of ``cases`` that ``user`` did not submit, and return their number.

    If given, ``result_digest`` must equal ``compute_result_digest(cases)``.
    """
    unsigned = [case for case in _lock_permitted_cases(cases, user) if not case.signed_off_at]
    if result_digest not in (None, compute_result_digest(cases)):
        raise PatchlensError("The result has changed since you opened it. Check it again.")
    for case in unsigned:
        if case.status != "done":
            raise PatchlensError(f"{case} has no result yet, so it cannot be signed off.")
        if case.proposed:
            raise PatchlensError(f"Confirm the boxes of {case} before you sign it off.")
    _store_signer(unsigned, user)
    Event.objects.bulk_create(build_event(user, "case.signed_off", case) for case in unsigned)
    return len(unsigned)


@transaction.atomic
def withdraw_sign_off(cases: QuerySet[Case], user: User) -> None:
    signed = [case for case in _lock_permitted_cases(cases, user) if case.signed_off_at]
    _store_signer(signed, None)
    Event.objects.bulk_create(build_event(user, "case.sign_off_withdrawn", case) for case in signed)


def _lock_permitted_cases(cases: QuerySet[Case], user: User) -> list[Case]:
    permitted = [case for case in lock_cases(cases) if can_sign_off(user, case)]
    if not permitted:
        raise PatchlensError(
            "A sign-off needs a case of a team, and a member other than its submitter."
        )
    return permitted


def _store_signer(cases: list[Case], signer: User | None) -> None:
    signed_off_at = timezone.now() if signer else None
    for start in range(0, len(cases), _UPDATE_CHUNK_SIZE):
        case_ids = [case.pk for case in cases[start : start + _UPDATE_CHUNK_SIZE]]
        Case.objects.filter(pk__in=case_ids).update(
            signed_off_by=signer, signed_off_at=signed_off_at, **build_change_fields()
        )
