"""Hand-written numerical code against its library equivalent, in CPU time on one thread.

The SVM, the selectors and the papers' descriptors have modules of their own.
"""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from unittest.mock import patch

import numpy as np
from skimage.registration import phase_cross_correlation
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, NearestNeighbors
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.extmath import randomized_range_finder
from threadpoolctl import threadpool_limits

from benchmarks.harness import (
    PEER_HEADINGS,
    Row,
    Table,
    choose_size,
    compare_times,
    format_duration,
    measure_time,
)
from benchmarks.inputs import extract_features, load_labelled_images
from classifier_core.arrays import Array, Image
from classifier_core.classifiers.kernel_ridge import fit_kernel_ridge
from classifier_core.classifiers.knn import Knn
from classifier_core.classifiers.naive_bayes import NaiveBayes
from classifier_core.classifiers.tree import Tree
from classifier_core.classifiers.tuning.gaussian_process import GaussianProcess
from classifier_core.datasets import Picture
from classifier_core.datasets.duplicates.neighbours import find_nearest_neighbours
from classifier_core.datasets.duplicates.phase_correlation import compute_phase_correlation
from classifier_core.datasets.duplicates.spectra import Thumbnail, compute_fingerprints
from classifier_core.evaluation.metrics import compute_auc, compute_roc_points
from classifier_core.features.fusion.blocks import SIDE, SIGMAS
from classifier_core.features.fusion.jet_statistics import GRID_SIDE, QUANTILES
from classifier_core.features.fusion.jets import build_derivative_filters, compute_jets
from classifier_core.methods.fusion.embedding import MAX_DIMENSIONS, compute_principal_basis
from classifier_core.methods.fusion.learners import MAX_LANDMARKS
from classifier_core.methods.patches.predictor import FeatureSubset
from classifier_core.methods.patches.swin_lbp import SwinLbp
from classifier_core.selection.min_max import fit_min_max
from classifier_core.simd.matrix_logarithm import RIDGE, compute_matrix_logarithms
from classifier_core.simd.quantiles import select_quantiles

TRAINING_ROWS, TEST_ROWS = 2000, 1000
#: Five folds, the paper protocol and the final model.
FITS_PER_RUN = 7
#: Prints what importing scikit-learn adds to a process that has already trained Fusion.
_IMPORT_SCRIPT = """
import pathlib, tempfile, time
from classifier_core import train
from classifier_core.datasets.example import write_example
with tempfile.TemporaryDirectory() as directory:
    cells = write_example(pathlib.Path(directory, "cells"), 0, 3, 3)
    train(cells, pathlib.Path(directory, "result"), pretrained=False, folds=2, paper_folds=2)
started = time.process_time()
import sklearn.metrics
print(time.process_time() - started)
"""

_measure_cpu_time = partial(measure_time, repeats=2, clock=time.process_time)


def measure_kernels() -> Table:
    yield PEER_HEADINGS
    images, labels = load_labelled_images("urine-cells")
    method = SwinLbp(patch_sizes=(120,))
    X = FeatureSubset.from_grids(method.list_grids()).read_values(extract_features(method, images))
    X = fit_min_max(X).transform(X)
    import_seconds = float(subprocess.check_output([sys.executable, "-c", _IMPORT_SCRIPT]))
    with threadpool_limits(1), patch.dict(os.environ, PATCHLENS_THREADS="1"):
        yield from _measure_classifiers(X, labels)
        yield from _measure_descriptor_kernels()
        yield _measure_kernel_ridge(X, labels)
        yield _measure_gaussian_process()
        yield _measure_principal_basis(import_seconds)
        yield _measure_roc(import_seconds)
        yield from _measure_duplicate_search(images)


def _compare_calls(
    title: str, ours: Callable[[], object], peer: Callable[[], object], notes: str
) -> Row:
    return compare_times(title, _measure_cpu_time(ours), _measure_cpu_time(peer), notes)


