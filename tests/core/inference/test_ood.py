import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from classifier_core.features.table import Features
from classifier_core.images.resize import resize_matlab
from classifier_core.inference import ood
from classifier_core.inference.ood import OodDetector, OodExtractor


def generate_cells(specimens, per_specimen):
    """Grainy green discs, with shot noise. Specimens differ tenfold in brightness."""
    images = []
    for specimen in specimens:
        random = np.random.default_rng(specimen)
        brightness, grain = 20 * 10 ** random.uniform(), random.uniform(1, 2)
        for _ in range(per_specimen):
            disc = np.hypot(*np.ogrid[-24:24, -24:24]) < random.uniform(16, 21)
            texture = ndimage.gaussian_filter(random.normal(size=(48, 48)), grain)
            light = 6 + brightness * ndimage.gaussian_filter(disc * (0.8 + 0.6 * texture), 0.8)
            green = (random.poisson(4 * light.clip(0)) / 4).clip(0, 255)
            images.append(np.dstack([0 * green, green, 0 * green]).astype(np.uint8))
    return images


def extract_features(images):
    return Features.from_images([OodExtractor()], images)


def fit_detector(n_specimens, per_specimen):
    groups = np.repeat(np.arange(n_specimens), per_specimen)
    return OodDetector.fit(
        extract_features(generate_cells(range(n_specimens), per_specimen)), groups, seed=0
    )


@pytest.fixture(scope="module")
def detector():
    return fit_detector(30, 10)


@pytest.fixture(scope="module")
def new_cells():
    return extract_features(generate_cells(range(100, 200), 2))


def test_new_specimens_of_any_brightness_are_in_distribution(detector, new_cells):
    assert detector.find_reasons(new_cells).count(None) >= 0.97 * len(new_cells)


@pytest.mark.parametrize("size", [(6, 4), (12, 1)])
def test_a_tiny_training_set_still_rejects_photographs(size, new_cells):
    detector = fit_detector(*size)
    assert detector.find_reasons(new_cells).count(None) >= 0.95 * len(new_cells)
    assert all(
        detector.find_reasons(extract_features([data.astronaut(), data.coffee(), data.text()]))
    )


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_blank_frame_is_called_blank(detector, level):
    frame = np.full((60, 80, 3), level, np.uint8)
    assert detector.find_reasons(extract_features([frame])) == [ood.BLANK_REASON]


def test_the_reason_tells_another_stain_from_another_subject(detector):
    red_cell = np.roll(generate_cells([100], 1)[0], -1, axis=2)
    green_bricks = data.brick()[..., None] * np.uint8([0, 1, 0])
    reasons = detector.find_reasons(extract_features([red_cell, green_bricks]))
    assert reasons == [ood.COLOUR_REASON, ood.PATTERN_REASON]


def test_an_enlarged_copy_is_in_distribution_and_nearest_to_its_original(detector):
    copies = extract_features([resize_matlab(image, 144, 144) for image in generate_cells([7], 3)])
    assert detector.find_reasons(copies) == [None] * 3
    assert detector.find_nearest(copies, 4)[:, 0].tolist() == [70, 71, 72]


def test_a_large_training_set_is_sampled_and_keeps_its_row_numbers(monkeypatch, new_cells):
    monkeypatch.setattr(ood, "MAX_REFERENCES", 50)
    detector = OodDetector.fit(new_cells, np.arange(200) // 2, seed=0)
    assert detector.find_nearest(new_cells.select_rows(detector.rows), 99).shape == (50, 50)
    assert (
        detector.find_nearest(new_cells.select_rows(detector.rows), 1)[:, 0] == detector.rows
    ).all()


@pytest.mark.parametrize("groups", [[0, 1], [0, 0, 0]])
def test_training_on_black_frames_alone_accepts_only_those(groups):
    frames = extract_features([np.zeros((8, 8), np.uint8)] * len(groups))
    detector = OodDetector.fit(frames, np.array(groups), seed=0)
    assert not any(detector.find_reasons(frames))
    assert all(detector.find_reasons(extract_features([data.text()])))
