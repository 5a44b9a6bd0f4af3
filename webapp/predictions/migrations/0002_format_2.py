import hashlib
from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.db.models import F, Value
from django.db.models.functions import Cast, Concat


def record_image_names(cases: Any) -> None:
    """Record the format-1 names, which derive from the id.

    An unreadable case never stored pixels, so a file under its id is another patient's orphan.
    """
    directory, stem = (Cast(number, models.CharField()) for number in (F("id") / 1000, F("id")))
    cases.filter(width__gt=0).update(image_name=Concat(directory, Value("/"), stem))


def hash_idempotency_keys(cases: Any) -> None:
    for pk, key in list(cases.exclude(idempotency_key="").values_list("pk", "idempotency_key")):
        cases.filter(pk=pk).update(idempotency_key=hashlib.sha256(key.encode()).hexdigest())


def restore_counts(cases: Any) -> None:
    """Rebuild the result that an unfinished recount cleared, from the labels of its boxes."""
    for case in cases.filter(outcome="", given_boxes__isnull=False, boxes__isnull=False):
        case.pending_boxes, case.given_boxes = case.given_boxes, None
        case.outcome = "unsure" if case.proposed else "answered"
        if not case.proposed:
            labels = [box["label"] for box in case.boxes if box["label"] is not None]
            classes = case.version.card_json["classes"] if case.version else sorted(set(labels))
            case.counts = {name: labels.count(name) for name in classes}
        case.save()


def migrate_cases(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    cases = apps.get_model("predictions", "Case").objects.using(connection.alias)
    record_image_names(cases)
    hash_idempotency_keys(cases)
    restore_counts(cases)
    if connection.vendor == "postgresql":
        # The new indexes are created last, which PostgreSQL refuses while checks are deferred.
        connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("predictions", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="DeletedVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("intended_use", models.TextField(blank=True)),
                ("is_synthetic", models.BooleanField(default=False)),
                ("external_validations", models.JSONField(default=list)),
            ],
        ),
        *(
            migrations.AddField(
                model_name,
                "deleted_version",
                models.ForeignKey(
                    "predictions.deletedversion", django.db.models.deletion.PROTECT, null=True
                ),
            )
            for model_name in ("batch", "case")
        ),
        migrations.AddField("case", "image_name", models.CharField(blank=True, max_length=64)),
        migrations.AddField("case", "image_checksum", models.CharField(blank=True, max_length=64)),
        migrations.AddField("case", "is_cropped", models.BooleanField(default=False)),
        migrations.AddField("case", "is_cropped_from_field", models.BooleanField(default=False)),
        migrations.AddField("case", "model_note", models.TextField(blank=True)),
        migrations.AddField("case", "pending_boxes", models.JSONField(null=True)),
        migrations.AlterField(
            "chosenmodel",
            "model",
            models.ForeignKey(
                "registry.namedmodel",
                django.db.models.deletion.SET_NULL,
                null=True,
                related_name="+",
            ),
        ),
        migrations.RunPython(migrate_cases),
    ]
