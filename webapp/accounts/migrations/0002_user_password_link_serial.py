from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("accounts", "0001_initial")]

    operations = [
        migrations.AddField("user", "password_link_serial", models.PositiveIntegerField(default=0)),
    ]
