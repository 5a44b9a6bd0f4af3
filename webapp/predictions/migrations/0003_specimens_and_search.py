from typing import Any

from django.db import migrations, models
from django.db.models import F, Q

from webapp.predictions.text_keys import KEY_BUILDERS, TextKeyField

KEY_NAMES = ["search_text", "file_key", "reference_key", "label_key"]


def migrate_cases(apps: Any, schema_editor: Any) -> None:
    cases = apps.get_model("predictions", "Case").objects.using(schema_editor.connection.alias)
    # Earlier specimens had no complete state, and keep their verdicts.
    is_finished = Q(batch__job=None) | Q(batch__job__status="done")
    cases.filter(is_finished).update(completed_at=F("created_at"))
    sources = cases.only("reference", "file", "label", "correction", "counts").order_by("pk")
    last_id = 0
    while chunk := list(sources.filter(pk__gt=last_id)[:200]):
        for case in chunk:
            for name in KEY_NAMES:
                setattr(case, name, KEY_BUILDERS[name](case))
        cases.bulk_update(chunk, KEY_NAMES)
        last_id = chunk[-1].pk


class Migration(migrations.Migration):
    dependencies = [("predictions", "0002_format_2")]

    operations = [
        migrations.AddField("deletedversion", "card_json", models.JSONField(null=True)),
        migrations.AddField("case", "prediction_set", models.JSONField(null=True)),
        migrations.AddField("case", "screening", models.JSONField(null=True)),
        migrations.AddField("case", "completed_at", models.DateTimeField(null=True)),
        *(migrations.AddField("case", name, TextKeyField(default="")) for name in KEY_NAMES),
        migrations.RunPython(migrate_cases, migrations.RunPython.noop),
    ]
