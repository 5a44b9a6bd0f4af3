from itertools import combinations

import numpy as np
import pytest

from classifier_core.annotations.geometry import find_overlapping_pairs, round_to_pixels
from classifier_core.detection import box_maps, training
from classifier_core.detection.channels import apply_symmetry
from classifier_core.detection.network import ConvolutionalNetwork

BOXES = np.array([[3.0, 5, 21, 17], [39, 10, 51, 40], [10, 27, 17, 35]])


def test_gradients_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    initial = ConvolutionalNetwork.create_random(4, 5, rng)
    network = ConvolutionalNetwork(
        [weights.astype(float) for weights in initial.weights],
        [rng.normal(0, 0.1, biases.shape) for biases in initial.biases],
    )
    images, output_gradient = rng.normal(size=(2, 24, 32, 4)), rng.normal(size=(2, 6, 8, 5))
    gradients = network.compute_gradients(network.forward(images), output_gradient)
    for parameter, gradient in zip(network.weights + network.biases, gradients, strict=True):
        step, before = 1e-8 * rng.normal(size=parameter.shape), network.forward(images)[-1]
        parameter += step
        change = ((network.forward(images)[-1] - before) * output_gradient).sum()
        assert change == pytest.approx((gradient * step).sum(), rel=1e-3)


def test_a_field_run_in_tiles_gives_the_same_maps(monkeypatch):
    rng = np.random.default_rng(0)
    network, inputs = (
        ConvolutionalNetwork.create_random(4, 5, rng),
        rng.normal(size=(132, 160, 4)).astype(np.float32),
    )
    expected = training.predict_maps(network, inputs)
    monkeypatch.setattr(training, "TILE_SIDE", 12)
    np.testing.assert_allclose(training.predict_maps(network, inputs), expected, atol=1e-5)


@pytest.mark.parametrize("symmetry", range(8))
def test_transformed_maps_decode_to_the_boxes_of_the_transformed_field(symmetry):
    expected = []
    for x0, y0, x1, y1 in BOXES.astype(int):
        mask = np.zeros((48, 64), bool)
        mask[y0:y1, x0:x1] = True
        rows, cols = np.nonzero(apply_symmetry(mask, symmetry))
        expected.append([cols.min(), rows.min(), cols.max() + 1, rows.max() + 1])
    boxes, _ = box_maps.decode_boxes(
        box_maps.transform_maps(box_maps.encode_boxes(BOXES, 64, 48), symmetry)
    )
    assert sorted(boxes.round().tolist()) == sorted(expected)


def test_overlapping_pairs_match_a_brute_force_search():
    rng = np.random.default_rng(0)
    top_left = rng.integers(0, 60, (80, 2))
    boxes = np.hstack([top_left, top_left + rng.integers(1, 15, (80, 2))])
    expected = [
        (a, b)
        for a, b in combinations(range(80), 2)
        if (boxes[a, :2] < boxes[b, 2:]).all() and (boxes[b, :2] < boxes[a, 2:]).all()
    ]
    assert list(zip(*find_overlapping_pairs(boxes), strict=True)) == expected


def test_boxes_are_kept_inside_the_image_and_never_empty():
    boxes = np.array([[-5, -5, 3.4, 4.6], [30, 30, 40, 40]])
    assert round_to_pixels(boxes, 20, 10) == [(0, 0, 3, 5), (19, 9, 20, 10)]
