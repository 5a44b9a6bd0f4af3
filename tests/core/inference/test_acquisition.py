from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from classifier_core.features.table import Features
from classifier_core.images.picture import Picture
from classifier_core.images.reduction import get_original_shape, mark_reduced
from classifier_core.inference import quality
from classifier_core.inference.acquisition import AcquisitionModel, Correction
from classifier_core.inference.acquisition_features import compute_layout_maps
from classifier_core.inference.backbone_references import BLOCKS
from classifier_core.inference.model_file import load_model
from classifier_core.inference.ood import OodDetector, OodExtractor
from classifier_core.inference.orientation import ORIENTATIONS
from tests.perturbations import load_everyday_photographs, perturb_pixels


def correct_image(model, pixels):
    return model.correct_images([pixels])[0]


def generate_scans(count, seed):
    """Return 64 x 80 images that are brightest at the top, with a mark at the left."""
    rng, scans = np.random.default_rng(seed), []
    rows, cols = np.ogrid[:64, :80]
    for _ in range(count):
        texture = 70 * ndimage.gaussian_filter(rng.normal(size=(64, 80)), 1)
        disc = np.hypot(rows - rng.uniform(26, 38), cols - rng.uniform(34, 46)) < rng.uniform(9, 14)
        scan = 150 - rows + texture + 40 * disc - 50 * ((cols < 12) & (rows < 20))
        scans.append((scan * rng.uniform(0.9, 1.1)).clip(0, 255).astype(np.uint8))
    return scans


def fit_model(images, labels=None):
    rows = np.arange(len(images))
    return AcquisitionModel.fit(
        images.__getitem__, rows % 2 if labels is None else labels, rows, 70, 0
    )


@pytest.fixture(scope="module")
def model():
    return fit_model(generate_scans(80, seed=0))


@pytest.fixture(scope="module")
def new_scans():
    return generate_scans(10, seed=1)


def test_new_images_are_left_as_they_are(model):
    scans = generate_scans(100, seed=2)
    corrections = model.correct_images(scans)
    assert all(each.pixels is scan for each, scan in zip(corrections, scans, strict=True))
    assert sum(each.defect is not None for each in corrections) <= 2


@pytest.mark.parametrize(
    "name", ["black border", "white border", "rotated 90", "rotated 180", "mirrored", "flipped"]
)
def test_a_border_or_a_turn_is_undone_exactly(model, new_scans, name):
    for scan in new_scans:
        correction = correct_image(model, perturb_pixels(scan, name))
        np.testing.assert_array_equal(correction.pixels, scan)
        assert get_original_shape(correction.pixels) == scan.shape
        assert correction.note


def test_the_note_names_the_turn_that_was_applied(model, new_scans):
    assert "turned 90° clockwise" in correct_image(model, np.rot90(new_scans[0])).note


def test_a_border_on_one_side_is_trimmed_at_the_original_scale(model, new_scans):
    padded = mark_reduced(np.pad(new_scans[0], ((0, 0), (0, 20))), (640, 1000))
    assert get_original_shape(model.trim_border(padded)) == (640, 800)


def test_the_image_is_cut_from_a_screenshot(model, new_scans):
    assert model.trim_border(perturb_pixels(new_scans[0], "screenshot")).shape == (384, 480, 3)


def test_a_border_that_the_training_images_have_is_kept(new_scans):
    framed_model = fit_model([np.pad(scan, 8) for scan in new_scans])
    framed = np.pad(new_scans[0], 8)
    assert framed_model.trim_border(framed) is framed
    wider = perturb_pixels(framed, "white border")
    np.testing.assert_array_equal(framed_model.trim_border(wider), framed)


def test_an_orientation_that_marks_a_rare_class_is_kept(new_scans):
    labels = np.arange(80) < 5
    scans = [
        scan[:, ::-1] if is_mirrored else scan
        for scan, is_mirrored in zip(generate_scans(80, seed=0), labels, strict=True)
    ]
    rare_model = fit_model(scans, labels)
    assert not any(correct_image(rare_model, scan[:, ::-1]).note for scan in new_scans)


