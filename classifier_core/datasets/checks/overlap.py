"""Detects the images and patients that an external dataset shares with a model's own data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from classifier_core.datasets.dataset import Dataset, Item, WholeField
from classifier_core.datasets.duplicates.fingerprints import fingerprint_images
from classifier_core.datasets.duplicates.near_duplicates import find_near_duplicates
from classifier_core.datasets.labels.studies import list_study_uids
from classifier_core.datasets.patient_ids import get_patient_id
from classifier_core.datasets.scan import Scan, hash_patient_id
from classifier_core.images.picture import Picture
from classifier_core.progress import Progress, ignore_progress, scale_progress

#: Whether all, some or none of the images of both datasets had a patient id to compare.
PatientCheck = Literal["complete", "partial", "none"]


@dataclass(frozen=True)
class Overlap:
    """Images of the external dataset, by ``Item.file``. The default compares nothing."""

    #: Exact or near duplicates, and crops of duplicate fields.
    duplicate_files: set[str] = field(default_factory=set)
    #: Images of a DICOM study or series that both datasets contain.
    same_study_files: set[str] = field(default_factory=set)
    #: Images whose patient id both datasets contain, which may be a coincidence.
    equal_id_files: set[str] = field(default_factory=set)
    patient_check: PatientCheck = "none"


def find_overlap(
    reference: Dataset,
    reference_scan: Scan,
    external: Dataset,
    external_scan: Scan,
    key: bytes,
    progress: Progress = ignore_progress,
) -> Overlap:
    """Compare ``external`` with ``reference``, the images that a model was developed on.

    ``key`` is the key of the DICOM hashes in both scans.
    """
    reference_ids = _hash_patient_ids(reference, reference_scan, key)
    external_ids = _hash_patient_ids(external, external_scan, key)
    known_ids = set[str]().union(*reference_ids)
    known_uids = set[str]().union(*_list_item_uids(reference, reference_scan))
    external_uids = _list_item_uids(external, external_scan)

    patient_check: PatientCheck = "none"
    if known_ids and any(external_ids):
        patient_check = "complete" if all(reference_ids) and all(external_ids) else "partial"
    return Overlap(
        _find_duplicates(reference, external, progress),
        _select_intersecting(external.items, external_uids, known_uids),
        _select_intersecting(external.items, external_ids, known_ids),
        patient_check,
    )


def _select_intersecting(items: Sequence[Item], keys: list[set[str]], known: set[str]) -> set[str]:
    return {item.file for item, values in zip(items, keys, strict=True) if values & known}


def _hash_patient_ids(dataset: Dataset, scan: Scan, key: bytes) -> list[set[str]]:
    """Return each item's ids as keyed hashes, so that a table id can match a DICOM id."""
    stored_hashes = {
        image.name: {image.patient, *(image.reference_hashes or ())}
        for image in scan.images
        if image.patient
    }
    # With these sources, ``Item.group`` is a sequence number or the name of a field.
    groups_are_ids = dataset.import_report.group_from not in ("dicom", "none")
    hashes = []
    for item in dataset.items:
        values = stored_hashes.get(item.source, set())
        if groups_are_ids and (group := get_patient_id(item)):
            values = values | hash_patient_id(group, key)
        hashes.append(values)
    return hashes


def _list_item_uids(dataset: Dataset, scan: Scan) -> list[set[str]]:
    groups = {item.source: item.group for item in dataset.items if item.group != item.source}
    uids = list_study_uids(scan.images, [groups.get(image.name) for image in scan.images])
    by_source = {image.name: values for image, values in zip(scan.images, uids, strict=True)}
    return [by_source.get(item.source, set()) for item in dataset.items]


def _find_duplicates(reference: Dataset, external: Dataset, progress: Progress) -> set[str]:
    """Run the import's duplicate detection on the union of both datasets."""
    reference_digests, external_digests = _list_digests(reference), _list_digests(external)
    # The pixels of an image can have been erased since the model was trained.
    stored_digests = {digest for digest in reference_digests if digest in reference.store}
    digests = sorted(stored_digests | external_digests)

    def load_image(digest: str) -> Picture:
        return (external if digest in external_digests else reference).store.load_reduced(digest)

    fingerprints = fingerprint_images(load_image, digests, scale_progress(progress, 0, 0.4))
    set_keys = find_near_duplicates(
        digests, fingerprints, load_image, scale_progress(progress, 0.4, 1)
    )
    known_keys = {set_keys.get(digest, digest) for digest in reference_digests}
    duplicates = {d for d in external_digests if set_keys.get(d, d) in known_keys}
    field_files = {each.file for each in external.fields if each.digest in duplicates}
    return {
        item.file
        for item in external.items
        if item.digest in duplicates or item.source in field_files
    }


def _list_digests(dataset: Dataset) -> set[str]:
    images: list[Item | WholeField] = [*dataset.items, *dataset.fields]
    return {image.digest for image in images}
