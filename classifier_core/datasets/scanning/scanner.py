"""The first stage of an import: read each file once, and write its pixels to the store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from classifier_core import limits
from classifier_core.datasets.audit_issues import (
    MAX_LISTED,
    AuditIssue,
    SkippedFile,
)
from classifier_core.datasets.duplicates.near_duplicates import find_near_duplicates
from classifier_core.datasets.paths import get_stem
from classifier_core.datasets.pixels.store import PackWriter, PixelStore
from classifier_core.datasets.scan import ImageFile, Scan
from classifier_core.datasets.scanning import masks
from classifier_core.datasets.scanning.array_samples import (
    Record,
    SiblingArrays,
    build_tables,
    find_ordered_tables,
    link_collections,
    link_rows,
)
from classifier_core.datasets.scanning.channel_files import (
    find_channel_sets,
    merge_channels,
    review_against_tables,
)
from classifier_core.datasets.scanning.cropping import crop_boxes
from classifier_core.datasets.scanning.derived import find_derived_images
from classifier_core.datasets.scanning.documents import DocumentCollector
from classifier_core.datasets.scanning.image_reader import FileContent, ImageReader
from classifier_core.datasets.sources.traversal import SYSTEM_FILE_REASON, Entry, walk_source
from classifier_core.datasets.tables.conventions import name_directories
from classifier_core.errors import DatasetError
from classifier_core.image_ids import derive_image_id
from classifier_core.images.decoding import FORMAT_NAMES
from classifier_core.parallel import batch_by_size, map_in_threads
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.text import format_count, quote_names

#: Limits of a batch of files, which bound the memory in use.
_BATCH_FILES = 1_024
_BATCH_BYTES = 32 * limits.MEGABYTE
#: Limits of one thread task. Decoding a small crop takes less time than dispatching it.
_CHUNK_FILES = 32
_CHUNK_BYTES = limits.MEGABYTE // 4


def scan_source(
    source: Path | str,
    store: PixelStore,
    *,
    key: bytes,
    previous: Scan | None = None,
    labels: Path | str | None = None,
    pack: Path | None = None,
    progress: Progress = ignore_progress,
) -> Scan:
    """Decode the images of ``source`` into ``store``, crop boxes and detect duplicates.

    Parameters
    ----------
    source : path
        A directory, an archive or one file. It is not needed afterwards.
    store : PixelStore
        Is unchanged if the scan fails or is cancelled.
    key : bytes
        The secret under which DICOM patient ids are hashed.
    previous : Scan, optional
        Earlier uploads to the same store, which the result includes.
    labels : path, optional
        A label table to use in place of any inside ``source``.
    pack : path, optional
        Where to write the new pixels, if the caller will move them into the store itself.

    Raises
    ------
    DatasetError
        If the source or ``labels`` cannot be read, or if there is no image at all.
    """
    with PackWriter(store, pack) as pixels, SiblingArrays() as siblings:
        scanner = _Scanner(previous or Scan(), pixels, key)
        done = 0.0
        if labels is not None:
            scanner.documents.add_explicit_table(Path(labels))
        entries = walk_source(source, scanner.directories.add)
        for batch in batch_by_size(entries, _count_bytes, _BATCH_FILES, _BATCH_BYTES):
            start, done = done, 0.8 * batch[-1].progress_fraction
            scanner.read_batch(batch, siblings, scale_progress(progress, start, done))
        scanner.read_sibling_arrays(siblings)
        scan = scanner.build_scan(scale_progress(progress, 0.8, 1))
        pixels.commit(scan.row_by_digest)
    return scan


class _Scanner:
    """Accumulates the files of one upload."""

    def __init__(self, previous: Scan, writer: PackWriter, key: bytes) -> None:
        self.previous, self.writer = previous, writer
        self.reader = ImageReader(previous, writer, key)
        self.images: list[ImageFile] = []
        self.documents = DocumentCollector(previous.upload_count, dict(previous.class_lists))
        self.ignored: list[SkippedFile] = []
        self.rejected: list[SkippedFile] = []
        self.directories: set[str] = set()
        self.notes: dict[str, list[str]] = defaultdict(list)
        self.guessed_names: list[str] = []
        self.records: list[Record] = []
        #: The samples of each array file that has several.
        self.collections: list[list[ImageFile]] = []
        self.ome_channels: dict[str, tuple[str, int]] = {}

    def read_batch(self, batch: list[Entry], siblings: SiblingArrays, progress: Progress) -> None:
        self.reader.bytes_read += sum(len(entry.data) for entry in batch)
        self.guessed_names += [entry.name for entry in batch if entry.is_name_guessed]
        batch = [entry for entry in batch if not siblings.defer_entry(entry)]
        chunks = batch_by_size(batch, _count_bytes, _CHUNK_FILES, _CHUNK_BYTES)
        outcomes = map_in_threads(
            lambda entries: list(map(self.reader.read_entry, entries)), chunks, progress
        )
        for entry, outcome in zip(batch, chain.from_iterable(outcomes), strict=True):
            if entry.ignored:
                self.ignored.append(SkippedFile(entry.name, entry.ignored))
            elif outcome is None:
                self.documents.add_file(entry.name, entry.data)
            else:
                self._add_outcome([entry.name], outcome)

    def read_sibling_arrays(self, siblings: SiblingArrays) -> None:
        tables = [] if self.images else self.documents.tables + self.documents.single_columns
        tables = find_ordered_tables(tables, siblings.names)
        self.reader.row_counts = {len(table.rows) for table in tables}
        for entry in siblings.iterate_stacks():
            self._add_outcome([entry.name], self.reader.read_entry(entry) or "It is no array.")
        for files in siblings.iterate_groups():
            self._add_outcome([name for name, _ in files], self.reader.read_sibling_arrays(files))
        link_rows(tables, self.collections)
        self.documents.accept_linked_columns()

    def build_scan(self, progress: Progress) -> Scan:
        previous, documents = self.previous, self.documents
        link_collections(self.collections, self.reader.key)
        documents.add_array_tables(build_tables(self.records))
        self.ignored += documents.ignored
        self.rejected += documents.rejected
        images = self._merge_images(scale_progress(progress, 0, 0.1))
        if not images:
            raise self._build_no_images_error()
        documents.tables = name_directories(documents.tables, [image.path for image in images])
        cropping = crop_boxes(
            images,
            documents.list_annotations(),
            documents.damaged_box_files,
            documents.class_lists,
            self.writer.load_image,
            self.reader.store_image,
            scale_progress(progress, 0.1, 0.5),
        )
        images = cropping.images
        digests = sorted({f.digest for i in images for f in (*i.frames, *(i.crops or []))})
        sketches, fingerprints = self.reader.descriptors.collect_descriptors(digests, previous)
        # A table of boxes is accounted for as a table.
        tables = {table.file for table in documents.tables}
        rejected = self.rejected + _exclude_files(cropping.rejected, tables)
        return Scan(
            upload_count=previous.upload_count + 1,
            images=images,
            tables=previous.tables + sorted(documents.tables, key=lambda table: table.file),
            box_files=previous.box_files
            + [file for file in cropping.used_files if file not in tables],
            class_lists=documents.class_lists,
            ignored=previous.ignored
            + _sort_by_file(self.ignored + _exclude_files(cropping.ignored, tables)),
            rejected=previous.rejected + _sort_by_file(rejected),
            audit_issues=previous.audit_issues
            + cropping.audit_issues
            + list(self._build_audit_issues()),
            digests=digests,
            sketches=sketches,
            fingerprints=fingerprints,
            near_duplicates=find_near_duplicates(
                digests,
                fingerprints,
                self.writer.load_reduced,
                scale_progress(progress, 0.5, 1),
                self.reader.descriptors.thumbnail_cache,
            ),
        )

    def _add_outcome(self, names: list[str], outcome: FileContent | str) -> None:
        if isinstance(outcome, str):
            self.rejected += [SkippedFile(name, outcome) for name in names]
            return
        self.images += outcome.images
        self.records += outcome.records
        if len(outcome.images) > 1:
            self.collections.append(outcome.images)
        limits.check_totals(len(self.images), 0)
        if outcome.ome_channel:
            self.ome_channels[names[0]] = outcome.ome_channel
        for note in outcome.notes:
            self.notes[note] += names

    def _merge_images(self, progress: Progress) -> list[ImageFile]:
        """Return earlier and new images with unique names, without masks and repeated files."""
        images = list(self.previous.images)
        reasons, doubtful_sources = self._find_derived_paths()
        used_names = {image.name for image in images}
        known_files = {(image.path, image.frames[0].digest) for image in images}

        def add_image(image: ImageFile) -> None:
            if image.name in used_names:
                image.name = f"{image.path} ({image.frames[0].digest[:8]})"
            for frame in image.frames:
                frame.id = derive_image_id(frame.digest, image.format_frame_name(frame))
            used_names.add(image.name)
            known_files.add((image.path, image.frames[0].digest))
            images.append(image)

        for image in sorted(self.images, key=lambda image: (image.path, image.frames[0].digest)):
            if image.path in reasons:
                self.ignored.append(SkippedFile(image.path, reasons[image.path]))
            elif (image.path, image.frames[0].digest) in known_files:
                self.ignored.append(SkippedFile(image.path, "It is already in the dataset."))
            else:
                add_image(image)
        added = images[len(self.previous.images) :]
        names = {image.path: image.name for image in images} if doubtful_sources else {}
        for image in added:
            if source := names.get(doubtful_sources.get(image.path, "")):
                image.relation, image.sources = "possibly derived", [source]
        for image in self._merge_channel_files([i for i in added if not i.relation], progress):
            add_image(image)
        return images

    def _find_derived_paths(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the reason to ignore each derived image, and the source of each doubtful one."""
        images = self.previous.images + self.images
        mask_paths = masks.find_masks([i.path for i in images], self.reader.mask_candidates)
        images = [image for image in images if image.path not in mask_paths]
        areas = {image.path: image.frames[0].width * image.frames[0].height for image in images}
        derived = find_derived_images(images, self.writer.load_image)
        reasons = {
            **dict.fromkeys(derived.certain, "A mask, map or photograph of another image."),
            **dict.fromkeys(
                masks.find_auxiliary_images(areas), "A mask or thumbnail of another image."
            ),
            **dict.fromkeys(mask_paths, "A mask. Masks are never trained on."),
        }
        return reasons, derived.doubtful

    def _merge_channel_files(self, images: list[ImageFile], progress: Progress) -> list[ImageFile]:
        load_image, store_image = self.writer.load_image, self.reader.store_image
        channel_sets = find_channel_sets(images, self.ome_channels, load_image)
        tables = self.previous.tables + self.documents.tables if channel_sets else []
        stems = {get_stem(cell) for table in tables for row in table.rows for cell in row}
        return map_in_threads(
            lambda each: merge_channels(
                review_against_tables(each, stems), load_image, store_image
            ),
            channel_sets,
            progress,
        )

    def _build_audit_issues(self) -> Iterator[AuditIssue]:
        documents = self.documents
        for note, files in sorted(self.notes.items()):
            title = f"The pixels of {format_count(len(files), 'file')} were adjusted"
            names = sorted(files)[:MAX_LISTED]
            yield AuditIssue("pixels-adjusted", "warning", title, note, len(files), names=names)
        if guessed := sorted(self.guessed_names + documents.guessed_files):
            yield AuditIssue(
                "encoding-guessed",
                "warning",
                "Some names are not Unicode, and may be garbled",
                f"The names or the text of {quote_names(guessed, 2)} are not Unicode, so their "
                "letters were guessed. If a class looks wrong, rename it. Or save the table as "
                "“CSV UTF-8” or xlsx, and give the folder in place of the zip.",
                len(guessed),
                names=guessed[:MAX_LISTED],
            )
        others = (skipped.file for skipped in self.ignored if skipped.reason != SYSTEM_FILE_REASON)
        directories = self.directories | _list_parent_directories(others)
        useful = [image.path for image in self.images] + [table.file for table in documents.tables]
        useful += [annotation.file for annotation in documents.annotations]
        useful += documents.class_lists
        if empty := sorted(directories - _list_parent_directories(useful)):
            yield AuditIssue(
                "empty-folders",
                "note",
                f"{format_count(len(empty), 'folder')} held no images",
                f"{quote_names(empty)} held no images, and gave no class.",
                len(empty),
                names=empty[:MAX_LISTED],
            )

    def _build_no_images_error(self) -> DatasetError:
        if self.rejected:
            first = min(self.rejected, key=lambda skipped: skipped.file)
            return DatasetError(f"No image could be read. “{first.file}”: {first.reason}")
        return DatasetError(
            f"No images were found. Give {FORMAT_NAMES} files, "
            "loose or in a folder, a zip or a tar."
        )


def _count_bytes(entry: Entry) -> int:
    return len(entry.data)


def _list_parent_directories(files: Iterable[str]) -> set[str]:
    directories = set()
    for directory in {file.rpartition("/")[0] for file in files}:
        while directory:
            directories.add(directory)
            directory = directory.rpartition("/")[0]
    return directories


def _exclude_files(skipped: list[SkippedFile], files: set[str]) -> list[SkippedFile]:
    return [each for each in skipped if each.file not in files]


def _sort_by_file(skipped: list[SkippedFile]) -> list[SkippedFile]:
    return sorted(skipped, key=lambda each: each.file)
