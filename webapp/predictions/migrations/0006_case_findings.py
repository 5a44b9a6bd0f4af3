from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("predictions", "0005_reviewers_and_change_numbers")]
    operations = [migrations.AddField("case", "findings", models.JSONField(null=True))]
