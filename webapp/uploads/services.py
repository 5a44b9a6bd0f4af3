"""Begin, receive, cancel and claim uploads."""

import shutil
import tarfile
from collections.abc import Sequence
from typing import IO

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.db.models import QuerySet
from django.http import Http404
from django.utils import timezone

from classifier_core.atomic_write import sync_files
from classifier_core.errors import PatchlensError
from classifier_core.sizes import format_distinct_gigabytes
from webapp import storage
from webapp.accounts.models import User
from webapp.jobs import disk, quotas
from webapp.uploads.models import Upload

CHUNK_BYTES = 8 * 2**20
MAX_UNFINISHED_PER_USER = 5


class UploadError(PatchlensError):
    """An upload is refused."""


def list_interrupted_uploads(owner: User) -> QuerySet[Upload]:
    """Return the uploads that a browser can resume, most recent first."""
    unclaimed = Upload.objects.filter(owner=owner, claimed=False)
    return unclaimed.exclude(fingerprint="").order_by("-touched_at")


def begin_upload(owner: User, name: str, size: int, fingerprint: str = "") -> Upload:
    """Create an upload, or return the interrupted one with this ``fingerprint`` and ``size``."""
    if size == 0:
        raise UploadError(f"{name} is empty. Check that it was saved or copied completely.")
    if size > settings.MAX_UPLOAD_BYTES:
        actual, limit = format_distinct_gigabytes(size, settings.MAX_UPLOAD_BYTES)
        raise UploadError(
            f"{name} is {actual}, and the limit is {limit}. Send it in several parts."
        )
    unfinished = list_interrupted_uploads(owner)
    interrupted = unfinished.filter(fingerprint=fingerprint, size=size).first()
    if interrupted and interrupted.path.exists():
        return interrupted
    for oldest in unfinished[MAX_UNFINISHED_PER_USER - 1 :]:
        oldest.delete()

    quotas.require_storage(owner, size)
    if disk.is_full(size):
        raise disk.DiskFullError(
            "The server has no room for this upload. Ask an admin to free some disk space."
        )
    upload = Upload(owner=owner, name=name[:255], size=size, fingerprint=fingerprint)
    upload.path.parent.mkdir(parents=True, exist_ok=True)
    upload.save()
    upload.path.touch()
    storage.sync_directory(upload.path.parent)
    return upload


def receive_chunk(upload: Upload, offset: int, length: int, stream: IO[bytes]) -> None:
    """Write ``length`` bytes from ``stream`` at ``offset``, and advance ``upload.received``.

    A chunk whose ``offset`` differs from ``upload.received`` is ignored.
    """
    if offset != upload.received:
        return
    if length > min(CHUNK_BYTES, upload.size - offset):
        raise UploadError("More bytes arrived than were announced. Drop the files again.")
    disk.require_free_space(length)
    try:
        with upload.path.open("r+b") as file:
            file.seek(offset)
            shutil.copyfileobj(stream, file)
            end = file.tell()
        # The bytes must be durable before the database counts them.
        sync_files(upload.path)
    except OSError as error:
        if disk.is_disk_full_error(error):
            raise disk.DiskFullError from error
        raise UploadError(f"The server could not store the upload: {error.strerror}.") from error
    # A retry may race with the first attempt. Both write the same bytes; one update matches.
    Upload.objects.filter(pk=upload.pk, received=offset).update(
        received=end, touched_at=timezone.now()
    )
    upload.received = end


def cancel_upload(upload: Upload) -> None:
    upload.delete()


def claim_upload(owner: User, upload_id: str | None) -> Upload:
    """Claim a complete, unclaimed upload of ``owner``. Raise Http404 for any other id."""
    try:
        upload = Upload.objects.get(pk=upload_id or "", owner=owner)
    except (Upload.DoesNotExist, ValidationError) as error:
        raise Http404 from error
    complete = Upload.objects.filter(pk=upload.pk, claimed=False, received=upload.size)
    if not complete.update(claimed=True):
        raise Http404
    return upload


def store_files(owner: User, files: Sequence[UploadedFile]) -> Upload:
    """Store ``files`` as a claimed upload: one tar archive, as the drop zone sends."""
    upload = begin_upload(owner, files[0].name or "Upload", sum(file.size or 0 for file in files))
    with tarfile.open(upload.path, "w") as archive:
        for file in files:
            member = tarfile.TarInfo(file.name or "upload")
            member.size = file.size or 0
            archive.addfile(member, file)
    sync_files(upload.path)
    upload.received, upload.claimed = upload.size, True
    upload.save()
    return upload
