"""An upload is one file, with a row that counts the bytes received."""

import uuid
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models.signals import post_delete
from django.dispatch import receiver

from webapp import storage

#: How long an interrupted upload can be resumed.
RESUME_TIMEOUT = timedelta(hours=6)


class Upload(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="uploads")
    #: The display name. It is never used as a path.
    name = models.CharField(max_length=255)
    size = models.BigIntegerField()
    received = models.BigIntegerField(default=0)
    #: The browser's hash of the files' names, sizes and dates. It identifies a resumed upload.
    fingerprint = models.CharField(max_length=64, blank=True)
    #: True once an import or a batch has taken it.
    claimed = models.BooleanField(default=False)
    touched_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name

    @property
    def expires_at(self) -> datetime:
        return self.touched_at + RESUME_TIMEOUT

    @property
    def path(self) -> Path:
        return Path(settings.DATA_DIR) / "uploads" / self.id.hex


@receiver(post_delete, sender=Upload)
def delete_upload_file(instance: Upload, **kwargs: Any) -> None:
    """Delete the file. As a signal handler, this also covers cascading deletions."""
    storage.delete_on_commit(instance.path)
