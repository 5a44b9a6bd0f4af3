"""The periodic tasks. Beat sends them to the `maintenance` queue, which the supervisor consumes."""

from tasks.base import maintenance_task
from webapp import storage
from webapp.api import webhooks
from webapp.contributions.services import synchronization
from webapp.datasets import work as datasets
from webapp.erasure import work as erasure
from webapp.jobs import alerts, broker
from webapp.jobs import work as jobs
from webapp.launcher.backup_scheduler import BackupScheduler
from webapp.notifications import delivery
from webapp.notifications import services as notifications
from webapp.predictions.services import retention
from webapp.registry.services import usage
from webapp.runs import work as runs
from webapp.uploads import work as uploads

_health_monitor = alerts.HealthMonitor()
_backup_scheduler = BackupScheduler()


@maintenance_task
def check_site_health() -> None:
    _health_monitor.report_problems()


@maintenance_task
def check_model_drift() -> None:
    usage.notify_drift()


@maintenance_task
def start_scheduled_backup() -> None:
    _backup_scheduler.start_if_due()


@maintenance_task
def deliver_webhooks() -> None:
    webhooks.start_deliveries()


@maintenance_task
def synchronize_contributions() -> None:
    synchronization.synchronize_contributions()


@maintenance_task
def send_emails() -> None:
    delivery.send_pending_emails()


@maintenance_task
def purge_expired_notifications() -> None:
    notifications.delete_expired_notifications()


@maintenance_task
def erase_deleted_data() -> None:
    jobs.erase_deleted_data()


@maintenance_task
def purge_expired_cases() -> None:
    retention.expire_cases()


@maintenance_task
def purge_expired_columns() -> None:
    datasets.delete_expired_columns()


@maintenance_task
def publish_pending_labels() -> None:
    datasets.publish_idle_journals()


@maintenance_task
def purge_expired_sign_ins() -> None:
    jobs.delete_expired_sign_ins()


@maintenance_task
def purge_abandoned_uploads() -> None:
    uploads.delete_abandoned_uploads()
    datasets.delete_failed_imports()


@maintenance_task
def purge_abandoned_attempts() -> None:
    jobs.delete_abandoned_attempts()


@maintenance_task
def purge_temporary_files() -> None:
    jobs.delete_stale_temporary_files()


@maintenance_task
def purge_orphaned_files() -> None:
    storage.delete_orphans()


@maintenance_task
def purge_orphaned_packs() -> None:
    datasets.delete_orphaned_packs()


@maintenance_task
def purge_deleted_models() -> None:
    runs.purge_deleted_models()


@maintenance_task
def purge_delivered_messages() -> None:
    broker.delete_delivered_messages()


@maintenance_task
def purge_stale_jobs() -> None:
    jobs.delete_stale_rows()


@maintenance_task
def prune_run_files() -> None:
    runs.prune_run_files()


@maintenance_task
def resume_erasures() -> None:
    erasure.resume_erasures()


@maintenance_task
def correct_format_1_runs() -> None:
    runs.correct_format_1_runs()
