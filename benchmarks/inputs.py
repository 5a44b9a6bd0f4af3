"""The real datasets, and synthetic ones on which nothing was tuned."""

import csv
import io
import shutil
from collections import ChainMap, Counter
from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import PIL.Image

from benchmarks.harness import DATA_DIRECTORY, IS_SMOKE_TEST, WORK_DIRECTORY, choose_size
from classifier_core.arrays import Array, Image
from classifier_core.atomic_write import replace_atomically
from classifier_core.datasets.example import write_example
from classifier_core.features.extractor import run_extractors
from classifier_core.features.table import Features
from classifier_core.methods.base import Method
from classifier_core.parallel import map_in_threads, split_range

SMOKE_DATASETS = ("fetal-planes", "urine-cells")
DATASETS: tuple[str, ...] = choose_size(
    ("fetal-planes", "urine-cells", "chest-xrays", "blood-cells", "skin-lesions"),
    smoke=SMOKE_DATASETS,
)
CROP_SIZE, PHOTOGRAPH_SIZE = (30, 30), (3000, 4000)
_INPUT_DIRECTORY = WORK_DIRECTORY / "inputs"
_SMOKE_CLASS_COUNT, _SMOKE_CLASS_SIZE = 3, 24
#: Class names are words, since an import asks whether many numbered directories are patients.
_CLASS_NAMES = [
    prefix + suffix
    for prefix in ("br", "cl", "dr", "fl", "gr", "sp")
    for suffix in ("ain", "eet", "ock", "ume", "ide")
]


def get_dataset_path(name: str) -> Path:
    """Return the zip of a real dataset. A smoke test gets a sample of its largest classes."""
    source, path = DATA_DIRECTORY / f"{name}.zip", _INPUT_DIRECTORY / f"{name}.zip"
    if not (IS_SMOKE_TEST and name in SMOKE_DATASETS):
        return source
    if not path.exists():
        with replace_atomically(path) as temporary_path:
            _write_sample(source, temporary_path)
    return path


def _write_sample(source: Path, path: Path) -> None:
    with ZipFile(source) as archive, ZipFile(path, "w") as sample:
        header, *rows = csv.reader(archive.read("labels.csv").decode().splitlines())
        rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
        table = [header]
        for label, _ in Counter(row[1] for row in rows).most_common(_SMOKE_CLASS_COUNT):
            table += [row for row in rows if row[1] == label][:_SMOKE_CLASS_SIZE]
        for file, *_ in table[1:]:
            sample.writestr(file, archive.read(file))
        sample.writestr("labels.csv", "\n".join(map(",".join, table)))


def list_image_files(archive: ZipFile) -> list[str]:
    """Return the names of the images in ``archive``, shuffled with a fixed seed."""
    files = sorted(name for name in archive.namelist() if name.endswith((".png", ".jpg", ".jpeg")))
    return [files[index] for index in np.random.default_rng(0).permutation(len(files))]


def load_labelled_images(name: str, count: int | None = None) -> tuple[list[Image], Array]:
    """Return a sample of a dataset's images, and the index of each one's directory."""
    with ZipFile(get_dataset_path(name)) as archive:
        files = list_image_files(archive)[:count]
        images = [np.array(PIL.Image.open(io.BytesIO(archive.read(file)))) for file in files]
    return images, np.unique([file.split("/")[-2] for file in files], return_inverse=True)[1]


def extract_features(method: Method, images: Sequence[Image]) -> Features:
    """Extract a method's features on all cores, in small batches as a run does."""
    extractors = method.build_extractors()

    def extract_batch(rows: slice) -> dict[str, Array]:
        return dict(ChainMap(*run_extractors(extractors, images[rows])))

    batches = split_range(len(images), min(32, len(images) // 4))
    return Features.from_chunks(*map_in_threads(extract_batch, batches))


def write_example_archive(seed: int = 0, **sizes: int) -> Path:
    """Return a zip of the product's synthetic example. ``sizes`` go to ``write_example``."""
    directory = _INPUT_DIRECTORY / "-".join(map(str, ("example", seed, *sizes.values())))
    shutil.rmtree(directory, ignore_errors=True)
    return Path(shutil.make_archive(str(directory), "zip", write_example(directory, seed, **sizes)))


def write_stripes(
    image_count: int, class_count: int, size: tuple[int, int] = CROP_SIZE, seed: int = 0
) -> Path:
    """Return a zip of noisy stripes whose angle depends on the class. It is written once."""
    path = _INPUT_DIRECTORY / f"stripes-{image_count}-{class_count}-{size[0]}-{seed}.zip"
    if path.exists():
        return path
    rng, suffix = np.random.default_rng(seed), "png" if size == CROP_SIZE else "jpeg"
    row, column = np.indices(CROP_SIZE)
    with replace_atomically(path) as temporary_path, ZipFile(temporary_path, "w") as archive:
        for index in range(image_count):
            label = index % class_count
            angle = np.pi * label / class_count
            wave = np.sin(row * np.sin(angle) + column * np.cos(angle) + rng.uniform(0, 6))
            pixels = np.clip(
                128 + 40 * wave[..., None] + rng.normal(0, 40, (*CROP_SIZE, 3)), 8, 247
            )
            enlarged = np.array(PIL.Image.fromarray(pixels.astype(np.uint8)).resize(size[::-1]))
            # Without sensor noise, a photograph would be far faster to decode and store.
            noisy = np.minimum(enlarged, 247) + rng.integers(0, 8, enlarged.shape, np.uint8)
            buffer = io.BytesIO()
            PIL.Image.fromarray(noisy).save(buffer, suffix, quality=90)
            archive.writestr(f"{_CLASS_NAMES[label]}/{index}.{suffix}", buffer.getvalue())
    return path


def unpack_images(path: Path, count: int | None = None) -> list[Path]:
    """Extract the first ``count`` images of a zip into the work directory, and return them."""
    with ZipFile(path) as archive:
        files = list_image_files(archive)[:count]
        return [Path(archive.extract(file, _INPUT_DIRECTORY / path.stem)) for file in files]
