"""The recall and the false matches of near-duplicate detection."""

import io
import shutil
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from PIL import Image

from benchmarks.harness import Table, choose_size
from benchmarks.inputs import get_dataset_path, list_image_files
from benchmarks.training import load_dataset
from classifier_core.runs.library import open_dataset

DATASETS = ("urine-cells", "fetal-planes")
COPY_COUNT = choose_size(100, smoke=2)


def _resize_image(image: Image.Image, factor: float) -> Image.Image:
    return image.resize((round(image.width * factor), round(image.height * factor)))


def _crop_margin(image: Image.Image) -> Image.Image:
    margin = max(1, round(0.03 * min(image.size)))
    return image.crop((margin, margin, image.width, image.height))


#: How each kind of copy is changed, and the JPEG quality that it is saved at, if any.
COPY_KINDS: dict[str, tuple[Callable[[Image.Image], Image.Image], int | None]] = {
    "JPEG 75": (lambda image: image, 75),
    "resized to 3/4": (lambda image: _resize_image(image, 0.75), None),
    "shifted by 3%": (_crop_margin, None),
    "resized, shifted and JPEG 75": (lambda image: _resize_image(_crop_margin(image), 0.75), 75),
    "mirrored, JPEG 90": (lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 90),
    "rotated by 90°": (lambda image: image.transpose(Image.Transpose.ROTATE_90), None),
}


def measure_duplicate_recall() -> Table:
    yield "", *DATASETS
    recalls = [_compute_recalls(name) for name in DATASETS]
    for kind in COPY_KINDS:
        yield f"Found: {kind}", *(f"{each[kind]:.0%}" for each in recalls)
    yield "Duplicate sets that join groups, none planted", *map(_count_joining_sets, DATASETS)


def _count_joining_sets(name: str) -> str:
    copy_sets = load_dataset(name).copies
    count = sum(len({item.group for item in items}) > 1 for items in copy_sets)
    return f"{count} of {len(copy_sets)}"


def _compute_recalls(name: str) -> dict[str, float]:
    """Add ``COPY_COUNT`` copies of each kind to a dataset, and return the fractions found."""
    with TemporaryDirectory() as directory:
        path = shutil.copyfile(get_dataset_path(name), Path(directory, "planted.zip"))
        with ZipFile(path, "a") as archive:
            files = iter(list_image_files(archive))
            originals = {kind: list(islice(files, COPY_COUNT)) for kind in COPY_KINDS}
            for kind, (transform, quality) in COPY_KINDS.items():
                for file in originals[kind]:
                    copy = transform(Image.open(io.BytesIO(archive.read(file))))
                    buffer = io.BytesIO()
                    copy.save(buffer, "JPEG" if quality else "PNG", quality=quality)
                    archive.writestr(f"{file}.copy", buffer.getvalue())
        with open_dataset(path) as dataset:
            sets = {item.file: item.copy_set or item.file for item in dataset.items}
    return {
        kind: sum(sets[file] == sets[f"{file}.copy"] for file in kind_files) / COPY_COUNT
        for kind, kind_files in originals.items()
    }
