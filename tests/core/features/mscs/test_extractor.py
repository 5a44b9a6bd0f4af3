import numpy as np
import pytest
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from skimage.filters import threshold_otsu
from skimage.morphology import disk, white_tophat

from classifier_core.features.mscs.extractor import (
    FEATURE_NAMES,
    MEAN,
    PLAIN,
    STRETCHED,
    MscsExtractor,
    compute_mscs_features,
    remove_background,
    stretch_contrast,
)
from classifier_core.features.mscs.measures import (
    compute_haar_powers,
    compute_texture_properties,
    compute_top_eigenvalues,
)


def make_speckled_image(seed, shape=(64, 64)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), 1 + seed)
    return (20 + 200 * (field - field.min()) / np.ptp(field)).astype(np.uint8)


def compute_expected_eigenvalues(matrix):
    return np.linalg.eigvalsh(np.cov(matrix, rowvar=False))[::-1][:6]


def test_cooccurrence_properties_match_the_reference_values():
    counts = np.array([[0, 1, 2, 3], [1, 1, 2, 3], [1, 0, 2, 0], [0, 0, 0, 3]])
    expected = 2.894737, 0.078270, 0.119114, 0.565789
    np.testing.assert_allclose(compute_texture_properties(counts), expected, atol=1e-6)


def test_haar_powers_match_the_reference_values():
    assert compute_haar_powers(np.array([[1.0, 2], [3, 4]])) == (5**2, (-2) ** 2, (-1) ** 2, 0)


def test_a_ramp_has_one_eigenvalue():
    ramp = np.repeat(4 * np.arange(64.0)[:, None] / 255, 64, axis=1)
    np.testing.assert_allclose(
        compute_top_eigenvalues(ramp, 6), [5.459234, 0, 0, 0, 0, 0], atol=1e-6
    )


@pytest.mark.parametrize("rank", [1, 3, 16])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_eigenvalues_match_lapacks(rank, size):
    rng = np.random.default_rng(rank)
    for matrix in (rng.random((16, rank)) @ rng.random((rank, 16)), np.eye(16)):
        expected = compute_expected_eigenvalues(size * matrix)
        actual = compute_top_eigenvalues(size * matrix, 6)
        np.testing.assert_allclose(actual, expected, atol=1e-9 * expected[0])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("seed", range(4))
def test_background_removal_matches_scikit_image(seed, dtype):
    image = make_speckled_image(seed, (70, 90)) // 2 + np.arange(90, dtype=np.uint8)
    expected = white_tophat(image.astype(float), disk(32, decomposition="sequence"))
    np.testing.assert_array_equal(remove_background(image.astype(dtype)), np.maximum(expected, 0))


@pytest.mark.parametrize("seed", range(4))
def test_the_24_features_match_scikit_image_and_scipy(seed):
    cell = remove_background(make_speckled_image(seed))
    unit, foreground = cell / 255, cell > threshold_otsu(cell)
    pairs = graycomatrix(np.minimum(7, 8 * cell.astype(int) // 255), [1], [0], 8, normed=True)
    codes = local_binary_pattern(cell, 8, 1)[1:-1, 1:-1].astype(int)
    spectrum = np.abs(np.fft.fft(np.bincount(codes.ravel(), minlength=256) / 62**2))
    low, high = np.kron(np.eye(32), [1, 1]) / 2**0.5, np.kron(np.eye(32), [1, -1]) / 2**0.5
    expected = [
        *(unit.std(ddof=1), foreground.sum(), unit.std(ddof=1) / foreground.sum()),
        ndimage.label(foreground, np.ones((3, 3)))[1],
        *(graycoprops(pairs, name).item() for name in ("contrast", "correlation", "ASM")),
        np.sum(pairs[:, :, 0, 0] / (1 + np.abs(np.subtract(*np.indices((8, 8)))))),
        *compute_expected_eigenvalues(spectrum.reshape(16, 16)),
        *(
            np.mean((vertical @ unit @ horizontal.T) ** 2)
            for horizontal in (low, high)
            for vertical in (low, high)
        ),
        *compute_expected_eigenvalues(unit),
    ]
    actual = compute_mscs_features(make_speckled_image(seed))
    assert len(actual) == len(FEATURE_NAMES) == 24
    # scikit-image's interpolation breaks a few exact LBP ties by rounding.
    np.testing.assert_allclose(actual[8:14], expected[8:14], rtol=0.05)
    np.testing.assert_allclose(
        np.delete(actual, range(8, 14)), np.delete(expected, range(8, 14)), 1e-5
    )


def test_the_stretch_keeps_the_minimum_and_raises_the_maximum():
    dim = np.array([[10, 20, 60]], np.uint8)
    assert stretch_contrast(dim).tolist() == [[10, 59, 255]]
    np.testing.assert_allclose(
        stretch_contrast(np.float32(dim) / 100), [[0.1, 51.08, 255]], rtol=1e-5
    )


def test_a_float_image_gives_the_features_of_the_same_values_in_uint8():
    np.testing.assert_allclose(
        compute_mscs_features(np.float32(make_speckled_image(1))),
        compute_mscs_features(make_speckled_image(1)),
    )


@pytest.mark.parametrize("shape", [(1, 1), (30, 20), (100, 200, 3)])
@pytest.mark.parametrize("level", [0, 77, 255])
def test_a_blank_image_has_no_objects_and_finite_features(shape, level):
    blocks = MscsExtractor().extract_features(np.full(shape, level, np.uint8))
    assert blocks[MEAN] == [level]
    assert blocks[PLAIN][:8].tolist() == [0, 0, 0, 0, 0, 1, 1, 1]
    assert np.isfinite(blocks[PLAIN]).all()
    np.testing.assert_array_equal(blocks[STRETCHED], blocks[PLAIN])
