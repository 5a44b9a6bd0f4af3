from typing import Any

from django.db import migrations


def mark_contributions_pending(apps: Any, schema_editor: Any) -> None:
    """Have the contribution job store the hashes that match a reference to a patient id."""
    rows = apps.get_model("contributions", "Contribution").objects.filter(case__isnull=False)
    rows.exclude(group_key="").update(is_pending=True)


class Migration(migrations.Migration):
    dependencies = [("contributions", "0001_initial")]

    operations = [migrations.RunPython(mark_contributions_pending, migrations.RunPython.noop)]
