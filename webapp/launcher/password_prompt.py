"""Set a user's password from a command, without passing it as an argument."""

import sys
from argparse import ArgumentParser

from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand

from classifier_core.errors import PatchlensError
from webapp.accounts import services
from webapp.accounts.models import User
from webapp.accounts.site_address import get_origin


class UserCommand(BaseCommand):
    """A command that sets the password of the user whom its first argument names."""

    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")
        parser.add_argument(
            "--password-stdin",
            action="store_true",
            help="read the password from standard input, rather than print a link to choose one",
        )


def set_password(user: User, *, from_stdin: bool) -> str:
    """Set the password from stdin, or disable it and issue a link. Return the text to print."""
    password = sys.stdin.readline().rstrip("\r\n") if from_stdin else None
    if password is not None:
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise PatchlensError(" ".join(error.messages)) from None
    user.set_password(password)
    user.save()
    if from_stdin:
        return f"{user.username} can sign in with that password."
    link = get_origin() + services.create_password_path(user)
    return f"{user.username} chooses a password at this link, once, within three days:\n  {link}"
