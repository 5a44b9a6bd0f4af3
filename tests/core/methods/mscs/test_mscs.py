import json
from dataclasses import replace

import numpy as np
import pytest
from skimage.filters import threshold_otsu
from sklearn.metrics import balanced_accuracy_score

from classifier_core.features.mscs.extractor import MEAN, PLAIN, STRETCHED
from classifier_core.features.table import Features
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.mscs.method import VOTE_PART, Mscs, combine_votes
from classifier_core.methods.mscs.routing import fit_threshold
from classifier_core.methods.mscs.tables import build_agreement_table
from classifier_core.serialization import deserialize_value, serialize_value


def generate_cells(n, seed=0, signal=3.0, n_classes=3):
    """Half are dim. Only the right block holds the class, and the groups code it differently."""
    rng = np.random.default_rng(seed)
    labels, bright = np.arange(n) % n_classes, rng.random(n) < 0.5
    plain, stretched = rng.normal(size=(2, n, 24))
    plain[bright, labels[bright] % 24] += signal
    stretched[~bright, (labels[~bright] + 1) % min(n_classes, 24)] += signal
    means = np.where(bright, 120, 30) + rng.normal(0, 5, n)
    features = Features.from_chunks({MEAN: means[:, None], PLAIN: plain, STRETCHED: stretched})
    return TrainingSet(
        features, labels, n_classes, np.arange(n), np.arange(n) // n_classes % 3, seed
    )


@pytest.fixture(scope="module")
def fit_result():
    return Mscs().fit(generate_cells(600))


def test_each_intensity_group_is_learnt_from_its_own_features(fit_result):
    new = generate_cells(300, seed=1)
    prediction = fit_result.predictor.predict(new.features)
    assert np.mean(prediction.labels == new.labels) > 0.9
    assert prediction.scores.shape == (300, 3, 3)
    assert list(prediction.parts) == list(fit_result.inner.parts)
    assert len(fit_result.predictor.stage_2[1].scaling.centre) == 27


def test_a_stored_model_predicts_one_image_as_it_does_a_batch(fit_result):
    arrays, new = [], generate_cells(6, seed=1).features
    restored = deserialize_value(
        json.loads(json.dumps(serialize_value(fit_result.predictor, arrays))), arrays.__getitem__
    )
    single_scores = [
        restored.predict(new.select_rows(slice(row, row + 1))).scores[0] for row in range(6)
    ]
    np.testing.assert_allclose(single_scores, fit_result.predictor.predict(new).scores, atol=1e-9)


def test_stage_2_does_not_receive_the_labels():
    noise = generate_cells(600, signal=0)
    assert np.mean(Mscs().fit(noise).inner.labels == noise.labels) < 0.42


@pytest.mark.parametrize("n_classes", [2, 30])
def test_twelve_images_a_class_share_one_stage_1(n_classes):
    training = generate_cells(12 * n_classes, signal=6, n_classes=n_classes)
    dim = np.flatnonzero(training.features.read_block(MEAN)[:, 0] < 75)[: 6 * n_classes]
    small = replace(
        training, features=training.features.select_rows(dim), labels=training.labels[dim]
    )
    fit = Mscs().fit(replace(small, folds=np.arange(len(dim)) % 3))
    assert len(fit.predictor.stage_1) == 1
    assert fit.predictor.stage_1[0][0].children.any()
    assert np.isfinite(fit.inner.scores).all()


def test_black_images_and_a_class_missing_from_a_fold_still_give_a_model():
    features = Features.from_images(Mscs().build_extractors(), [np.zeros((9, 9), np.uint8)] * 12)
    labels = np.array([0] * 6 + [1] * 4 + [3] * 2)
    fit = Mscs().fit(TrainingSet(features, labels, 4, np.arange(12), np.arange(12) // 4, 0))
    assert np.isfinite(fit.inner.scores).all()
    assert 2 not in fit.predictor.predict(features).labels
    assert Mscs().build_tables(labels, fit.inner)[0].rows[0][2] is None


def test_its_learners_can_be_tuned():
    fit = Mscs(tuning_evaluations=3).fit(replace(generate_cells(60), refit=False))
    assert fit.predictor is None
    assert [len(tuning.trace) for tuning in fit.details.tuning.values()] == [3] * 6
    assert set(fit.details.tuning) < set(fit.inner.parts)


def test_the_majority_wins_and_the_tree_breaks_a_three_way_tie():
    tree, network, svm = np.array([[3, 1, 1], [3, 1, 2], [2, 2, 1], [2, 1, 2]]).T
    assert combine_votes(tree, network, svm).tolist() == [1, 3, 2, 2]


def test_without_an_intensity_column_the_threshold_is_otsus():
    means = np.random.default_rng(0).gamma(2, 20, 500).astype(np.uint8)
    threshold, _ = fit_threshold(means, None)
    np.testing.assert_array_equal(means > threshold, means > threshold_otsu(means))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["intermediate", " Intermediate", "POSITIVE", "positive", "positive"], 25),
        (["weak", "weak", "strong", "", "strong"], 25),
        (["intermediate", "intermediate", "positive", "negative", "positive"], 25),
        (["positive"] * 5, 115),
        (["1", "2", "3", "4", "5"], 115),
    ],
)
def test_an_intensity_column_of_two_groups_fits_the_threshold(column, expected):
    assert fit_threshold(np.array([10.0, 20, 30, 200, 210]), column)[0] == expected


def test_the_table_gives_mean_class_accuracy_for_each_intensity_group(fit_result):
    labels, bright = generate_cells(600).labels, fit_result.inner.extras["bright"]
    rows = Mscs().build_tables(labels, fit_result.inner)[0].rows
    expected = [
        balanced_accuracy_score(labels[group], fit_result.inner.labels[group])
        for group in (~bright, bright, slice(None))
    ]
    assert len(rows) == 7
    assert rows[-1] == [VOTE_PART, *map(pytest.approx, expected)]


def test_the_agreement_table_counts_each_image_once():
    truth, tree, network, svm = np.array(
        [[1, 1, 1, 1], [0, 1, 1, 1], [2, 0, 2, 2], [2, 0, 0, 2], [1, 1, 0, 2]]
    ).T
    assert [row[1:] for row in build_agreement_table("", truth, tree, network, svm).rows] == [
        [2, 1, 1, 0.5],
        [1, 1, 0, 1],
        [1, 0, 1, 0],
        [0, 0, 0, None],
        [1, 1, 0, 1],
    ]
