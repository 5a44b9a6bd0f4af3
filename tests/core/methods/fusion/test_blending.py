import numpy as np
import pytest

from classifier_core.methods.fusion.blending import choose_backbone_fraction, fit_class_correction

ROW_COUNT = 600


def choose_fraction(descriptor_noise, backbone_noise, group_size=1):
    rng = np.random.default_rng(0)
    targets = np.eye(3)[np.arange(ROW_COUNT) % 3]
    scores = [targets + rng.normal(0, s, targets.shape) for s in (descriptor_noise, backbone_noise)]
    groups = np.arange(ROW_COUNT) // group_size
    return choose_backbone_fraction(*scores, targets, np.ones(ROW_COUNT), groups, rng)


@pytest.mark.parametrize(("descriptor_noise", "backbone_noise"), [(1, 1), (1, 0.5), (0.5, 2)])
def test_the_fraction_is_near_the_inverse_variance_weight(descriptor_noise, backbone_noise):
    expected = backbone_noise**-2 / (backbone_noise**-2 + descriptor_noise**-2)
    assert choose_fraction(descriptor_noise, backbone_noise) == pytest.approx(expected, abs=0.12)


def test_few_large_groups_lower_the_backbones_fraction():
    assert choose_fraction(1, 1, group_size=60) < choose_fraction(1, 1) - 0.03


def measure_corrected_accuracy(distort_scores):
    """Return the accuracy on new rows without distortion, with it, and after the correction."""
    rng = np.random.default_rng(0)
    truth = np.arange(6000) % 3
    targets = np.eye(3)[truth]
    clean = targets + rng.normal(0, 0.4, targets.shape)
    scores = distort_scores(clean)
    mixing, offsets = fit_class_correction(
        scores[:3000], targets[:3000], np.ones(3000), np.arange(3000)
    )
    variants = clean, scores, scores @ mixing + offsets
    return [np.mean(each[3000:].argmax(axis=1) == truth[3000:]) for each in variants]


@pytest.mark.parametrize(
    "distort_scores",
    [
        lambda scores: scores + np.array([0.3, 0.3, -0.6]),
        lambda scores: scores @ np.array([[1, 0, 0], [0.7, 0.5, 0], [0, 0, 1]]),
    ],
    ids=["bias", "leak"],
)
def test_the_correction_halves_the_loss_from_a_linear_distortion(distort_scores):
    clean, distorted, corrected = measure_corrected_accuracy(distort_scores)
    assert distorted < clean - 0.1
    assert corrected > (clean + distorted) / 2


def test_uninformative_scores_are_only_centred():
    targets = np.eye(3)[np.arange(ROW_COUNT) % 3]
    scores = np.random.default_rng(0).normal(0, 0.1, targets.shape) - 0.1 * targets
    mixing, offsets = fit_class_correction(
        scores, targets, np.ones(ROW_COUNT), np.arange(ROW_COUNT)
    )
    np.testing.assert_allclose(mixing, np.eye(3), atol=1e-6)
    np.testing.assert_allclose((scores + offsets).mean(axis=0), 1 / 3, atol=1e-3)
