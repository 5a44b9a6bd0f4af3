"""Record which images each person is about to label, so that others are given different ones.

A reservation is only a hint: ``labels.set_labels`` is what prevents overwriting.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from classifier_core.atomic_write import write_atomically
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.labelling.services.features import get_labelling_directory

RESERVATION_SECONDS = 600


def reserve_images(user: User, dataset: Dataset, image_ids: Iterable[str]) -> None:
    """Replace the user's reservation."""
    with suppress(OSError):
        write_atomically(_get_path(user, dataset), " ".join(image_ids).encode())


def read_other_reservations(user: User, dataset: Dataset) -> set[str]:
    own_path, image_ids = _get_path(user, dataset), set()
    for path in set(own_path.parent.glob("reserved-*.txt")) - {own_path}:
        with suppress(OSError, ValueError):
            if time.time() - path.stat().st_mtime < RESERVATION_SECONDS:
                image_ids.update(path.read_text().split())
    return image_ids


def _get_path(user: User, dataset: Dataset) -> Path:
    return get_labelling_directory(dataset) / f"reserved-{user.pk}.txt"
