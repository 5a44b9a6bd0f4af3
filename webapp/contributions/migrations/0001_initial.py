import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import webapp.contributions.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0004_teams"),
        ("datasets", "0003_label_journal"),
        ("predictions", "0007_object_reviews"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ContributionPolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("is_open_to_everyone", models.BooleanField(default=False)),
                (
                    "dataset",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contribution_policy",
                        to="datasets.dataset",
                    ),
                ),
                ("teams", models.ManyToManyField(related_name="+", to="accounts.team")),
            ],
        ),
        migrations.CreateModel(
            name="Contribution",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "source_name",
                    models.CharField(
                        default=webapp.contributions.models.generate_source_name, max_length=40
                    ),
                ),
                ("group_key", models.CharField(blank=True, db_index=True, max_length=40)),
                ("labels", models.JSONField()),
                ("applied_labels", models.JSONField(default=dict)),
                ("image_ids", models.JSONField(default=dict)),
                ("is_pending", models.BooleanField(db_index=True, default=True)),
                ("case_changed_at", models.DateTimeField()),
                ("is_withdrawn", models.BooleanField(db_index=True, default=False)),
                (
                    "case",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="contributions",
                        to="predictions.case",
                    ),
                ),
                (
                    "dataset",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="contributions",
                        to="datasets.dataset",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="accounts.team",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("dataset", "case"), name="one_contribution_per_case"
                    )
                ],
            },
        ),
    ]
