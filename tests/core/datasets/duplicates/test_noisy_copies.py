"""Duplicate detection under added noise, mirroring and rotation."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from classifier_core.datasets import Fingerprints
from classifier_core.datasets.pixels.store import PixelStore


def generate_texture(factory, side=96):
    """Return an image with detail at several scales and little at the finest, like an X-ray."""
    layers = sum(
        sigma**1.5 * gaussian_filter(factory.generator.normal(size=(side, side)), sigma)
        for sigma in (1, 2, 4)
    )
    return np.clip(128 + 35 * layers / layers.std(), 0, 255).astype(np.uint8)


def add_noise(factory, pixels, sigma):
    return np.clip(factory.generator.normal(pixels, sigma), 0, 255).round().astype(np.uint8)


def assert_noisy_copies_are_found(factory, originals, copy_count, sigma):
    files, expected = {}, []
    for index, pixels in enumerate(originals):
        names = sorted(f"{'ab'[index % 2]}/{index}x{copy}.png" for copy in range(copy_count))
        files |= {name: factory.encode_image(add_noise(factory, pixels, sigma)) for name in names}
        expected.append(names)
    dataset = factory.read_dataset(files)
    assert dataset.build_summary()["copies"] == sorted(expected)
    assert len(set(dataset.compute_linked_groups())) == len(originals)


@pytest.mark.parametrize(
    ("original_count", "copy_count", "sigma"), [(8, 10, 2), (2, 25, 4), (4, 6, 8), (12, 2, 2)]
)
def test_noisy_copies_form_one_set_for_each_original(factory, original_count, copy_count, sigma):
    originals = [generate_texture(factory) for _ in range(original_count)]
    assert_noisy_copies_are_found(factory, originals, copy_count, sigma)


@pytest.mark.shared_data
@pytest.mark.parametrize(
    ("original_count", "copy_count", "sigma"), [(8, 10, 2), (3, 30, 1), (8, 6, 5), (4, 12, 10)]
)
def test_noisy_copies_of_xrays_are_found(factory, shared, original_count, copy_count, sigma):
    with zipfile.ZipFile(shared / "data/chest-xrays.zip") as archive:
        names = sorted(name for name in archive.namelist() if not name.endswith(("/", ".csv")))
        images = [Image.open(io.BytesIO(archive.read(name))) for name in names[::290]]
    originals = [np.asarray(image.convert("L")) for image in images[:original_count]]
    assert_noisy_copies_are_found(factory, originals, copy_count, sigma)


def test_mirrored_noisy_copies_join_the_set_of_their_original(factory):
    pixels = generate_texture(factory)
    variants = [pixels, pixels[:, ::-1]] * 5
    files = {
        f"c/{n}.png": factory.encode_image(add_noise(factory, each, 2))
        for n, each in enumerate(variants)
    }
    assert factory.read_dataset(factory.encode_two_classes() | files).build_summary()["copies"] == [
        sorted(files)
    ]


@pytest.mark.parametrize(("side", "sigma"), [(64, 10), (96, 6), (200, 3)])
def test_plain_shapes_with_independent_noise_are_not_copies(factory, side, sigma):
    rows, columns = np.mgrid[:side, :side] / side - 0.5
    shapes = {
        "disc": np.hypot(rows, columns) < 0.27,
        "diagonal": (rows + columns) * 6 // 1 % 2,
        "checkerboard": (np.mgrid[:side, :side] // 8).sum(axis=0) % 2,
        "stripes": (columns + 0.5) * 8 // 1 % 2,
    }
    files = {
        f"{name}/{index}.png": factory.encode_image(add_noise(factory, 60 + 120 * mask, sigma))
        for name, mask in shapes.items()
        for index in range(12)
    }
    assert factory.read_dataset(files).copies == []


@pytest.mark.shared_data
def test_nearly_empty_fields_of_one_microscope_are_not_copies(factory, shared):
    with zipfile.ZipFile(shared / "data/urine-fields.zip") as archive:
        stems = ["2014-10-24_S5", "2014-10-24_S12", "2014-10-24_S15", "2014-10-30_S10"]
        names = [n for n in archive.namelist() for s in stems if n.endswith(f"{s}_P300.jpg")]
        dataset = factory.read_dataset({name: archive.read(name) for name in names})
    assert (len(dataset.items), dataset.copies) == (4, [])


def test_stored_fingerprints_match_every_orientation(factory):
    originals = [Image.fromarray(generate_texture(factory)[:80]) for _ in Image.Transpose]
    training = factory.read_dataset(
        {f"{n}.png": factory.encode_image(image) for n, image in enumerate(originals)}
    )
    copies = {
        f"{transpose.name}.jpg": factory.encode_image(
            image.transpose(transpose), "JPEG", quality=90
        )
        for image, transpose in zip(originals, Image.Transpose, strict=True)
    }
    new_files = {
        f"new{index}.png": factory.encode_image(generate_texture(factory)) for index in range(12)
    }
    external = factory.read_dataset(copies | new_files)
    mask = Fingerprints.from_items(training.store, training.items).find_duplicates(
        external.store, external.items
    )
    assert {external.items[index].file for index in np.flatnonzero(mask)} == copies.keys()


def test_the_fingerprints_of_an_import_equal_those_of_its_stored_pixels(factory):
    images = [generate_texture(factory).resize(size) for size in ((40, 30), (90, 90), (1000, 900))]
    dataset = factory.read_dataset(
        {f"{index}.png": factory.encode_image(image) for index, image in enumerate(images)}
    )
    assert len(dataset.store.fingerprints) == 3
    expected = Fingerprints.from_items(PixelStore(dataset.store.directory), dataset.items)
    reused = Fingerprints.from_items(dataset.store, dataset.items)
    np.testing.assert_array_equal(reused.vectors, expected.vectors, strict=True)
