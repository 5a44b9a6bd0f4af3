import numpy as np
import pytest

from classifier_core.labelling.label_errors import find_label_errors


def build_clusters(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    points = 0.6 * np.eye(8)[labels] + np.random.default_rng(0).normal(0, 0.08, (len(labels), 8))
    return points.astype(np.float32), [f"class {label}" for label in labels]


def test_planted_errors_are_listed_with_their_true_class():
    points, labels = build_clusters([50, 50, 12])
    expected = {3: "class 0", 60: "class 1", 105: "class 2"}
    labels[3], labels[60], labels[105] = "class 2", "class 0", "class 1"
    labels[0] = labels[70] = None
    errors = find_label_errors(points, labels, np.arange(len(labels)))
    assert {error.row: error.suggested_label for error in errors} == expected
    assert all(0.5 <= error.probability <= 1 for error in errors)


def test_a_mislabelled_patient_cannot_confirm_their_own_labels():
    points, labels = build_clusters([60, 60])
    points[:10, 7] += 0.5
    labels[:10] = ["class 1"] * 10
    errors = find_label_errors(points, labels, np.arange(120) // 10)
    assert sorted(error.row for error in errors) == list(range(10))
    assert find_label_errors(points, labels, np.arange(120)) == []


def test_a_class_from_one_patient_is_not_disputed():
    points, labels = build_clusters([40, 40, 10])
    assert find_label_errors(points, labels, np.arange(90) // 10) == []


def test_nothing_is_listed_if_the_labels_cannot_be_predicted():
    points, labels = build_clusters([60, 60])
    shuffled = np.random.default_rng(1).permutation(labels).tolist()
    assert find_label_errors(points, shuffled, np.arange(120)) == []


@pytest.mark.parametrize(
    ("labels", "groups"),
    [
        ([None] * 4, [0, 1, 2, 3]),
        (["a"] * 4, [0, 1, 2, 3]),
        (["a", "a", "b", "b"], [0, 0, 0, 0]),
        (["a", "b", None, None], [0, 1, 2, 3]),
    ],
)
def test_too_few_labels_or_groups_give_an_empty_list(labels, groups):
    assert find_label_errors(np.eye(4, dtype=np.float32), labels, np.array(groups)) == []
