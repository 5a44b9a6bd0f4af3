from typing import Any

from django.db import migrations, models

QUEUE_FIELD = models.CharField(
    choices=[("import", "Import"), ("train", "Train"), ("predict", "Predict")], max_length=16
)


def move_dataset_jobs(apps: Any, schema_editor: Any) -> None:
    jobs = apps.get_model("jobs", "Job").objects
    jobs.filter(kind__in=["import", "example", "edit", "erasure"]).update(queue="import")


class Migration(migrations.Migration):
    dependencies = [("jobs", "0001_initial")]

    operations = [
        migrations.RenameField("job", "share", "progress"),
        migrations.RenameField("job", "share_at_start", "progress_at_start"),
        migrations.RenameField("job", "spent", "worker_seconds"),
        migrations.RenameField("job", "untidy", "needs_cleanup"),
        migrations.RenameField("step", "share", "progress"),
        migrations.AddField("step", "is_sent", models.BooleanField(default=False)),
        migrations.AlterField("job", "queue", QUEUE_FIELD),
        migrations.AlterField("worker", "queue", QUEUE_FIELD),
        migrations.RunPython(move_dataset_jobs, migrations.RunPython.noop),
    ]
