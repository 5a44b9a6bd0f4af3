"""Keep contributions consistent with an erasure."""

from typing import Any

from django.db.models.signals import post_save
from django.dispatch import receiver

from webapp.contributions.services.synchronization import delete_contributions
from webapp.datasets.revisions import Revision
from webapp.erasure.models import Erasure


@receiver(post_save, sender=Erasure)
def delete_erased_contributions(instance: Erasure, raw: bool, **kwargs: Any) -> None:
    """Delete the rows whose images were erased, since their group keys denote the patient."""
    if raw or instance.state != Erasure.State.PURGED:
        return
    dataset = instance.dataset
    if names := {row.source_name for row in dataset.contributions.all() if row.image_count}:
        stored_names = {image.name for image in dataset.read_revision(Revision.read_scan).images}
        delete_contributions(dataset, names - stored_names)
