"""Reset ``group_count`` where it counts whole fields, since it now counts patients only."""

import json
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import migrations


def reset_field_counts(apps: Any, schema_editor: Any) -> None:
    datasets = apps.get_model("datasets", "Dataset").objects
    for pk, revision_key in datasets.filter(group_count__gt=0).values_list("pk", "revision_key"):
        directory = settings.DATA_DIR / "datasets" / str(pk) / "revisions" / revision_key
        # A missing or corrupt file must not block the upgrade. The dataset's page reports it.
        with suppress(OSError, ValueError, KeyError):
            overview = json.loads((directory / "overview.json").read_bytes())
            # Format 1 names the import report "reading".
            if (overview.get("import_report") or overview["reading"])["group_from"] == "none":
                datasets.filter(pk=pk).update(group_count=0)


class Migration(migrations.Migration):
    dependencies = [("datasets", "0001_initial")]

    operations = [migrations.RunPython(reset_field_counts, migrations.RunPython.noop)]
