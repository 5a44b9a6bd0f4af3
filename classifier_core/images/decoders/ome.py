"""OME-TIFF images whose planes lie in several files. Each file is decoded by itself."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from classifier_core import limits
from classifier_core.images.picture import DecodedFile


@dataclass(frozen=True)
class ChannelFile(DecodedFile):
    """A file that holds one channel of an OME image."""

    channel_index: int = 0
    #: Equal for the files that hold the other channels of the same planes.
    planes_key: str = ""


class OwnPlanes(NamedTuple):
    """The part of a multi-file image that one file holds."""

    #: Equal for all files of the image.
    image_uid: str
    #: For each (image, time, slice), the page index by channel.
    pages: dict[tuple[int, int, int], dict[int, int]]


def find_own_planes(xml: str, page_count: int) -> OwnPlanes | None:
    """Return the planes of the file that holds ``xml``; None unless it names other files."""
    from defusedxml.ElementTree import fromstring

    if "UUID" not in xml:
        return None
    root = fromstring(xml)
    own_uuid = root.get("UUID")
    if own_uuid is None or not {node.text for node in root.iterfind(".//{*}UUID")} - {own_uuid}:
        return None
    pages: dict[tuple[int, int, int], dict[int, int]] = {}
    uuids = set()
    for image_index, pixels in enumerate(root.iterfind("{*}Image/{*}Pixels")):
        blocks = pixels.findall("{*}TiffData")
        block_uuids = [block.findtext("{*}UUID", own_uuid) for block in blocks]
        for block, uuid in zip(blocks, block_uuids, strict=True):
            if uuid == own_uuid:
                for page_index, plane in _map_pages(pixels, block, page_count).items():
                    key = image_index, plane["T"], plane["Z"]
                    pages.setdefault(key, {})[plane["C"]] = page_index
        if own_uuid in block_uuids:
            uuids.update(block_uuids)
    image_uid = hashlib.sha256(" ".join(sorted(uuids)).encode()).hexdigest()
    return OwnPlanes(image_uid, dict(sorted(pages.items()))) if pages else None


def _map_pages(pixels: Any, block: Any, page_count: int) -> dict[int, dict[str, int]]:
    """Return the coordinates of each page of a TiffData element, with the schema's defaults."""
    axes = pixels.get("DimensionOrder")[:1:-1]
    sizes = {axis: int(pixels.get(f"Size{axis}")) for axis in axes}
    channel = pixels.find("{*}Channel")
    sizes["C"] //= 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    shape = list(sizes.values())
    first_plane = np.ravel_multi_index([int(block.get(f"First{axis}", 0)) for axis in axes], shape)
    first_page = int(block.get("IFD", 0))
    count = int(block.get("PlaneCount", 1 if "IFD" in block.attrib else page_count))
    if first_page + count > min(page_count, limits.MAX_FILES):
        raise ValueError("the metadata names pages that the file lacks")
    return {
        first_page + offset: dict(
            zip(axes, map(int, np.unravel_index(first_plane + offset, shape)), strict=True)
        )
        for offset in range(count)
    }