@pytest.mark.parametrize(
    ("name", "defect"),
    [
        ("blur 1%", "blur"),
        ("zoom 1.5", "zoom"),
        ("rotated 15", "tilt"),
        ("brightness 0.5", "dark"),
        ("brightness 1.5", "bright"),
        ("JPEG 15", "compression"),
    ],
)
def test_a_defect_is_named(model, new_scans, name, defect):
    defects = [correct_image(model, perturb_pixels(x, name)).defect for x in new_scans]
    assert defects.count(defect) >= 8


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (64, 80, 3), (20, 20, 5)])
def test_a_uniform_image_of_any_shape_keeps_its_pixels(model, shape):
    assert correct_image(model, np.full(shape, 9, np.float32)).pixels.size == np.prod(shape)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_transformed_maps_equal_the_maps_of_the_transformed_view(orientation):
    view = np.random.default_rng(0).uniform(0, 255, (32, 32)).astype(np.float32)
    expected = compute_layout_maps(orientation.transform_planes(view))
    np.testing.assert_allclose(
        orientation.transform_maps(compute_layout_maps(view)), expected, atol=1e-4
    )


def test_the_backbone_decides_what_the_appearance_cannot():
    rng = np.random.default_rng(0)
    appearance = OodExtractor().extract_all(generate_scans(60, seed=0))
    backbone = {name: rng.normal(size=(60, 16)).astype(np.float16) for name in BLOCKS}
    detector = OodDetector.fit(Features.from_chunks(appearance | backbone), np.arange(60), seed=0)
    familiar = Features.from_chunks(appearance | backbone).select_rows(slice(3))
    shifted = {name: block + 4 for name, block in backbone.items()}
    distant = Features.from_chunks(appearance | shifted).select_rows(slice(3))
    assert detector.find_nearest(familiar, 2)[:, 0].tolist() == [0, 1, 2]
    assert not any(detector.find_reasons(familiar))
    assert all(detector.find_reasons(distant))
    names = ("blur", "zoom", "tilt")
    altered = [Correction(np.zeros((1, 1)), defect=name) for name in names]
    assert detector.find_reasons(familiar, altered) == [quality.REASONS[name] for name in names]
    dark = [Correction(np.zeros((1, 1)), defect="dark")] * 3
    assert not any(detector.find_reasons(familiar, dark))
    assert all(replace(detector, backbone=None).find_reasons(familiar, dark))


def test_a_stored_model_predicts_alike_with_a_border_and_rejects_photographs(example_run):
    stored_model = load_model(example_run.results_directory / "model.zip")
    pixels = example_run.store.load_image(example_run.get_training_items()[0].digest).pixels
    images = [pixels, perturb_pixels(pixels, "white border"), *load_everyday_photographs(96)[::4]]
    original, bordered, *photographs = stored_model.answer(list(map(Picture.from_array, images)))
    assert bordered.probabilities == pytest.approx(original.probabilities, abs=1e-4)
    assert (original.note, bordered.note) == (None, "A border around the image was left out.")
    assert not any(prediction.probabilities for prediction in photographs)


def test_a_correction_does_not_depend_on_the_rest_of_its_batch(model, new_scans):
    scan = new_scans[0]
    images = [scan, np.rot90(scan), np.pad(scan, 20), scan[:, ::-1], scan // 3]
    for pixels, correction in zip(images, model.correct_images(images), strict=True):
        expected = correct_image(model, pixels)
        assert (correction.note, correction.defect) == (expected.note, expected.defect)
        np.testing.assert_array_equal(correction.pixels, expected.pixels)


@pytest.mark.parametrize("perturbation", ["rotated 15", "zoom 1.5"])
def test_the_geometry_check_doubts_perturbed_images_and_few_others(perturbation):
    images, rows = generate_scans(80, seed=0), np.arange(80)
    model = AcquisitionModel.fit(images.__getitem__, rows % 2, rows, 70, 0, checks_geometry=True)
    scans = generate_scans(40, seed=3)
    assert sum(each.is_doubtful for each in model.correct_images(scans)) <= 4
    corrections = model.correct_images([perturb_pixels(scan, perturbation) for scan in scans])
    assert sum(each.is_doubtful and "tilted" in each.note for each in corrections) >= 36
