import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0004_teams"),
        ("api", "0002_token_issuer"),
    ]

    operations = [
        migrations.AddField(
            model_name="token",
            name="expires_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="token",
            name="team",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="accounts.team",
            ),
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("url", models.CharField(max_length=2000)),
                ("secret", models.CharField(max_length=64)),
                ("case_cursor", models.BigIntegerField()),
                ("specimen_cursor", models.BigIntegerField()),
                ("next_attempt_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("failure_count", models.PositiveIntegerField(default=0)),
                ("error", models.CharField(blank=True, max_length=100)),
                ("delivered_at", models.DateTimeField(null=True)),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="webhooks",
                        to="accounts.team",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
    ]
