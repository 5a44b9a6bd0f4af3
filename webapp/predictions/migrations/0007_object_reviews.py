from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("predictions", "0006_case_findings"),
    ]

    operations = [
        migrations.AddField(
            model_name="case",
            name="object_reviews",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="case",
            name="unreviewed_counts",
            field=models.JSONField(null=True),
        ),
    ]
