from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import F, Max


def fill_new_columns(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Only a case's owner could review it. The audit log has the time."""
    cases = apps.get_model("predictions", "Case").objects
    cases.update(changed_at=F("created_at"), change_number=F("pk"), specimen_change_number=F("pk"))
    if last_id := cases.aggregate(last=Max("pk"))["last"]:
        apps.get_model("predictions", "ChangeCounter").objects.create(pk=1, value=last_id)
    events = apps.get_model("audit", "Event").objects.order_by("pk")
    reviews = events.filter(action__in=["case.confirmed", "case.corrected"])
    review_times = dict(reviews.values_list("subject", "time"))
    for pk, created_at in list(cases.exclude(correction="").values_list("pk", "created_at")):
        time = review_times.get(f"case {pk}")
        cases.filter(pk=pk).update(
            corrected_by=F("owner"), corrected_at=time, changed_at=time or created_at
        )


class Migration(migrations.Migration):
    dependencies = [("predictions", "0004_teams"), ("audit", "0002_delete_names")]
    operations = [migrations.RunPython(fill_new_columns, migrations.RunPython.noop)]
