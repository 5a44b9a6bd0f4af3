from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0002_evaluation_details")]

    operations = [
        migrations.AlterField(
            model_name="download",
            name="kind",
            field=models.CharField(
                choices=[
                    ("result.zip", "Result"),
                    ("features.csv", "Features"),
                    ("submission.zip", "Package"),
                ],
                max_length=20,
            ),
        ),
    ]
