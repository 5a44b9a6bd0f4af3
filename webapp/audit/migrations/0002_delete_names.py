"""Delete the names of models and tokens from the log. A model was named after its upload."""

import re
from typing import Any

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

SUBMISSION_ACTIONS = ("case.submitted", "batch.submitted")
EXTERNAL_VALIDATION_ACTIONS = ("model.tested", "model.test-deleted")


def redact_detail(event: Any, versions_by_title: dict[str, str]) -> str:
    """Return `event.detail` without names. Call it in order: it updates `versions_by_title`."""
    if event.action in SUBMISSION_ACTIONS:
        version = versions_by_title.get(event.detail)
        return f"version: {version}" if version else ""
    if event.action.startswith("token."):
        match = re.search(r", (?:for|of) ([\w.@+-]+)$", event.detail)
        return f"owner: {match[1]}" if match else ""
    if event.action == "model.target_error_changed":
        return f"target error: {event.detail.rpartition(': ')[2]}"
    if event.subject.startswith("model version "):
        versions_by_title[event.detail.rpartition(" is now ")[2]] = event.subject
    return ""


def delete_names(apps: Any, editor: BaseDatabaseSchemaEditor) -> None:
    event_model = apps.get_model("audit", "Event")
    versions_by_title = {
        f"{version.model.name} v{version.number}": f"model version {version.pk}"
        for version in apps.get_model("registry", "ModelVersion").objects.select_related("model")
    }
    events = (
        event_model.objects.filter(action__regex=r"^(model\.|token\.|(case|batch)\.submitted$)")
        .exclude(action__in=EXTERNAL_VALIDATION_ACTIONS)
        .exclude(detail="")
        .order_by("pk")
    )
    changes = [(redact_detail(event, versions_by_title), event.pk) for event in events.iterator()]
    with editor.connection.cursor() as cursor:
        if editor.connection.vendor == "sqlite":
            cursor.execute("SELECT sql FROM sqlite_master WHERE name = 'audit_event_no_update'")
            (enable_trigger,) = cursor.fetchone()
            cursor.execute("DROP TRIGGER audit_event_no_update")
        else:
            enable_trigger = "ALTER TABLE audit_event ENABLE TRIGGER audit_event_append_only"
            cursor.execute("ALTER TABLE audit_event DISABLE TRIGGER audit_event_append_only")
        cursor.executemany("UPDATE audit_event SET detail = %s WHERE id = %s", changes)
        cursor.execute(enable_trigger)


class Migration(migrations.Migration):
    dependencies = [("audit", "0001_initial"), ("registry", "0002_modelversion_run")]

    operations = [migrations.RunPython(delete_names, migrations.RunPython.noop)]
