"""Delete cases with their files."""

from django.db import transaction
from django.db.models import QuerySet

from webapp import storage
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.jobs import lifecycle
from webapp.jobs.models import ACTIVE_STATUSES, Job
from webapp.predictions.models import (
    Case,
    CaseDeletion,
    DeletedVersion,
    build_specimen_change_fields,
)
from webapp.predictions.services.locking import lock_cases, require_unsigned
from webapp.predictions.services.specimens import filter_specimen_cases

_DELETE_CHUNK_SIZE = 500


@transaction.atomic
def delete_case(case: Case, user: User) -> None:
    delete_cases(Case.objects.filter(pk=case.pk))
    record_event(user, "case.deleted", case)
    if case.reference:
        filter_specimen_cases(case).update(**build_specimen_change_fields())


def delete_cases(cases: QuerySet[Case], *, is_expiry: bool = False) -> int:
    """Delete ``cases`` and their files in short transactions, and return their number.

    Unless ``is_expiry``, a signed-off case is refused, and the case feed reports each deletion.
    """
    if not is_expiry:
        require_unsigned(cases)
    deleted_count = 0
    while case_ids := list(cases.values_list("pk", flat=True)[:_DELETE_CHUNK_SIZE]):
        chunk = Case.objects.filter(pk__in=case_ids)
        jobs = Job.objects.filter(pk__in=chunk.values("job"), status__in=ACTIVE_STATUSES)
        with transaction.atomic():
            # In the order in which a worker locks them.
            for job in jobs.order_by("pk"):
                lifecycle.cancel_job(job)
            if not is_expiry:
                CaseDeletion.objects.bulk_create(map(_build_deletion, lock_cases(chunk)))
                require_unsigned(chunk)
            for case in chunk.exclude(image_name="").only("image_name"):
                storage.delete_on_commit(case.pixels_path, case.heat_map_path)
            chunk.only("pk").delete()
        deleted_count += len(case_ids)
    purge_deleted_versions()
    return deleted_count


def _build_deletion(case: Case) -> CaseDeletion:
    return CaseDeletion(
        case_id=case.pk, owner_id=case.owner_id, team_id=case.team_id, token_id=case.token_id
    )


def purge_deleted_versions() -> None:
    """Delete the ``DeletedVersion`` rows that no case or batch refers to."""
    DeletedVersion.objects.filter(cases=None, batches=None).delete()
