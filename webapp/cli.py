"""The ``patchlens`` command. Django is loaded only for the commands that need it."""

import os
import sys
from pathlib import Path

from platformdirs import user_cache_path

from classifier_core import commands as core_commands
from classifier_core.errors import PatchlensError

SITE_COMMANDS = {
    "up": "Start the site and its workers",
    "adduser": "Add a user, and optionally print an API token",
    "password": "Reset a user's password",
    "recover": "Restore an admin's access, without single sign-on or a second factor",
    "backup": "Write the database and all files to one archive",
    "restore": "Fill an empty installation from a backup",
}
PRODUCTION_COMMANDS = {
    "web": "Migrate the database and serve the site",
    "worker": "Work on the train, predict or import queue",
    "supervisor": "Requeue lost work, and run periodic tasks and imports",
    "health": "Tell whether a part of the installation is alive",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv in ([], ["-h"], ["--help"], ["help"]):
        print(_format_usage())
        return 0
    if argv == ["--version"]:
        from importlib.metadata import version

        print(version("patchlens"))
        return 0
    # numba's default cache is inside the package, which may be read-only.
    os.environ.setdefault("NUMBA_CACHE_DIR", str(user_cache_path("patchlens", False) / "numba"))
    try:
        if argv[0] in core_commands.SUMMARIES:
            return core_commands.main(argv)
        if argv[0] == "watch":
            from webapp.watcher import command

            return command.main(argv[1:])
        if argv[0] == "test":
            return _run_tests(argv[1:])
        return _run_django_command(argv)
    except PatchlensError as error:
        print(f"patchlens: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _format_usage() -> str:
    sections = {
        "The site": SITE_COMMANDS,
        "Without a site": core_commands.SUMMARIES,
        "On a device": {"watch": "Send each image that appears in a directory to a site"},
        "The site's parts, one by one": PRODUCTION_COMMANDS,
        "In a checkout": {"test": "Run the tests; arguments go to pytest"},
    }
    lines = ["usage: patchlens COMMAND [--help] ..."]
    for heading, commands in sections.items():
        lines += ["", f"{heading}:", *(f"  {name:<16}{text}" for name, text in commands.items())]
    return "\n".join([*lines, "", "Django's commands, such as check and migrate, work too."])


def _run_django_command(argv: list[str]) -> int:
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    try:
        execute_from_command_line(["patchlens", *argv])
    except OperationalError as error:
        reason = str(error).splitlines()[0]
        raise PatchlensError(f"The database cannot be used: {reason}") from None
    return 0


def _run_tests(arguments: list[str]) -> int:
    import subprocess

    checkout = Path(__file__).resolve().parent.parent
    if not (checkout / "manage.py").exists():
        raise PatchlensError("The tests are not installed. Run `python manage.py test` in a clone.")
    return subprocess.call([sys.executable, "-m", "pytest", *arguments], cwd=checkout)
