"""Check a backup without restoring it."""

from pathlib import Path

from django.conf import settings
from django.db.migrations.loader import MigrationLoader

from classifier_core.errors import PatchlensError
from webapp.backups.archive_format import NEWER_RELEASE_MESSAGE, Manifest, verify_members


def verify_backup(path: Path, key_path: Path | None = None) -> Manifest:
    """Raise unless every member of ``path`` is intact, and this release knows its schema."""
    manifest = verify_members(path, key_path, settings.DATA_DIR)
    if not manifest.migrations.items() <= MigrationLoader(None).graph.nodes.keys():
        raise PatchlensError(NEWER_RELEASE_MESSAGE)
    return manifest
