from typing import Any

from django.conf import settings
from django.db import migrations, models


def fill_issuers(apps: Any, editor: Any) -> None:
    """The audit log has the issuer of each existing token."""
    events = apps.get_model("audit", "Event").objects.filter(action="token.issued")
    usernames = dict(events.order_by("pk").values_list("subject", "username"))
    users = apps.get_model(settings.AUTH_USER_MODEL).objects
    for token in apps.get_model("api", "Token").objects.all():
        token.issuer = users.filter(username=usernames.get(f"token {token.pk}", "")).first()
        token.save(update_fields=["issuer"])


class Migration(migrations.Migration):
    dependencies = [("api", "0001_initial"), ("audit", "0001_initial")]

    operations = [
        migrations.AddField(
            "token",
            "issuer",
            models.ForeignKey(
                settings.AUTH_USER_MODEL, models.PROTECT, null=True, related_name="+"
            ),
        ),
        migrations.AddField("token", "rate_minute", models.PositiveIntegerField(default=0)),
        migrations.AddField("token", "reserved_count", models.PositiveIntegerField(default=0)),
        migrations.RunPython(fill_issuers, migrations.RunPython.noop),
    ]
