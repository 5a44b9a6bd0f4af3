"""Per-user limits on stored bytes and on queued runs."""

from collections.abc import Iterator
from pathlib import Path

from django.apps import apps
from django.db.models import Sum

from classifier_core.errors import PatchlensError
from classifier_core.sizes import format_size
from webapp import storage
from webapp.accounts.models import Policy, User
from webapp.jobs.models import ACTIVE_STATUSES, Job

LIMITED_JOB_KINDS = ("run", "experiment")


class QuotaError(PatchlensError):
    """A request would exceed one of the user's limits."""


def measure_storage(user: User) -> int:
    """Return the bytes of the user's uploads, cases and datasets, including the datasets' runs."""
    uploads = apps.get_model("uploads.Upload").objects.filter(owner=user)
    upload_bytes = uploads.aggregate(total=Sum("size", default=0))["total"]
    return upload_bytes + sum(map(storage.measure_size, _list_owned_paths(user)))


def _list_owned_paths(user: User) -> Iterator[Path]:
    for dataset in apps.get_model("datasets.Dataset").objects.filter(owner=user):
        yield dataset.directory
    cases = apps.get_model("predictions.Case").objects.filter(owner=user).exclude(image_name="")
    for case in cases.only("image_name").iterator():
        yield case.pixels_path


def require_storage(user: User, required_bytes: int = 0) -> None:
    """Raise QuotaError if ``required_bytes`` more would exceed the storage limit of ``user``."""
    if not (limit_gb := user.max_storage_gb or Policy.load().max_storage_gb):
        return
    used_bytes = measure_storage(user)
    if used_bytes + required_bytes > limit_gb * 10**9:
        addition = f", and this needs {format_size(required_bytes)}" if required_bytes else ""
        raise QuotaError(
            f"Your storage limit is {limit_gb} GB. You use {format_size(used_bytes)}{addition}. "
            "Delete datasets, runs or cases, or ask an admin for a higher limit."
        )


def require_job_quota(kind: str, user: User | None) -> None:
    """Raise QuotaError if ``user`` may not enqueue a job of ``kind``. Call it in a transaction."""
    if user is None or kind not in LIMITED_JOB_KINDS:
        return
    require_storage(user)
    if not (limit := user.max_queued_runs or Policy.load().max_queued_runs):
        return
    # The lock serialises the user's concurrent requests.
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    jobs = Job.objects.filter(owner=user, kind__in=LIMITED_JOB_KINDS, status__in=ACTIVE_STATUSES)
    if jobs.count() >= limit:
        raise QuotaError(
            f"This would exceed your limit on runs and experiments waiting or running, which is "
            f"{limit}. Start fewer at once, wait for one to finish, or ask an admin to raise it."
        )
