import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import convolve2d
from skimage.feature import local_binary_pattern

from classifier_core.features.descriptors.hog import compute_hog
from classifier_core.features.descriptors.lbp import BIN_LOOKUP, compute_lbp, compute_lbp_codes
from classifier_core.features.descriptors.lpq import (
    build_lpq_filters,
    compute_lpq,
    compute_lpq_codes,
)

ROW, COL = np.indices((16, 16))
TEXTURE = ((7 * ROW**2 + 3 * COL**2 + 5 * ROW * COL + 11 * COL) % 256).astype(np.uint8)
MAGIC = np.uint8(
    [
        [17, 24, 1, 8, 15],
        [23, 5, 7, 14, 16],
        [4, 6, 13, 20, 22],
        [10, 12, 19, 21, 3],
        [11, 18, 25, 2, 9],
    ]
)


def make_noise(shape, seed=0, level_count=256):
    return np.random.default_rng(seed).integers(0, level_count, shape, np.uint8)


def describe_whole_image(descriptor, image):
    return descriptor(image)[0][0]


def build_sparse_vector(length, values):
    vector = np.zeros(length)
    vector[list(values)] = list(values.values())
    return vector


def test_lbp_numbers_neighbours_counter_clockwise_from_east():
    ramp = np.arange(10, 91, 10, dtype=np.uint8).reshape(3, 3)
    assert compute_lbp_codes(ramp).tolist() == [[225]]
    assert describe_whole_image(compute_lbp, ramp).argmax() == 30


def test_lbp_weights_votes_by_their_position():
    assert compute_lbp_codes(MAGIC).tolist() == [[255, 235, 193], [235, 195, 65], [227, 65, 0]]
    expected = dict.fromkeys([0, 23, 38, 57], 0.178340) | {31: 0.278656, 58: 0.891700}
    assert_allclose(
        describe_whole_image(compute_lbp, MAGIC), build_sparse_vector(59, expected), atol=1e-5
    )


def test_lbp_gives_the_reference_values():
    assert_allclose(
        describe_whole_image(compute_lbp, TEXTURE)[[0, 57, 58]],
        [0.638559, 0.570692, 0.444213],
        atol=1e-5,
    )
    assert_allclose(
        describe_whole_image(compute_lbp, np.full((30, 30), 93, np.uint8)),
        build_sparse_vector(59, {57: 1}),
        atol=1e-6,
    )


def test_each_of_58_uniform_codes_has_a_bin_of_its_own():
    flips = np.array([(code ^ (code >> 1 | code << 7) & 255).bit_count() for code in range(256)])
    assert sorted(BIN_LOOKUP[flips <= 2]) == list(range(58))
    assert set(BIN_LOOKUP[flips > 2]) == {58}


def test_lbp_codes_agree_with_scikit_image():
    image = make_noise((41, 67))
    assert_array_equal(compute_lbp_codes(image), local_binary_pattern(image, 8, 1)[1:-1, 1:-1])


@pytest.mark.parametrize("shape", [(3, 90), (250, 131), (242, 5)])
def test_lbp_is_a_weighted_count_of_its_codes_on_any_shape(shape):
    image = make_noise(shape, level_count=4)
    vertical, horizontal = (1 - abs((np.arange(1, n - 1) + 0.5) / n - 0.5) for n in shape)
    votes = np.bincount(
        BIN_LOOKUP[compute_lbp_codes(image)].ravel(), np.outer(vertical, horizontal).ravel(), 59
    )
    assert_allclose(
        describe_whole_image(compute_lbp, image), votes / np.linalg.norm(votes), atol=1e-5
    )


def test_lpq_decorrelates_the_fourier_responses():
    window = np.uint8([[12, 200, 37], [90, 55, 140], [3, 77, 251]])
    expected = [272.6446, 53.0350, -236.5276, 16.1648, -49.8509, -284.9879, -111.4569, -178.0555]
    assert_allclose(build_lpq_filters() @ window.ravel(), expected, atol=1e-4)
    assert compute_lpq_codes(window).tolist() == [[11]]


def test_lpq_responses_have_the_reference_variances_under_its_image_model():
    row, col = np.divmod(np.arange(9), 3)
    covariance = 0.9 ** np.hypot(row - row[:, None], col - col[:, None])
    expected = [1.723134, 1.723127, 0.550343, 0.443087, 0.390900, 0.291547, 0.291546, 0.228416]
    assert_allclose(
        build_lpq_filters() @ covariance @ build_lpq_filters().T, np.diag(expected), atol=3e-5
    )


