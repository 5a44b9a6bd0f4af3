"""Rewrites a store's packs, and a scan's sketches, without the erased pixels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.duplicates.spectra import (
    Thumbnail,
    compute_fingerprints,
    compute_sketches,
)
from classifier_core.datasets.pixels.margin_erasure import erase_outside
from classifier_core.datasets.pixels.packs import PackRecord, iterate_records, read_image
from classifier_core.datasets.pixels.store import PackWriter, PixelStore
from classifier_core.datasets.scan import Scan
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Box
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress

_BATCH_SIZE = 32


def list_scan_items(scan: Scan, source_files: Collection[str] | None = None) -> list[Item]:
    """Return an unlabelled item for each frame and crop of `source_files`; by default, of all."""
    return [
        Item(image.name, f.digest, image.name, f.width, f.height, box=f.box, id=f.id)
        for image in scan.images
        if source_files is None or image.name in source_files
        for f in (*image.frames, *(image.crops or []))
    ]


def list_snapshot_items(snapshot: Dataset) -> list[Item]:
    """Return the items of `snapshot`, with those left out and one for each whole field."""
    fields = [Item(f.file, f.digest, f.file, f.width, f.height) for f in snapshot.fields]
    return [*snapshot.items, *snapshot.excluded_items, *fields]


def compute_retained_boxes(items: Sequence[Item], margins: Margins) -> dict[str, Box]:
    """Return by digest the region of each image that remains once `margins` are erased.

    A crop loses what lies in the margins of its field, which must be among `items`.
    """
    field_sizes = {i.source: (i.width, i.height) for i in reversed(items) if i.box is None}
    boxes: dict[str, Box] = {}
    for item in items:
        size = field_sizes[item.source] if item.box else (item.width, item.height)
        x0, y0, x1, y1 = margins.compute_inner_box(*size)
        x, y = item.box[:2] if item.box else (0, 0)
        left, top, right, bottom = boxes.get(item.digest, (0, 0, item.width, item.height))
        boxes[item.digest] = (
            max(left, x0 - x),
            max(top, y0 - y),
            min(right, x1 - x),
            min(bottom, y1 - y),
        )
    return boxes


def recompute_sketches(
    scan: Scan, store: PixelStore, margins: Margins, progress: Progress = ignore_progress
) -> Scan:
    """Return `scan` with the sketches and fingerprints of its images after erasing `margins`."""
    boxes = compute_retained_boxes(list_scan_items(scan), margins)

    def describe_batch(rows: slice) -> tuple[Array, Array]:
        images = (erase_outside(store.load_image(d), boxes[d]) for d in scan.digests[rows])
        thumbnails = list(map(Thumbnail.from_image, images))
        return compute_sketches(thumbnails), compute_fingerprints(thumbnails)

    batches = map_in_threads(describe_batch, split_range(len(scan.digests), _BATCH_SIZE), progress)
    new_sketches, new_fingerprints = map(np.concatenate, zip(*batches, strict=True))
    return replace(scan, sketches=new_sketches, fingerprints=new_fingerprints)


def rewrite_packs(
    store: PixelStore,
    output_directory: Path,
    retained_boxes: Mapping[str, Box],
    *,
    erase_pixels: bool,
    progress: Progress = ignore_progress,
) -> None:
    """Write a replacement, under the same name, for each pack of `store` that must change.

    Parameters
    ----------
    retained_boxes : mapping
        The digests to keep, each with the region of its image to keep. Other images are dropped.
    erase_pixels : bool
        False if the regions are already erased, so that only packs that lose an image change.
    """
    paths = store.list_packs()
    for index, path in enumerate(paths):
        records = list(iterate_records(path))
        retained = [record for record in records if record.digest in retained_boxes]
        if erase_pixels or len(retained) < len(records):
            pack_progress = scale_progress(progress, index / len(paths), (index + 1) / len(paths))
            with PackWriter(store, output_directory / path.name) as pack:
                _copy_images(path, retained, retained_boxes, pack, pack_progress)
                pack.commit(retained_boxes)


def _copy_images(
    path: Path,
    records: list[PackRecord],
    retained_boxes: Mapping[str, Box],
    pack: PackWriter,
    progress: Progress,
) -> None:
    def copy_batch(rows: slice) -> None:
        for record in records[rows]:
            image = read_image(path, record)
            pack.add_image(erase_outside(image, retained_boxes[record.digest]))

    map_in_threads(copy_batch, split_range(len(records), _BATCH_SIZE), progress)
