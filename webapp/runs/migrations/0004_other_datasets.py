from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0003_submission_package")]

    operations = [
        migrations.AddField(
            "run",
            "other_datasets",
            models.ManyToManyField(related_name="combined_runs", to="datasets.dataset"),
        ),
    ]
