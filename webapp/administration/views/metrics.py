"""Prometheus metrics. Each is read from the database, so every web process reports the same."""

import shutil
from datetime import timedelta

from django.conf import settings
from django.db.models import Count, Min
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_safe

from webapp.backups.history import get_last_good_backup
from webapp.jobs.health import check_health, list_queue_states
from webapp.jobs.models import Job, Status


@require_safe
def export_metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        raise Http404
    expected_header = f"Bearer {settings.METRICS_TOKEN}"
    if not constant_time_compare(request.headers.get("Authorization", ""), expected_header):
        return HttpResponse(status=401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(_render_metrics(), content_type="text/plain; version=0.0.4; charset=utf-8")


def _render_metrics() -> bytes:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()

    def create_gauge(name: str, description: str, *labels: str) -> Gauge:
        return Gauge(name, description, labels, namespace="patchlens", registry=registry)

    health = check_health()
    availability = create_gauge("up", "Whether a component is available.", "component")
    for component, is_available in health.items():
        availability.labels(component).set(is_available)
    usage = shutil.disk_usage(settings.DATA_DIR)
    create_gauge("disk_free_bytes", "Free space on the data directory's disk.").set(usage.free)
    create_gauge("disk_size_bytes", "Size of the data directory's disk.").set(usage.total)
    if not health["database"]:
        return generate_latest(registry)

    workers = create_gauge("workers", "Live workers.", "queue")
    queued = create_gauge("queued_jobs", "Jobs that have not started.", "queue")
    running = create_gauge("running_jobs", "Jobs that have started.", "queue")
    oldest = create_gauge("oldest_queued_job_seconds", "Age of the oldest queued job.", "queue")
    now = timezone.now()
    for state in list_queue_states():
        workers.labels(state.name).set(len(state.workers))
        queued.labels(state.name).set(state.queued)
        running.labels(state.name).set(state.running)
        queued_jobs = Job.objects.filter(queue=state.name, status=Status.QUEUED)
        created = queued_jobs.aggregate(first=Min("created"))["first"] or now
        oldest.labels(state.name).set((now - created).total_seconds())
    ended = create_gauge("ended_jobs", "Jobs that ended in the last hour.", "kind", "status")
    recent_jobs = Job.objects.filter(finished__gte=now - timedelta(hours=1))
    for kind, status, count in recent_jobs.values_list("kind", "status").annotate(Count("pk")):
        ended.labels(kind, status).set(count)
    backup = get_last_good_backup()
    create_gauge("last_backup_timestamp_seconds", "Time of the last good backup, or 0.").set(
        backup.time.timestamp() if backup else 0
    )
    return generate_latest(registry)
