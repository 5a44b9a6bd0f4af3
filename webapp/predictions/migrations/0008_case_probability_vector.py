from typing import Any

from django.db import migrations

from webapp.predictions.probability_vectors import ProbabilityVectorField, pack_probabilities


def fill_probability_vectors(apps: Any, schema_editor: Any) -> None:
    cases = apps.get_model("predictions", "Case").objects.using(schema_editor.connection.alias)
    sources = cases.filter(probabilities__isnull=False).only("probabilities").order_by("pk")
    last_id = 0
    while chunk := list(sources.filter(pk__gt=last_id)[:200]):
        for case in chunk:
            case.probability_vector = pack_probabilities(case.probabilities)
        cases.bulk_update(chunk, ["probability_vector"])
        last_id = chunk[-1].pk


class Migration(migrations.Migration):
    dependencies = [("predictions", "0007_object_reviews")]

    operations = [
        migrations.AddField("case", "probability_vector", ProbabilityVectorField(null=True)),
        migrations.RunPython(fill_probability_vectors, migrations.RunPython.noop),
    ]
