import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("api", "0003_teams")]

    operations = [
        migrations.CreateModel(
            name="RefusedMessage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("feed", models.CharField(max_length=8)),
                ("change_number", models.BigIntegerField()),
                ("next_attempt_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("failure_count", models.PositiveIntegerField(default=0)),
                ("error", models.CharField(max_length=100)),
                (
                    "webhook",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="refused_messages",
                        to="api.webhook",
                    ),
                ),
            ],
            options={"ordering": ["change_number", "pk"]},
        ),
    ]
