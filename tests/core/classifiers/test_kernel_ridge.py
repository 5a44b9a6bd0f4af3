import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from classifier_core.classifiers.kernel_ridge import (
    compute_exact_held_out_scores,
    fit_exact_kernel_ridge,
    fit_kernel_ridge,
)


def build_problem(n_rows):
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(n_rows, 30)) / 10).astype(np.float16).astype(np.float32)
    targets = np.eye(3)[points[:, :3].argmax(axis=1)]
    return points, targets, rng.uniform(0.3, 3, n_rows), np.arange(n_rows) % 3


def test_with_every_row_a_landmark_each_fold_matches_scikit_learns_kernel_ridge():
    points, targets, weights, folds = build_problem(150)
    _, held_out = fit_kernel_ridge(points, targets, weights, folds, landmarks=points, ridge=0.05)
    exact = compute_exact_held_out_scores(
        rbf_kernel(points, gamma=1), targets, weights, folds, 0.05
    )
    for fold in range(3):
        train_mask = folds != fold
        oracle = KernelRidge(alpha=0.05, kernel="rbf", gamma=1)
        expected = oracle.fit(points[train_mask], targets[train_mask], weights[train_mask]).predict(
            points[~train_mask]
        )
        np.testing.assert_allclose(exact[~train_mask], expected, atol=1e-3)
        np.testing.assert_allclose(held_out[~train_mask], expected, atol=5e-3)


def test_with_fewer_landmarks_it_matches_ridge_on_scikit_learns_nystroem_map():
    points, targets, weights, folds = build_problem(1300)
    model, _ = fit_kernel_ridge(points, targets, weights, folds, landmarks=points[:600], ridge=0.05)
    mapping = Nystroem(gamma=1, n_components=600).fit(points[:600].astype(float))
    design = mapping.transform(points.astype(float))
    expected = Ridge(0.05, fit_intercept=False).fit(design, targets, weights).predict(design)
    np.testing.assert_allclose(model.predict_scores(points), expected, atol=5e-3)


def test_a_folds_scores_ignore_its_own_labels():
    points, targets, weights, folds = build_problem(150)
    changed = np.where((folds == 0)[:, None], np.roll(targets, 1, axis=1), targets)
    first, second = (
        fit_kernel_ridge(points, fold_targets, weights, folds, landmarks=points[:60], ridge=0.05)[1]
        for fold_targets in (targets, changed)
    )
    np.testing.assert_allclose(first[folds == 0], second[folds == 0], atol=1e-3)


def test_thousands_of_identical_rows_score_their_class_frequencies():
    points, targets = np.zeros((6000, 4), np.float32), np.eye(2)[(np.arange(6000) % 4 == 0) * 1]
    model, _ = fit_kernel_ridge(
        points, targets, np.ones(6000), np.arange(6000) % 3, landmarks=points[:300], ridge=0.03
    )
    assert model.predict_scores(points[:1])[0] == pytest.approx([0.75, 0.25], abs=0.01)


def test_the_dual_fit_matches_scikit_learns_kernel_ridge():
    points, targets, weights, folds = build_problem(300)
    model, held_out = fit_exact_kernel_ridge(points, targets, weights, folds, 0.05)
    oracle = KernelRidge(alpha=0.05, kernel="rbf", gamma=1)
    expected = oracle.fit(points, targets, weights).predict(points / 2)
    np.testing.assert_allclose(model.predict_scores(points / 2), expected, atol=1e-3)
    is_training = folds != 1
    oracle.fit(points[is_training], targets[is_training], weights[is_training])
    expected = oracle.predict(points[~is_training])
    np.testing.assert_allclose(held_out[~is_training], expected, atol=1e-3)


def test_each_of_many_uneven_folds_matches_a_fit_without_its_rows():
    points, targets, weights, _ = build_problem(200)
    folds = 2 * np.random.default_rng(1).integers(0, 13, len(points))
    arrays, options = (points, targets, weights, folds), {"landmarks": points[:50], "ridge": 0.05}
    _, held_out = fit_kernel_ridge(*arrays, **options)
    for fold in np.unique(folds):
        model, _ = fit_kernel_ridge(*(array[folds != fold] for array in arrays), **options)
        expected = model.predict_scores(points[folds == fold])
        np.testing.assert_allclose(held_out[folds == fold], expected, atol=1e-3)
