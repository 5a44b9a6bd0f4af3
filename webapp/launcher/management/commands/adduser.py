from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from classifier_core.errors import PatchlensError
from webapp.accounts.models import Role, User
from webapp.api.services import issue_token
from webapp.audit.services import record_event
from webapp.backups.startup import prepare_database
from webapp.launcher import password_prompt


class Command(password_prompt.UserCommand):
    help = "Add a user, and print a one-time link at which they choose their password."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--role", choices=Role.values, required=True)
        parser.add_argument("--token", action="store_true", help="print an API token, last")

    def handle(self, *args: Any, **options: Any) -> None:
        prepare_database()
        with transaction.atomic():
            try:
                user = User.objects.create_user(options["name"], options["role"])
            except ValidationError as error:
                raise PatchlensError(" ".join(error.messages)) from None
            lines = [password_prompt.set_password(user, from_stdin=options["password_stdin"])]
            record_event(None, "user.created", user, role=Role(user.role), terminal=True)
            if options["token"]:
                lines += ["API token, shown only now:", issue_token(user, "From the terminal")]
        self.stdout.write("\n".join(lines))
