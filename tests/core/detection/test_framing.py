import zipfile

import numpy as np
import pytest
from PIL import Image

from classifier_core.annotations.geometry import match_boxes
from classifier_core.datasets.dataset import Item, WholeField
from classifier_core.detection.framing import fit_framing
from classifier_core.detection.proposals import propose_boxes


def fit_on_images(images, fields=()):
    items = [Item("", str(n), "", *image.shape[1::-1]) for n, image in enumerate(images)]
    return fit_framing(items, fields, lambda digest: images[int(digest)])


def resize_image(image, width, height):
    return np.asarray(Image.fromarray(image).resize((width, height)))


def sample_images(archive, count):
    with zipfile.ZipFile(archive) as files:
        names = [name for name in files.namelist() if name.endswith((".png", ".jpg"))]
        return [np.asarray(Image.open(files.open(name))) for name in names[:: len(names) // count]]


@pytest.fixture
def field(make_field):
    return make_field(np.random.default_rng(0), 30, shape=(400, 500))


@pytest.fixture
def cells(field):
    return [field.image[y0:y1, x0:x1] for x0, y0, x1, y1 in field.boxes]


@pytest.mark.parametrize("side", [None, 28, 128])
def test_a_field_is_distinguished_from_an_enlarged_cell_for_any_crop_size(field, cells, side):
    framing = fit_on_images([resize_image(cell, side, side) if side else cell for cell in cells])
    assert framing.is_field(field.image)
    assert not any(framing.is_field(resize_image(cell, 120, 120)) for cell in cells)


@pytest.mark.parametrize(("is_resized", "expected"), [(False, 54), (True, None)])
def test_crops_of_similar_sizes_are_distinguished_from_resized_images(is_resized, expected):
    shapes = [(side, 60 if is_resized else side) for side in range(49, 60)]
    assert fit_on_images([np.zeros(shape, np.uint8) for shape in shapes]).object_side == expected


def test_a_blank_frame_of_a_fields_size_is_a_field_to_a_model_trained_on_fields(cells):
    framing = fit_on_images(cells, [WholeField("f", "d", 500, 400)])
    assert framing.is_field(np.zeros((400, 500), np.uint8))


@pytest.mark.shared_data
def test_large_exports_of_ultrasound_frames_are_not_fields(shared):
    frames = sample_images(shared / "data/fetal-planes.zip", 160)
    for training in (frames[::2], [resize_image(frame, 28, 28) for frame in frames[::2]]):
        framing = fit_on_images(training)
        assert sum(framing.is_field(resize_image(frame, 960, 660)) for frame in frames[1::2]) <= 1


@pytest.mark.shared_data
def test_real_fields_are_fields_to_a_model_trained_on_their_crops(shared):
    framing = fit_on_images(sample_images(shared / "data/urine-cells.zip", 200))
    assert all(map(framing.is_field, sample_images(shared / "data/urine-fields.zip", 20)))


@pytest.mark.parametrize("side", [24, None])
@pytest.mark.parametrize("dark_field", [False, True])
def test_each_cell_is_proposed_once_on_a_bright_or_dark_background(field, side, dark_field):
    proposed = propose_boxes(255 - field.image if dark_field else field.image, side)
    assert sorted(match_boxes(proposed, field.boxes)) == list(range(30))


def test_touching_cells_are_split():
    y, x = np.indices((120, 160))
    image = 10 + 60 * ((np.hypot(x - 60, y - 60) < 16) | (np.hypot(x - 88, y - 60) < 16))
    assert sorted(match_boxes(propose_boxes(image, 36), [(44, 44, 74, 76), (74, 44, 104, 76)])) == [
        0,
        1,
    ]


@pytest.mark.parametrize("shape", [(200, 300), (1, 1), (2, 500)])
@pytest.mark.parametrize("noise", [0, 8])
def test_nothing_is_proposed_in_an_empty_field(shape, noise):
    assert propose_boxes(np.random.default_rng(0).normal(100, noise, shape)) == []


def test_the_largest_of_many_training_objects_is_not_taken_for_a_field():
    rng = np.random.default_rng(0)
    largest = rng.integers(0, 256, (110, 110), dtype=np.uint8)
    small = [np.zeros((side, side), np.uint8) for side in rng.integers(20, 60, 1000)]
    assert not fit_on_images([*small, largest]).is_field(largest)


def test_each_cell_is_proposed_once_in_a_downscaled_field(field, monkeypatch):
    monkeypatch.setattr("classifier_core.detection.proposals.MAX_PIXELS", 100)
    assert sorted(match_boxes(propose_boxes(field.image, 24), field.boxes)) == list(range(30))
