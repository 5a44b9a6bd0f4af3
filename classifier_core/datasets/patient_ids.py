"""Count patients, and decide whether a score may be described as one on new patients."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from classifier_core.identifiers import is_placeholder

#: Starts the name of a group that is one DICOM study. A patient may have several.
STUDY_PREFIX = "DICOM study "


class GroupedImage(Protocol):
    """An ``Item`` or a ``WholeField``."""

    @property
    def file(self) -> str: ...
    @property
    def group(self) -> str | None: ...


def get_patient_id(image: GroupedImage) -> str | None:
    """Return ``image.group``, unless it is a placeholder, a study or the name of the file."""
    group, source = image.group, getattr(image, "source", image.file)
    if not group or group in (image.file, source, source.rpartition("/")[2]):
        return None
    return None if group.startswith(STUDY_PREFIX) or is_placeholder(group) else group


def count_patients(images: Iterable[GroupedImage]) -> int:
    """Return the number of distinct patients or specimens. Fields and studies do not count."""
    return len(set(map(get_patient_id, images)) - {None})


def count_patient_ids(items: Iterable[GroupedImage]) -> int:
    """Return the number of images that have a patient or specimen id."""
    return sum(get_patient_id(item) is not None for item in items)


def has_patient_ids(items: Sequence[GroupedImage]) -> bool:
    """Return whether every image has an id. An image without one may belong to any patient."""
    return 0 < len(items) == count_patient_ids(items)
