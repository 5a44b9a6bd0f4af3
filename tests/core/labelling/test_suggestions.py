import numpy as np
import pytest

from classifier_core.labelling.acquisition import NOISE_VARIANCE, _select_greedily
from classifier_core.labelling.suggestions import suggest_labels


def generate_clusters(sizes, spread=0.05, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    points = 0.6 * np.eye(8)[truth] + rng.normal(0, spread, (len(truth), 8))
    return points.astype(np.float32), truth, np.arange(len(truth))


def reveal_labels(truth, rows):
    return [str(label) if row in rows else None for row, label in enumerate(truth)]


def test_greedy_selection_equals_explicit_conditioning():
    rng = np.random.default_rng(0)
    basis, weights = rng.normal(size=(30, 30)), rng.uniform(size=(3, 30))
    covariance = basis @ basis.T / 30
    current, expected = covariance, []
    for step in range(12):
        step_weights = weights[step % 3]
        updates = [np.outer(c, c) / (c[i] + NOISE_VARIANCE) for i, c in enumerate(current)]
        gains = step_weights * [update.diagonal() @ step_weights for update in updates]
        gains[expected] = -1
        expected.append(gains.argmax())
        current = current - updates[expected[-1]]
    assert _select_greedily(covariance, weights, np.arange(30), np.zeros(30), 12) == expected


def test_the_first_requests_reach_every_cluster():
    points, truth, groups = generate_clusters([200, 50, 30, 20])
    requested = suggest_labels(points, [None] * len(truth), groups, count=5).requested_rows
    assert set(truth[requested]) == {0, 1, 2, 3}


def test_an_unseen_rare_class_is_requested():
    points, truth, groups = generate_clusters([300, 300, 3], spread=0.1)
    labels = reveal_labels(truth, {*range(10), *range(300, 310)})
    assert 2 in truth[suggest_labels(points, labels, groups, count=10).requested_rows]


def test_requests_lie_near_the_class_boundary():
    points, truth, groups = generate_clusters([300, 300], spread=0.2)
    labels = reveal_labels(truth, set(range(0, 600, 10)))
    requested = suggest_labels(points, labels, groups, count=20).requested_rows
    distances = np.abs(points[:, 0] - points[:, 1])
    assert np.median(distances[requested]) < np.median(distances) / 2


@pytest.mark.parametrize("spread", [0.1, 0.3, None])
def test_probabilities_match_the_accuracy(spread):
    points, truth, groups = generate_clusters([300] * 3, spread or 0.1)
    if spread is None:
        truth = np.random.default_rng(0).permutation(truth)
    suggestions = suggest_labels(points, reveal_labels(truth, set(range(0, 900, 3))), groups)
    rows = suggestions.class_indices >= 0
    accuracy = np.mean(suggestions.class_indices[rows] == truth[rows])
    assert suggestions.probabilities[rows].mean() == pytest.approx(accuracy, abs=0.08)


@pytest.mark.parametrize("labelled", [set(), {0}, {0, 1}, {0, 10}, set(range(19)), set(range(20))])
def test_any_number_of_labels_requests_every_other_image_once(labelled):
    points, truth, groups = generate_clusters([10, 10])
    suggestions = suggest_labels(points, reveal_labels(truth, labelled), groups)
    others = sorted(set(range(20)) - labelled)
    assert sorted(suggestions.requested_rows) == others
    has_two_classes = len({truth[row] for row in labelled}) == 2
    expected = [str(truth[row]) if has_two_classes else None for row in others]
    assert list(map(suggestions.get_label, others)) == expected


def test_copies_and_skipped_images_are_not_requested():
    points, truth, groups = generate_clusters([5, 5])
    points[1], points[3], points[7] = points[0], points[2], points[6]
    suggestions = suggest_labels(points, reveal_labels(truth, {0, 5}), groups, skipped_rows=[3])
    assert sorted(suggestions.requested_rows) == [4, 6, 8, 9]


def test_requests_are_spread_over_patients():
    points, truth, _ = generate_clusters([200, 200], spread=0.2)
    groups = np.where(np.arange(400) % 4, 0, np.arange(400))
    labels = reveal_labels(truth, set(range(1, 400, 20)))
    requested = suggest_labels(points, labels, groups, count=20).requested_rows
    ungrouped = suggest_labels(points, labels, np.arange(400), count=20).requested_rows
    assert np.mean(groups[requested] == 0) < 0.5 < np.mean(groups[ungrouped] == 0)


def test_the_test_sample_is_scored_and_never_trained_on():
    points, truth, groups = generate_clusters([20, 20])
    test_rows, labels = [1, 2, 3, 21, 22], reveal_labels(truth, {0, 5, 20, 25})
    blind = suggest_labels(points, labels, groups, test_rows=test_rows)
    labels[1], labels[2], labels[21], labels[22] = "0", "1", "1", "other"
    scored = suggest_labels(points, labels, groups, test_rows=test_rows)
    np.testing.assert_array_equal(scored.probabilities, blind.probabilities)
    assert scored.get_label(3) is None
    assert not set(test_rows) & set(scored.requested_rows)
    assert blind.test_score is None
    assert scored.test_score.balanced_accuracy == pytest.approx((1 + 0.5 + 0) / 3)