def test_lpq_gives_the_reference_values():
    codes, counts = compute_lpq_codes(TEXTURE), describe_whole_image(compute_lpq, TEXTURE)
    assert codes[0].tolist() == [195, 195, 195, 195, 109, 204, 64, 227, 111, 204, 64, 225, 205, 65]
    assert (codes.sum(), np.count_nonzero(counts), counts[232]) == (25456, 70, 12)
    assert counts.dtype == np.uint8


@pytest.mark.parametrize("level_count", [3, 256])
def test_lpq_codes_agree_with_scipy_convolutions(level_count):
    image = make_noise((35, 50), level_count=level_count)
    responses = [convolve2d(image, f[::-1].reshape(3, 3), "valid") for f in build_lpq_filters()]
    assert_array_equal(
        compute_lpq_codes(image), sum((r > 1e-9) << k for k, r in enumerate(responses))
    )


@pytest.mark.parametrize("level", [0, 1, 94, 200.37, 255])
def test_lpq_puts_any_flat_area_in_bin_0_without_overflow(level):
    assert_array_equal(
        describe_whole_image(compute_lpq, np.full((300, 300), level)),
        build_sparse_vector(256, {0: 298**2}),
    )


def test_hog_gives_the_reference_values():
    horizontal = dict.fromkeys([0, 8, 9, 17, 18, 26, 27, 35], 0.353553)
    assert_allclose(
        describe_whole_image(compute_hog, 10 * COL), build_sparse_vector(36, horizontal), atol=1e-5
    )
    vertical = dict.fromkeys([4, 13, 22, 31], 0.5)
    assert_allclose(
        describe_whole_image(compute_hog, 10 * ROW), build_sparse_vector(36, vertical), atol=1e-5
    )
    first = [0.1481, 0.0971, 0.0876, 0.0190, 0.0129, 0.1386, 0.2705, 0.2705, 0.2157, 0.1766]
    assert_allclose(
        describe_whole_image(compute_hog, TEXTURE)[:12], [*first, 0.2705, 0.2705], atol=1e-4
    )
    assert not describe_whole_image(compute_hog, np.full((16, 16), 9)).any()


@pytest.mark.parametrize("seed", range(4))
def test_hog_agrees_with_its_definition(seed):
    patch = make_noise((16, 16), seed, level_count=4**seed + 2)
    padded = np.pad(patch.astype(float), 1, "edge")
    gx, gy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    gaussian = np.exp(-((ROW - 7.5) ** 2 + (COL - 7.5) ** 2) / (2 * 8**2))
    distance = (np.degrees(np.arctan2(-gy, gx))[..., None] - np.arange(10, 180, 20)) % 180
    bin_weights = np.maximum(0, 1 - np.minimum(distance, 180 - distance) / 20)
    cells = np.maximum(0, 1 - abs(np.arange(16) + 0.5 - np.array([[4], [12]])) / 8)
    votes = np.einsum(
        "ij,ijb,ri,cj->crb", np.hypot(gx, gy) * gaussian, bin_weights, cells, cells
    ).ravel()
    capped = np.minimum(votes / np.linalg.norm(votes), 0.2)
    assert_allclose(
        describe_whole_image(compute_hog, patch), capped / np.linalg.norm(capped), atol=1e-5
    )


@pytest.mark.parametrize("descriptor", [compute_lbp, compute_lpq, compute_hog])
class TestEveryDescriptor:
    def test_describes_a_patch_as_if_it_were_cut_out(self, descriptor):
        image, sides = make_noise((60, 120), level_count=9), [3, 4, 5, 6, 10, 12, 15, 20, 30, 60]
        for side, described in zip(sides, descriptor(image, sides), strict=True):
            patches = image.reshape(-1, side, 120 // side, side).swapaxes(1, 2)
            expected = [describe_whole_image(descriptor, patch) for row in patches for patch in row]
            assert_allclose(described, expected, atol=1e-5)

    def test_ignores_a_constant_added_to_the_image(self, descriptor):
        image = make_noise((32, 32), level_count=5)
        assert_array_equal(descriptor(image, [16])[0], descriptor(image + 201, [16])[0])

    @pytest.mark.parametrize(
        ("shape", "side", "message"),
        [((2, 9), None, "at least 3 x 3"), ((9, 9), 4, "do not tile"), ((9, 9, 3), 3, "grey")],
    )
    def test_refuses_what_it_cannot_tile(self, descriptor, shape, side, message):
        with pytest.raises(ValueError, match=message):
            descriptor(make_noise(shape), [side])
