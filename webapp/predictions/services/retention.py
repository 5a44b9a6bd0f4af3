"""Read, set and enforce the retention period of cases."""

from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.predictions.models import Batch, Case, CaseDeletion, Retention
from webapp.predictions.services.batches import delete_batch
from webapp.predictions.services.deletion import delete_cases

#: How long the case feed reports a deletion.
DELETION_RETENTION_DAYS = 90


def get_retention_days() -> int | None:
    """Return the retention period, or None if cases never expire."""
    return Retention.objects.values_list("days", flat=True).first()


def set_retention_days(days: int | None, admin: User) -> None:
    if days is None:
        Retention.objects.all().delete()
    else:
        Retention.objects.update_or_create(pk=1, defaults={"days": days})
    record_event(admin, "retention.changed", days=days or None, until_deleted=not days)


def filter_cases_older_than(days: int) -> QuerySet[Case]:
    return Case.objects.filter(created_at__lt=_compute_cutoff_time(days))


def expire_cases() -> None:
    deletion_cutoff = _compute_cutoff_time(DELETION_RETENTION_DAYS)
    CaseDeletion.objects.filter(changed_at__lt=deletion_cutoff).delete()
    if (days := get_retention_days()) is None:
        return
    if deleted_count := delete_cases(filter_cases_older_than(days), is_expiry=True):
        record_event(None, "cases.expired", count=deleted_count, older_than_days=days)
    for batch in Batch.objects.filter(created_at__lt=_compute_cutoff_time(days), cases=None):
        delete_batch(batch, None)


def _compute_cutoff_time(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)
