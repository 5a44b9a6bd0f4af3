import numpy as np
import pytest
from scipy import linalg, ndimage

from classifier_core.features.fusion.contrast import normalise_local_contrast
from classifier_core.features.fusion.covariances import describe_layout
from classifier_core.features.fusion.extractor import FusionExtractor
from classifier_core.features.fusion.jet_statistics import GRID_SIDE
from classifier_core.features.fusion.jets import compute_jets
from classifier_core.features.fusion.regions import build_grid_coordinates

ROTATION_INVARIANT_BLOCKS = ["texture", "grain", "structure", "shape", "colour", "size"]


def make_textured_image(seed, shape=(50, 70, 3)):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2, axes=(0, 1))
    return (120 + 25 * noise / noise.std()).astype(np.float32)


def compute_distance(first, second):
    return np.linalg.norm(first - second)


@pytest.mark.parametrize("sigma", [1, 2.5, 8])
def test_a_jet_matches_scipys_gaussian_derivatives(sigma):
    view = np.random.default_rng(0).normal(size=(48, 48)).astype(np.float32)

    def compute_derivative(y_order, x_order):
        full = ndimage.gaussian_filter(view, sigma, order=(y_order, x_order), truncate=5)
        return sigma ** (y_order + x_order) * full[1::3, 1::3].ravel()

    xx, yy = compute_derivative(0, 2), compute_derivative(2, 0)
    first = [compute_derivative(0, 0), compute_derivative(1, 0), compute_derivative(0, 1)]
    expected = [*first, xx + yy, xx - yy, 2 * compute_derivative(1, 1)]
    np.testing.assert_allclose(compute_jets(view[None], [sigma], 16)[0, 0], expected, atol=5e-4)


def test_the_layout_block_is_the_matrix_logarithm_of_weighted_moments():
    jets = np.random.default_rng(0).normal(size=(1, 1, 6, GRID_SIDE**2)).astype(np.float32)
    value, dy, dx, laplacian, stretch, shear = jets[0, 0]
    x, y = build_grid_coordinates(GRID_SIDE)
    signed = [dx, dy, (laplacian + stretch) / 2, (laplacian - stretch) / 2, shear]
    maps = np.vstack([value, y, abs(x), dy, laplacian, stretch, np.abs(signed), 0.5 + 0 * x])
    weights = np.exp(-(x**2 + y**2) / 0.72)
    expected = linalg.logm((maps * weights / weights.sum()) @ maps.T + 1e-3 * np.eye(12))
    np.testing.assert_allclose(describe_layout(jets)[0], expected[np.triu_indices(12)], atol=1e-4)


def test_local_normalisation_amplifies_the_low_contrast_half():
    view = np.random.default_rng(0).normal(size=(1, 64, 64)).astype(np.float32)
    view[..., :32] /= 4
    normalised = normalise_local_contrast(view)
    assert normalised[..., :16].std() > 0.6 * normalised[..., -16:].std()


@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, np.flipud])
def test_invariant_blocks_are_unchanged_by_right_angle_rotations_and_reflections(transform):
    blocks = FusionExtractor().extract_all(
        [make_textured_image(0), transform(make_textured_image(0)), make_textured_image(1)]
    )
    for name in ROTATION_INVARIANT_BLOCKS:
        original, transformed, other = blocks[name]
        assert compute_distance(original, transformed) <= 0.01 * compute_distance(
            original, other
        ), name


def test_an_oblique_rotation_changes_the_blocks_less_than_another_cell_does():
    inside = np.hypot(*np.ogrid[-39.5:40, -39.5:40]) < 34
    cell, other = (make_textured_image(seed, (80, 80)) for seed in (0, 1))
    rotated = ndimage.rotate(cell, 35, reshape=False, mode="reflect")
    blocks = FusionExtractor().extract_all(
        [np.where(inside, a, 120) for a in (cell, rotated, other)]
    )
    for name in ("texture", "structure", "shape"):
        assert compute_distance(*blocks[name][:2]) < 0.5 * compute_distance(*blocks[name][::2]), (
            name
        )


def test_layout_changes_with_a_vertical_flip_and_position_also_with_a_horizontal_one():
    image = make_textured_image(0)
    blocks = FusionExtractor().extract_all([image, np.fliplr(image), np.flipud(image)])
    assert compute_distance(*blocks["layout"][:2]) < 0.01 * compute_distance(*blocks["layout"][::2])
    assert compute_distance(*blocks["position"][:2]) > 0.5 * compute_distance(
        *blocks["position"][::2]
    )


def test_dimming_changes_only_the_colour_block():
    blocks = FusionExtractor().extract_all(
        [make_textured_image(0), make_textured_image(0) / 5 + 3, make_textured_image(1)]
    )
    for name in ("texture", "grain", "structure", "shape", "layout", "position"):
        assert compute_distance(*blocks[name][:2]) < 0.1 * compute_distance(*blocks[name][::2]), (
            name
        )
    assert compute_distance(*blocks["colour"][:2]) > compute_distance(*blocks["colour"][::2])


def test_an_images_features_do_not_depend_on_its_batch():
    images = [make_textured_image(seed) for seed in range(18)]
    batch_blocks = FusionExtractor().extract_all(images)
    for name, row in FusionExtractor().extract_features(images[5]).items():
        np.testing.assert_array_equal(batch_blocks[name][5], row)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (3, 2, 3), (700, 5, 3)])
@pytest.mark.parametrize("level", [0, 255])
def test_blank_and_very_thin_images_give_finite_features(shape, level):
    blocks = FusionExtractor().extract_features(np.full(shape, level, np.uint8))
    assert all(np.isfinite(block).all() for block in blocks.values())
