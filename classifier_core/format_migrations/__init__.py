"""Upgrade stored data to the current format: one module for each kind of stored data.

Migrations map plain JSON values to plain JSON values, and import none of the classes that they
feed, so that a later change to a class cannot alter what an old file means.
"""

from classifier_core.errors import PatchlensError

#: The version of everything stored. Raise it, and migrate here, when a released format changes.
FORMAT_VERSION = 2


class FormatError(PatchlensError):
    """Stored data does not match its declared fields or version."""


def check_format_version(version: object, subject: str) -> int:
    """Return ``version`` if this release can read it. ``subject`` names the data in the error."""
    if type(version) is not int or version < 1:
        raise FormatError(f"{subject} has the invalid format version {version!r}.")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{subject} has format version {version}, and this release of Patchlens reads "
            f"versions 1 to {FORMAT_VERSION}. Upgrade to open it."
        )
    return version
