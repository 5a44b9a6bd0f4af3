"""Links between the DICOM files of one study or series, which must share a fold."""

from collections.abc import Sequence

from classifier_core.datasets.scan import ImageFile
from classifier_core.evaluation.groups import label_connected_groups


def list_study_uids(images: Sequence[ImageFile], groups: Sequence[str | None]) -> list[set[str]]:
    """Return the hashed study and series UIDs of each image, without constants.

    A UID that all DICOM files have, although they belong to several known patients, was written
    by a converter and identifies no study.
    """
    uids = [set(image.uid_hashes) for image in images]
    indices = [index for index, values in enumerate(uids) if values]
    if len({groups[index] or images[index].patient for index in indices} - {None}) < 2:
        return uids
    constants = set.intersection(*(uids[index] for index in indices))
    return [values - constants for values in uids]


def number_studies(images: Sequence[ImageFile], groups: Sequence[str | None]) -> list[int | None]:
    """Return a number for each image, equal within a study or series; None without a UID.

    The numbers follow the pixel digests, so they do not depend on the hash key.
    """
    uids = list_study_uids(images, groups)
    indices = [index for index, values in enumerate(uids) if values]
    if not indices:
        return [None] * len(images)
    indices.sort(key=lambda index: images[index].frames[0].digest)
    numbers = dict(
        zip(indices, label_connected_groups(uids[index] for index in indices).tolist(), strict=True)
    )
    return [numbers.get(index) for index in range(len(images))]