def _measure_classifiers(X: Array, labels: Array) -> Iterator[Row]:
    n_classes, X_test = labels.max() + 1, X[-TEST_ROWS:]
    X, labels = X[:TRAINING_ROWS], labels[:TRAINING_ROWS]
    shape = "{:,} × {}".format(*X.shape)
    knn, peer_knn = Knn(neighbours=10, distance="cityblock"), KNeighborsClassifier(10, p=1)
    yield _compare_calls(
        f"kNN, city-block distance, {shape}",
        lambda: knn.fit(X, labels, n_classes).predict_scores(X_test),
        lambda: peer_knn.fit(X, labels).predict_proba(X_test),
        f"`KNeighborsClassifier`. Urine cells, Swin-LBP's last layer; {TEST_ROWS:,} predictions.",
    )
    yield _compare_calls(
        f"Growing a tree, {shape}",
        lambda: Tree().fit(X, labels, n_classes),
        lambda: DecisionTreeClassifier(min_samples_split=10, random_state=0).fit(X, labels),
        "`DecisionTreeClassifier`, which has no twoing and cannot be cut back to a split count.",
    )

    def score_peer_densities(column: int = 0) -> None:
        for label, widths in enumerate(bandwidths):
            density = KernelDensity(bandwidth=widths[column], rtol=1e-4)
            density.fit(X[labels == label, column, None]).score_samples(X_test[:, column, None])

    bandwidths = [
        1.06 * X[labels == label].std(axis=0) * (labels == label).sum() ** -0.2 + 1e-6
        for label in np.unique(labels)
    ]
    columns = range(0, X.shape[1], 30)
    peer_seconds = [_measure_cpu_time(partial(score_peer_densities, each)) for each in columns]
    yield compare_times(
        f"Kernel naive Bayes, {shape}",
        _measure_cpu_time(lambda: NaiveBayes().fit(X, labels, n_classes).predict_scores(X_test)),
        float(np.mean(peer_seconds)) * X.shape[1],
        f"`KernelDensity` for each class and feature, extrapolated from {len(columns)} features.",
    )


def _measure_descriptor_kernels() -> Iterator[Row]:
    """Time Fusion's SIMD kernels on a batch of 32 images, with the extractor's shapes."""
    rng = np.random.default_rng(0)
    views = rng.standard_normal((32, SIDE, SIDE), np.float32)
    maps = rng.standard_normal((32, 45, GRID_SIDE**2), np.float32)
    moments = maps @ maps.transpose(0, 2, 1) / GRID_SIDE**2
    filters = [build_derivative_filters(SIDE, sigma, GRID_SIDE) for sigma in SIGMAS]
    transposed = [np.ascontiguousarray(each.transpose(0, 2, 1)) for each in filters]

    def multiply_filters() -> None:
        for along_y, along_x in zip(filters, transposed, strict=True):
            for y_order in range(3):
                filtered = along_y[y_order] @ views
                for x_order in range(3 - y_order):
                    np.matmul(filtered, along_x[x_order])

    def decompose_moments() -> Array:
        values, vectors = np.linalg.eigh(moments)
        return (vectors * np.log(values + RIDGE)[:, None]) @ vectors.transpose(0, 2, 1)

    def compare_batches(
        title: str, ours: Callable[[], object], peer: Callable[[], object], notes: str
    ) -> Row:
        def time_image(function: Callable[[], object]) -> float:
            return _measure_cpu_time(function, repeats=20) / len(views)

        return compare_times(f"{title}, per image", time_image(ours), time_image(peer), notes)

    yield compare_batches(
        "Fusion's Gaussian derivatives at four scales",
        lambda: compute_jets(views, SIGMAS, GRID_SIDE),
        multiply_filters,
        "numpy's matrix products.",
    )
    yield compare_batches(
        "Quantiles of 45 maps",
        lambda: select_quantiles(maps, QUANTILES),
        lambda: np.sort(maps),
        "`numpy.sort`.",
    )
    yield compare_batches(
        "Logarithm of a 45 × 45 matrix",
        lambda: compute_matrix_logarithms(moments),
        decompose_moments,
        "`numpy.linalg.eigh`.",
    )


def _measure_kernel_ridge(X: Array, labels: Array) -> Row:
    points = (X / np.sqrt(2 * X.var(axis=0).sum())).astype(np.float32)
    targets, folds = np.eye(labels.max() + 1, dtype=np.float32)[labels], np.arange(len(X)) % 3
    landmarks, weights = points[:MAX_LANDMARKS], np.ones(len(X))

    def fit_peer() -> None:
        design = Nystroem(gamma=1, n_components=len(landmarks)).fit(landmarks).transform(points)
        for fold in range(3):
            model = Ridge(0.03, fit_intercept=False)
            model.fit(design[folds != fold], targets[folds != fold]).predict(design[folds == fold])
        Ridge(0.03, fit_intercept=False).fit(design, targets)

    return _compare_calls(
        f"Kernel ridge, three folds and a refit, {len(X):,} rows",
        lambda: fit_kernel_ridge(points, targets, weights, folds, landmarks=landmarks, ridge=0.03),
        fit_peer,
        f"`Nystroem` once, with the same {MAX_LANDMARKS:,} landmarks, and `Ridge`.",
    )


