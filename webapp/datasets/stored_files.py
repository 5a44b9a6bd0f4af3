"""The files that datasets record. Any other file in their directories is an orphan."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

from classifier_core import datasets as core
from classifier_core.datasets.pixels.packs import read_index
from classifier_core.errors import DatasetError
from webapp import storage
from webapp.datasets.models import Dataset


@storage.register_inventory(
    "datasets/*", "cache/datasets/*", "datasets/*/revisions/*", "datasets/*/edit/*"
)
def list_dataset_files() -> Iterator[storage.StoredFile]:
    for dataset in Dataset.objects.select_related("job"):
        yield storage.StoredFile(dataset.directory, required=False)
        yield storage.StoredFile(dataset.cache_directory, required=False)
        if dataset.revision_key:
            yield from _list_revision_files(dataset)
        yield storage.StoredFile(
            dataset.store.directory,
            required=bool(dataset.revision_key),
            verify=partial(_verify_images_are_stored, dataset.revision_key),
            find_orphans=partial(_find_orphans_in_copy, dataset.revision_key),
        )
        if dataset.job and dataset.job.kind == "edit" and dataset.job.active:
            yield storage.StoredFile(dataset.edit_path, required=False)
            yield storage.StoredFile(dataset.edit_history_path, required=False)


def _list_revision_files(dataset: Dataset) -> Iterator[storage.StoredFile]:
    revision = dataset.revision
    yield storage.StoredFile(revision.directory)
    yield storage.StoredFile(revision.catalogue.path)
    for name in ("scan", "dataset.json", "choices.json", "overview.json", "summary.json"):
        yield storage.StoredFile(revision.directory / name)


def _verify_images_are_stored(revision_key: str, pixels_directory: Path) -> None:
    """Raise DatasetError if a pack that holds one of the revision's images is missing."""
    store = core.PixelStore(pixels_directory)
    contents_path = pixels_directory.parent / "revisions" / revision_key / "dataset.json"
    if not contents_path.exists():
        return  # reported under its own name
    if any(item.digest not in store for item in core.Dataset.load(contents_path, store).items):
        raise DatasetError(f"A pack is missing from {pixels_directory}.")


def find_orphaned_packs(dataset: Dataset) -> list[Path]:
    """Return the packs none of whose images is in the dataset's scan or in one of its runs."""
    packs = dataset.store.list_packs()
    # Refreshed after the listing, so that each listed pack is committed or has an active job.
    dataset.refresh_from_db()
    if dataset.job and dataset.job.active:
        return []
    return _filter_unreferenced(packs, dataset.store.directory, dataset.revision_key)


def _find_orphans_in_copy(revision_key: str, pixels_directory: Path) -> list[Path]:
    """Return the orphaned packs in a backup's copy, which no active job writes to."""
    packs = core.PixelStore(pixels_directory).list_packs()
    return _filter_unreferenced(packs, pixels_directory, revision_key)


def _filter_unreferenced(
    packs: list[Path], pixels_directory: Path, revision_key: str
) -> list[Path]:
    if not revision_key:
        return packs
    if len(packs) == 1:
        return []
    dataset_directory, store = pixels_directory.parent, core.PixelStore(pixels_directory)
    try:
        scan = core.Scan.load(dataset_directory / "revisions" / revision_key / "scan")
        digests = set(scan.digests)
        candidates = [pack for pack in packs if _is_unreferenced(pack, digests)]
        if candidates:
            # The snapshot of a run or an experiment keeps crops that a box file has replaced.
            for path in dataset_directory.glob("*/*/dataset.json"):
                snapshot = core.Dataset.load(path, store)
                digests.update(item.digest for item in snapshot.items + snapshot.excluded_items)
        return [pack for pack in candidates if _is_unreferenced(pack, digests)]
    except (DatasetError, OSError, ValueError, BadZipFile):
        # The references of a corrupt dataset are unknown, so it keeps all its packs.
        return []


def _is_unreferenced(pack: Path, digests: set[str]) -> bool:
    """False for the empty pack of an upload without images."""
    stored = {digest.decode() for digest in read_index(pack)["digest"]}
    return bool(stored) and stored.isdisjoint(digests)
