from typing import Any

from django.db import migrations, models


def upgrade_evaluations(apps: Any, schema_editor: Any) -> None:
    """Record each details file, and redact the validations whose dataset was deleted."""
    for row in apps.get_model("runs", "Evaluation").objects.using(schema_editor.connection.alias):
        if row.dataset_id is None:
            row.dataset_name = ""
            if row.report:
                row.report |= {"breakdowns": {}, "unknown_classes": {}}
        elif row.seen_count:
            row.details_name = f"{row.pk}.json"
        row.save()


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial")]

    operations = [
        migrations.AlterField(
            "evaluation", "dataset_name", models.CharField(blank=True, max_length=120)
        ),
        migrations.AddField("evaluation", "ids_are_shared", models.BooleanField(null=True)),
        migrations.AddField(
            "evaluation", "details_name", models.CharField(blank=True, max_length=64)
        ),
        migrations.AddField("run", "name", models.CharField(blank=True, max_length=120)),
        migrations.RunPython(upgrade_evaluations, migrations.RunPython.noop),
    ]
