from typing import Any

from axes.utils import reset as unlock

from classifier_core.errors import PatchlensError
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.backups.startup import prepare_database
from webapp.launcher import password_prompt


class Command(password_prompt.UserCommand):
    help = "End a user's password and sessions, and print a one-time link to choose a new one."

    def handle(self, *args: Any, **options: Any) -> None:
        prepare_database()
        user = (
            User.objects.exclude_devices().filter(username=options["name"], is_active=True).first()
        )
        if user is None:
            raise PatchlensError(
                f"There is no active user {options['name']!r}. Add one with `patchlens adduser`."
            )
        if user.oidc_identity:
            raise PatchlensError(
                f"{user} uses single sign-on. `patchlens recover` makes a user a local admin."
            )
        self.stdout.write(password_prompt.set_password(user, from_stdin=options["password_stdin"]))
        unlock(username=user.username)
        record_event(None, "password.reset", user, terminal=True)
