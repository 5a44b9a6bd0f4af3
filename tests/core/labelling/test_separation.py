import numpy as np
import pytest

from classifier_core.labelling.separation import analyse_separation

ROW_COUNT = 360
GROUPS = np.arange(ROW_COUNT) // 6
CLASSES = GROUPS % 3


def build_points(class_distance=1.0):
    """Return points in which the images of a patient are much alike."""
    rng = np.random.default_rng(0)
    patients = rng.normal(0, 0.15, (GROUPS.max() + 1, 12))[GROUPS]
    points = class_distance * np.eye(12)[CLASSES] + patients + rng.normal(0, 0.08, patients.shape)
    return points.astype(np.float32)


def list_separations(points, values, labels=CLASSES, **options):
    names = [None if label < 0 else str(label) for label in labels]
    report = analyse_separation(points, names, GROUPS, {"site": list(map(str, values))}, **options)
    assert report.tested_columns == ["site"]
    return [(each.kind, each.value) for each in report.separations]


@pytest.mark.parametrize("value_count", [2, 3, 10])
@pytest.mark.parametrize("seed", range(3))
def test_columns_that_are_random_or_follow_the_patient_or_class_raise_no_alarm(value_count, seed):
    rng, points = np.random.default_rng(seed), build_points()
    random = rng.integers(value_count, size=ROW_COUNT)
    noisy_class = np.where(rng.random(ROW_COUNT) < 0.1, random, CLASSES)
    for values in (random, random[GROUPS], CLASSES, noisy_class):
        assert list_separations(points, values) == []
    assert list_separations(points, CLASSES, np.where(GROUPS < 9, CLASSES, -1)) == []


@pytest.mark.parametrize(("class_distance", "expected"), [(0.3, "dominant"), (3, "outlying")])
def test_a_site_is_compared_with_the_classes(class_distance, expected):
    points, sites = build_points(class_distance), GROUPS // 3 % 2
    points[:, 11] += sites
    assert list_separations(points, sites)[0][0] == expected


@pytest.mark.parametrize("is_labelled", [True, False])
def test_only_the_shifted_batch_lies_apart(is_labelled):
    points, batches = build_points(), GROUPS // 12
    points[batches == 3, 11] += 2
    labels = CLASSES if is_labelled else np.where(batches == 3, -1, CLASSES)
    assert list_separations(points, batches, labels) == [("outlying", "3")]


def test_one_distant_patient_is_reported_only_as_an_upload():
    points, uploads = build_points(), GROUPS < 2
    assert list_separations(points, uploads, batch_column="site") == []
    points[uploads, 11] += 2 * (-1) ** GROUPS[uploads]
    assert list_separations(points, uploads) == []
    assert list_separations(points, uploads, batch_column="site") == [("distant", "True")]


def test_an_upload_of_a_new_class_is_not_an_outlying_batch():
    assert list_separations(build_points(), CLASSES == 2, batch_column="site") == []
