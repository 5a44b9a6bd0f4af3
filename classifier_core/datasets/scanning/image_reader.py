"""Decode the files of an upload, and write their pixels to the store."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.datasets.paths import IMAGE_EXTENSION
from classifier_core.datasets.pixels.margin_erasure import erase_margins
from classifier_core.datasets.pixels.store import PackWriter
from classifier_core.datasets.scan import Frame, ImageFile, Scan, hash_identifier
from classifier_core.datasets.scanning import masks
from classifier_core.datasets.scanning.array_samples import Record
from classifier_core.datasets.scanning.descriptors import DescriptorBuffer
from classifier_core.datasets.sources.traversal import Entry
from classifier_core.errors import DatasetError, UnreadableImageError
from classifier_core.images.decoders.array_files import ARRAY_FILE_TYPES, load_variables
from classifier_core.images.decoders.array_layout import decode_array, find_image_sets
from classifier_core.images.decoders.ome import ChannelFile
from classifier_core.images.decoding import (
    decode_image,
    detect_file_type,
    read_exif_orientation,
    report_damage,
)
from classifier_core.images.picture import DecodedFile, Picture


@dataclass
class FileContent:
    """What one file holds. Only an array file has several images, or records."""

    images: list[ImageFile]
    notes: list[str] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    #: For one channel of an OME image, ``ChannelFile.planes_key`` and the channel's index.
    ome_channel: tuple[str, int] | None = None


class ImageReader:
    """Stores images within the limit on decoded pixels. Its methods may run in threads."""

    def __init__(self, previous: Scan, writer: PackWriter, key: bytes) -> None:
        self.previous, self.writer, self.key = previous, writer, key
        self.descriptors = DescriptorBuffer()
        #: The paths of the images that have a mask's keyword and a mask's pixels.
        self.mask_candidates: set[str] = set()
        #: The sizes of the tables whose rows may describe a stack, in its order.
        self.row_counts: set[int] = set()
        self.bytes_read = 0
        self.pixels_read = 0

    def read_entry(self, entry: Entry) -> FileContent | str | None:
        """Return the content, a rejection reason, or None for a file that is no image."""
        if entry.ignored or entry.rejected:
            return entry.rejected
        file_type = detect_file_type(entry.data)
        if not (file_type or IMAGE_EXTENSION.search(entry.name)):
            return None
        try:
            if file_type in ARRAY_FILE_TYPES:
                with report_damage(file_type):
                    variables = load_variables(entry.data)
                return self._read_variables(
                    variables, file_type, dict.fromkeys(variables, entry.name)
                )
            decoded = decode_image(entry.data)
        except UnreadableImageError as error:
            return str(error)
        content = FileContent([self._store_file(entry.name, decoded)], decoded.notes)
        content.images[0].orientation = read_exif_orientation(entry.data)
        if isinstance(decoded, ChannelFile):
            content.ome_channel = decoded.planes_key, decoded.channel_index
        return content

    def read_sibling_arrays(self, files: Sequence[tuple[str, Path]]) -> FileContent | str:
        """Read .npy ``files``, each a name and a path, as the variables of one file."""
        variables, names = {}, {}
        try:
            limits.check_array_size(sum(path.stat().st_size for _, path in files))
            for name, path in files:
                variable = posixpath.splitext(posixpath.basename(name))[0]
                with report_damage("NumPy"):
                    variables[variable] = load_variables(path.read_bytes())[""]
                names[variable] = name
            return self._read_variables(variables, "NumPy", names)
        except UnreadableImageError as error:
            return str(error)

    def store_image(self, image: Picture, number: int) -> Frame:
        self.pixels_read += image.width * image.height
        if self.pixels_read > limits.PIXEL_ALLOWANCE + limits.MAX_PIXELS_PER_BYTE * self.bytes_read:
            raise DatasetError(
                f"The images expand to more than the limit of {limits.MAX_PIXELS_PER_BYTE} pixels "
                "for each byte, as only huge blank pictures do. Leave those out."
            )
        digest = image.digest
        if digest not in self.writer and digest not in self.previous.row_by_digest:
            self.writer.add_image(image)
            self.descriptors.add_image(image)
        return Frame(digest, image.width, image.height, image.depth, number)

    def _read_variables(
        self, variables: Mapping[str, Array], file_type: str, file_names: Mapping[str, str]
    ) -> FileContent:
        """Store each sample as a file of its own, such as ``cells.npz#train-17``."""
        image_sets = find_image_sets(variables, self.row_counts)
        limits.check_totals(sum(len(image_set.samples) for image_set in image_sets), 0)
        content = FileContent([])
        for image_set in image_sets:
            columns = image_set.columns
            for index, sample in enumerate(image_set.samples):
                name = file_names[image_set.variable]
                if image_set.is_collection or len(image_sets) > 1:
                    split = f"{columns['split'][index]}-" if "split" in columns else ""
                    name += f"#{split}{index + 1}"
                decoded = decode_array(sample, file_type, limits.MAX_FRAMES)
                content.images.append(self._store_file(name, decoded))
                if columns:
                    values = {heading: column[index] for heading, column in columns.items()}
                    content.records.append({"file": name} | values | {"file": name})
        return content

    def _store_file(self, name: str, decoded: DecodedFile) -> ImageFile:
        images = [erase_margins(frame, self.writer.erased_margins) for frame in decoded.frames]
        frames = list(map(self.store_image, images, decoded.frame_numbers))
        if masks.has_mask_keyword(name) and masks.is_piecewise_constant(decoded.frames[0]):
            self.mask_candidates.add(name)
        uid_hashes = [hash_identifier(uid, self.key) for uid in decoded.uids]
        patient = decoded.patient_id and hash_identifier(decoded.patient_id, self.key)
        upload_index = self.previous.upload_count
        return ImageFile(
            name, name, upload_index, decoded.file_type, patient, frames, uid_hashes=uid_hashes
        )
