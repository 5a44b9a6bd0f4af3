"""The status page, the audit log, the policy and the retention period of cases."""

import io
import itertools
import shutil
import tempfile
from collections.abc import Iterator

from django.conf import settings
from django.contrib import messages
from django.db.models import QuerySet
from django.http import FileResponse, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_safe

from classifier_core.reporting.spreadsheet import write_csv
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Policy, Role, User
from webapp.accounts.sessions import delete_sessions
from webapp.administration.disk import measure_disk_usage
from webapp.administration.forms import AuditFilterForm, PolicyForm, RetentionForm
from webapp.audit.display import resolve_names
from webapp.audit.models import Event
from webapp.audit.services import record_event
from webapp.backups import history
from webapp.jobs.health import check_health, list_queue_states
from webapp.jobs.models import ACTIVE_STATUSES, Job
from webapp.pagination import get_page
from webapp.predictions.models import Case
from webapp.predictions.services import retention

EVENTS_PER_PAGE = 100
MAX_JOBS_SHOWN = 20


@require_role(Role.ADMIN)
@require_safe
def show_overview(request: SignedInRequest) -> HttpResponse:
    disk = shutil.disk_usage(settings.DATA_DIR)
    context = {
        "health": check_health(),
        "queues": list_queue_states(),
        "jobs": Job.objects.filter(status__in=ACTIVE_STATUSES).select_related("owner")[
            :MAX_JOBS_SHOWN
        ],
        "backup_schedule": settings.BACKUP_SCHEDULE,
        "last_good_backup": history.get_last_good_backup(),
        "last_backup_attempt": history.filter_attempts().first(),
        "disk": disk,
        # Not disk.used, which leaves out the space that the system reserves.
        "used_bytes": disk.total - disk.free,
    }
    return render(request, "administration/home.html", context)


@require_role(Role.ADMIN)
@require_safe
def show_disk_usage(request: SignedInRequest) -> HttpResponse:
    sizes = measure_disk_usage(settings.DATA_DIR)
    context = {"sizes": sizes, "total": sum(size for _, size in sizes)}
    return render(request, "administration/disk.html", context)


@require_role(Role.ADMIN)
@require_safe
def show_audit_log(request: SignedInRequest) -> HttpResponse:
    form = AuditFilterForm(request.GET)
    page = get_page(request, form.filter_events(), EVENTS_PER_PAGE)
    page.object_list = resolve_names(page.object_list)
    return render(request, "administration/audit.html", {"form": form, "page": page})


@require_role(Role.ADMIN)
@require_safe
def export_audit_log(request: SignedInRequest) -> FileResponse:
    """Return the events that match the page's filters, as CSV."""
    events = AuditFilterForm(request.GET).filter_events()
    # The response closes the file.
    stream = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115
    header = ["id", "time", "user", "action", "subject", "detail"]
    write_csv(stream, header, _iterate_csv_rows(events))
    record_event(request.user, "audit.exported")
    stream.seek(0)
    return FileResponse(stream.detach(), as_attachment=True, filename="audit-log.csv")


def _iterate_csv_rows(events: QuerySet[Event]) -> Iterator[list[object]]:
    iterator = events.iterator()
    while chunk := resolve_names(itertools.islice(iterator, 500)):
        for event in chunk:
            time = timezone.localtime(event.time).isoformat(timespec="seconds")
            yield [event.pk, time, event.username, event.action, event.subject, event.detail]


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def configure_policy(request: SignedInRequest) -> HttpResponse:
    form = PolicyForm(request.POST or None, instance=Policy.load())
    if not form.is_valid():
        return render(request, "administration/policy.html", {"form": form})
    policy = form.save()
    record_event(request.user, "policy.changed", **form.cleaned_data)
    messages.success(request, "Saved.")
    if policy.requires_totp:
        users = User.objects.filter(oidc_identity=None, totp_device=None)
        delete_sessions(*users, except_key=request.session.session_key)
        if users.filter(pk=request.user.pk).exists():
            return redirect("accounts:totp")
    return redirect("administration:policy")


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def configure_retention(request: SignedInRequest) -> HttpResponse:
    retention_days = retention.get_retention_days()
    form = RetentionForm(request.POST or None, initial={"days": retention_days})
    expired_count = 0
    if form.is_valid():
        days = form.cleaned_data["days"]
        expired_count = retention.filter_cases_older_than(days).count() if days else 0
        # A mistyped period would delete cases permanently, so deleting needs a confirmation.
        if not expired_count or request.POST.get("confirmed") == str(days):
            retention.set_retention_days(days, request.user)
            messages.success(request, "Saved.")
            return redirect("administration:retention")
    context = {
        "form": form,
        "expired_count": expired_count,
        "retention_days": retention_days,
        "case_count": Case.objects.count(),
    }
    return render(request, "administration/retention.html", context)
