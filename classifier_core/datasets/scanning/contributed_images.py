"""Add decoded images to a scan, with no file name, table or header."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from classifier_core.datasets.duplicates.near_duplicates import find_near_duplicates
from classifier_core.datasets.pixels.margin_erasure import erase_margins
from classifier_core.datasets.pixels.store import PackWriter, PixelStore
from classifier_core.datasets.scan import ImageFile, Scan
from classifier_core.datasets.scanning.image_reader import ImageReader
from classifier_core.image_ids import derive_image_id
from classifier_core.images.picture import Picture
from classifier_core.progress import Progress, ignore_progress


class ContributedSource(NamedTuple):
    """One image, or crops of one field. The images of one ``name`` share a fold."""

    name: str
    group: str | None
    #: See ``ImageFile``. If there are any, they replace those of the stored source.
    reference_hashes: list[str]
    #: By a key of the caller's choice.
    images: dict[str, Picture]


def add_contributed_images(
    previous: Scan,
    store: PixelStore,
    pack: Path,
    sources: Iterable[ContributedSource],
    progress: Progress = ignore_progress,
) -> tuple[Scan, dict[tuple[str, str], str]]:
    """Write the images of ``sources`` to ``pack``, except those whose pixels are in the scan.

    Returns the extended scan, and the ``Item.id`` of each added image by source name and key.
    """
    files = {image.name: image for image in previous.images}
    digests, image_ids = set(previous.digests), {}
    upload_count = max(1, previous.upload_count)
    with PackWriter(store, pack) as writer:
        reader = ImageReader(previous, writer, key=b"")
        for name, group, reference_hashes, images in sources:
            file = files.get(name) or ImageFile(
                name, name, upload_count - 1, "contributed", group, [], is_contributed=True
            )
            if reference_hashes:
                file = replace(file, reference_hashes=reference_hashes)
            if name in files:
                files[name] = file
            for key, original in images.items():
                if (image := erase_margins(original, writer.erased_margins)).digest in digests:
                    continue
                digests.add(image.digest)
                reader.bytes_read += image.pixels.nbytes
                frame = reader.store_image(image, len(file.frames) + 1)
                frame.id = image_ids[name, key] = derive_image_id(frame.digest, name)
                file = files[name] = replace(file, frames=[*file.frames, frame])
        scan = replace(previous, images=list(files.values()))
        if image_ids:
            ordered = sorted(digests)
            sketches, fingerprints = reader.descriptors.collect_descriptors(ordered, previous)
            thumbnails = reader.descriptors.thumbnail_cache
            scan = replace(
                scan,
                upload_count=upload_count,
                digests=ordered,
                sketches=sketches,
                fingerprints=fingerprints,
                near_duplicates=find_near_duplicates(
                    ordered, fingerprints, writer.load_reduced, progress, thumbnails
                ),
            )
        writer.commit(digests)
    return scan, image_ids
