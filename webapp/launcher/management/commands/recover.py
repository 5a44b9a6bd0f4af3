from typing import Any

from axes.utils import reset as unlock
from django.db import transaction

from classifier_core.errors import PatchlensError
from webapp.accounts.models import Role, User
from webapp.accounts.totp import disable_totp
from webapp.audit.services import record_event
from webapp.backups.startup import prepare_database
from webapp.launcher import password_prompt


class Command(password_prompt.UserCommand):
    help = "Make a user an active local admin with no second factor, and reset their password."

    def handle(self, *args: Any, **options: Any) -> None:
        prepare_database()
        user = User.objects.exclude_devices().filter(username=options["name"]).first()
        if user is None:
            raise PatchlensError(
                f"There is no user {options['name']!r}. Add one with `patchlens adduser`."
            )
        with transaction.atomic():
            user.role, user.is_active, user.oidc_identity = Role.ADMIN, True, None
            message = password_prompt.set_password(user, from_stdin=options["password_stdin"])
            disable_totp(user, None)
            unlock(username=user.username)
            record_event(None, "user.recovered", user, role=Role.ADMIN, terminal=True)
        self.stdout.write(f"{user} is an active admin, with no second factor.\n{message}")
