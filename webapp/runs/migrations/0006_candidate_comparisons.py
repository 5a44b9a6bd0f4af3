import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0005_version_comparison")]

    operations = [
        migrations.AlterField(
            model_name="versioncomparison",
            name="candidate",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="comparisons",
                to="registry.modelversion",
            ),
        ),
    ]
