"""Images that were contributed to a dataset without a file.

Their names are random, so they take no part in inferring a label source, a group source or a
split. Their labels are edits: ``Choices.labels_by_image_id``. Their group is a code for their
case's reference, unless that reference is the id of an uploaded patient.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from classifier_core.datasets.dataset import Item
from classifier_core.datasets.scan import ImageFile, Scan, hash_patient_id

#: Starts the ``ImageFile.name`` of a contributed image.
NAME_PREFIX = "contributed/case-"


def is_contributed(item: Item) -> bool:
    return item.source.startswith(NAME_PREFIX)


def select_uploaded_images(scan: Scan) -> Scan:
    """Return a view of ``scan`` without the contributed images, unless it has no others."""
    uploaded = [image for image in scan.images if not image.is_contributed]
    return replace(scan, images=uploaded) if 0 < len(uploaded) < len(scan.images) else scan


def match_references(
    contributed: Sequence[ImageFile],
    images: Sequence[ImageFile],
    groups: Sequence[str | None],
    key: bytes,
) -> dict[str | None, str]:
    """Map the code of each reference that is an uploaded patient's id to that patient's group.

    ``groups`` has the group of each of ``images``. Its name and the DICOM id both count as ids.
    """
    if not any(image.reference_hashes for image in contributed):
        return {}
    patients = {
        (group, image.patient or "")
        for image, group in zip(images, groups, strict=True)
        if group and not image.is_contributed
    }
    groups_by_hash = {
        id_hash: group
        for group, dicom_hash in sorted(patients)
        for id_hash in (dicom_hash, *hash_patient_id(group, key))
    }
    return {
        image.patient: groups_by_hash[id_hash]
        for image in contributed
        for id_hash in image.reference_hashes or ()
        if id_hash in groups_by_hash
    }


def iterate_contributed_items(
    images: Iterable[ImageFile],
    matched_groups: Mapping[str | None, str],
    copy_sets: Mapping[str, str],
) -> Iterator[Item]:
    """Yield an unlabelled item for each frame of the contributed ``images``."""
    for image in images:
        for frame in image.frames:
            yield Item(
                file=image.format_frame_name(frame),
                digest=frame.digest,
                source=image.name,
                width=frame.width,
                height=frame.height,
                group=matched_groups.get(image.patient, image.patient),
                copy_set=copy_sets.get(frame.digest),
                depth=frame.depth,
                id=frame.id,
            )
