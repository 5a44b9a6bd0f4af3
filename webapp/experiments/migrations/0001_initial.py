import uuid

from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("datasets", "0001_initial"),
        ("jobs", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Experiment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("key", models.UUIDField(default=uuid.uuid4)),
                ("revision_key", models.CharField(max_length=32)),
                ("name", models.CharField(max_length=120)),
                ("settings", models.JSONField()),
                ("variant_count", models.PositiveIntegerField()),
                (
                    "dataset",
                    models.ForeignKey(
                        "datasets.dataset", models.CASCADE, related_name="experiments"
                    ),
                ),
                (
                    "job",
                    models.OneToOneField("jobs.job", models.SET_NULL, null=True, related_name="+"),
                ),
                (
                    "owner",
                    models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+"),
                ),
            ],
            options={"ordering": ["-id"]},
        )
    ]
