"""The periodic deletion of abandoned uploads."""

from django.utils import timezone

from webapp.uploads.models import RESUME_TIMEOUT, Upload


def delete_abandoned_uploads() -> None:
    """Delete the uploads that are idle for ``RESUME_TIMEOUT`` and that no row refers to."""
    stale = Upload.objects.filter(touched_at__lt=timezone.now() - RESUME_TIMEOUT)
    for relation in Upload._meta.related_objects:
        stale = stale.filter(**{f"{relation.name}__isnull": True})
    stale.delete()