def _measure_gaussian_process() -> Row:
    rng = np.random.default_rng(0)
    coordinates, candidates = rng.random((100, 4)), rng.random((400, 4))
    values = np.sin(5 * coordinates).sum(axis=1) + rng.normal(0, 0.1, len(coordinates))

    def run_ours() -> None:
        process = GaussianProcess(np.zeros(4, bool))
        for count in range(5, 100):
            process.fit(coordinates[:count], values[:count])
            process.predict(candidates)

    def run_peer() -> None:
        kernel, optimised_count = ConstantKernel() * Matern([0.15] * 4, nu=2.5), 0
        kernel += WhiteKernel(0.01)
        for count in range(5, 100):
            optimiser = None
            if count >= 1.2 * optimised_count:
                optimiser, optimised_count = "fmin_l_bfgs_b", count
            process = GaussianProcessRegressor(kernel, optimizer=optimiser, normalize_y=True)
            kernel = process.fit(coordinates[:count], values[:count]).kernel_
            process.predict(candidates, return_std=True)

    with warnings.catch_warnings(action="ignore"):
        return _compare_calls(
            "Gaussian process, the 95 fits of one search",
            run_ours,
            run_peer,
            "`GaussianProcessRegressor`, which has no categorical axes, with its hyperparameters "
            "optimised equally often.",
        )


def _measure_principal_basis(import_seconds: float) -> Row:
    rng = np.random.default_rng(0)
    # The shape of Fusion's default blocks in one fold of fetal-planes.
    rows = rng.standard_normal(choose_size((1265, 3213), smoke=(800, 900)), np.float32)
    ours = FITS_PER_RUN * _measure_cpu_time(lambda: compute_principal_basis(rows, rng))
    peer = FITS_PER_RUN * _measure_cpu_time(
        lambda: randomized_range_finder(
            rows.T, size=MAX_DIMENSIONS, n_iter=1, power_iteration_normalizer="LU", random_state=0
        )
    )
    return compare_times(
        "Randomised PCA, a run's seven fits of {:,} × {:,}".format(*rows.shape),
        ours,
        peer + import_seconds,
        f"`randomized_range_finder` ({format_duration(peer)}), and importing scikit-learn "
        f"({format_duration(import_seconds)}), which a Fusion run does not otherwise load.",
    )


def _measure_roc(import_seconds: float) -> Row:
    rng = np.random.default_rng(0)
    arrays = rng.random(100_000) < 0.2, rng.random(100_000)
    peer = _measure_cpu_time(lambda: (roc_auc_score(*arrays), roc_curve(*arrays)))
    return compare_times(
        "ROC curve and AUC, 100,000 rows",
        _measure_cpu_time(lambda: (compute_auc(*arrays), compute_roc_points(*arrays))),
        peer + import_seconds,
        f"`roc_auc_score` and `roc_curve` ({format_duration(peer)}), and the same import.",
    )


def _measure_duplicate_search(images: list[Image]) -> Iterator[Row]:
    thumbnails = [Thumbnail.from_image(Picture.from_array(pixels)) for pixels in images]
    fingerprints = compute_fingerprints(thumbnails)
    # Ten noisy versions of each real fingerprint make a large dataset.
    noise = np.random.default_rng(0).normal(0, 20, (10, *fingerprints.shape))
    fingerprints = np.vstack(list(np.clip(fingerprints + noise, -127, 127).astype(np.int8)))
    index = NearestNeighbors(n_neighbors=17).fit(fingerprints.astype(np.float32))
    queries = fingerprints[::50].astype(np.float32)
    yield compare_times(
        f"Nearest fingerprints among {len(fingerprints):,}",
        _measure_cpu_time(
            lambda: find_nearest_neighbours(fingerprints, fingerprints, 17, 0.65), repeats=1
        ),
        50 * _measure_cpu_time(lambda: index.kneighbors(queries)),
        "`NearestNeighbors`, extrapolated from every 50th query. It is exact, and ours is "
        "approximate above 12,000. Urine cells' fingerprints, with noise.",
    )
    pairs = [
        (first, second)
        for first, second in pairwise(sorted(thumbnails, key=lambda each: each.grey.shape))
        if first.grey.shape == second.grey.shape
    ][:: choose_size(20, smoke=1)]
    yield _compare_calls(
        f"Phase correlation of {len(pairs):,} pairs",
        lambda: [compute_phase_correlation(*pair, 0.33, 24) for pair in pairs],
        lambda: [phase_cross_correlation(a.grey, b.grey, upsample_factor=10) for a, b in pairs],
        "`phase_cross_correlation`, which searches shifts but not zooms. Urine cells.",
    )
