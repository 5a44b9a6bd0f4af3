"""Chi-square, NCA and INCA against scipy, ncfs and scikit-learn."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from ncfs import NCFS
from scipy.stats import chi2
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.harness import PEER_HEADINGS, Table, choose_size, compare_times, measure_time
from benchmarks.inputs import extract_features, load_labelled_images
from benchmarks.training import build_training_set
from classifier_core.arrays import Array
from classifier_core.evaluation.folds import assign_folds
from classifier_core.methods.patches.pfp_lhcinca import PfpLhcinca
from classifier_core.methods.patches.predictor import FeatureSubset
from classifier_core.methods.patches.swin_lbp import SwinLbp
from classifier_core.parallel import count_cores, split_range
from classifier_core.selection.chi_square import ChiSquareResult, compute_chi_square
from classifier_core.selection.inca import sweep_sizes
from classifier_core.selection.min_max import fit_min_max
from classifier_core.selection.nca import fit_nca_weights, rank_by_weight

#: The size of PFP-LHCINCA's own dataset.
ROW_COUNT = choose_size(671, smoke=40)
BUDGET_ROW_COUNT = choose_size(2000, smoke=36)
#: Without an iteration limit, ncfs takes minutes.
NCFS_ITERATIONS = choose_size(40, smoke=1)
#: The peer is timed at every this many of INCA's sizes.
INCA_SIZE_STEP = choose_size(10, smoke=450)


def measure_selectors() -> Table:
    yield PEER_HEADINGS
    images, labels = load_labelled_images("fetal-planes", ROW_COUNT)
    features, grids = extract_features(PfpLhcinca(), images), PfpLhcinca().list_grids()
    blocks = [features.read_block(grid.name) for grid in grids]

    def rank_features() -> Array:
        return ChiSquareResult.concatenate(
            [compute_chi_square(block, labels) for block in blocks]
        ).select_best(1000)

    X = FeatureSubset.from_grids(grids).select_columns(rank_features()).read_values(features)
    X = fit_min_max(X).transform(X)
    ranked = X[:, rank_by_weight(fit_nca_weights(X, labels))]
    folds = assign_folds(labels, np.arange(ROW_COUNT), 10, seed=0)
    yield compare_times(
        f"Chi-square, {ROW_COUNT} × {sum(block.shape[1] for block in blocks):,}",
        measure_time(rank_features, 3),
        _measure_peer_chi_square(blocks, labels),
        "The same test by numpy's quantiles and `bincount` on many columns at once.",
    )
    yield compare_times(
        f"NCA, {ROW_COUNT} × 1,000",
        measure_time(lambda: fit_nca_weights(X, labels), 3),
        *_measure_peer_nca(X, labels),
    )
    yield compare_times(
        f"INCA, {ROW_COUNT} rows, 901 sizes",
        measure_time(lambda: sweep_sizes(ranked, labels, folds, 100), 3),
        *_measure_peer_inca(ranked, labels, folds),
    )


def _compute_peer_chi_square(X: Array, labels: Array) -> Array:
    n_classes, width = labels.max() + 1, X.shape[1]
    edges = np.quantile(X, np.arange(1, 10) / 10, axis=0, method="inverted_cdf")
    bins = (X[None] > edges[:, None]).sum(axis=0, dtype=np.uint8)
    cells = (10 * np.arange(width) + bins) * n_classes + labels[:, None]
    counts = np.bincount(cells.ravel(), minlength=10 * width * n_classes).reshape(width, 10, -1)
    sizes = counts.sum(axis=2, keepdims=True)
    expected = sizes * np.bincount(labels) / len(labels)
    statistics = ((counts - expected) ** 2 / np.where(sizes, expected, 1)).sum(axis=(1, 2))
    degrees_of_freedom = ((sizes > 0).sum(axis=(1, 2)) - 1) * (n_classes - 1)
    return -np.log(chi2.sf(statistics, np.maximum(degrees_of_freedom, 1)))


def _measure_peer_chi_square(blocks: list[Array], labels: Array) -> float:
    tiles = [block[:, columns] for block in blocks for columns in split_range(block.shape[1], 1024)]
    with Parallel(count_cores(), prefer="threads") as parallel:
        return measure_time(
            lambda: parallel(delayed(_compute_peer_chi_square)(t, labels) for t in tiles), 2
        )


def _measure_peer_nca(X: Array, labels: Array) -> tuple[float, str]:
    X = np.ascontiguousarray(X, float)
    with warnings.catch_warnings(action="ignore"):
        NCFS(max_iter=1).fit(X[:40, :5].copy(), labels[:40])
    with warnings.catch_warnings(action="always", record=True) as caught:
        seconds = measure_time(lambda: NCFS(max_iter=NCFS_ITERATIONS).fit(X, labels))
    stopped = any("before convergence" in str(warning.message) for warning in caught or ())
    end = f"stopped unconverged after {NCFS_ITERATIONS} iterations" if stopped else "to convergence"
    return seconds, f"`ncfs`, once compiled, {end}. Ours makes its usual five passes."


def _compute_peer_inca_error(X: Array, labels: Array, folds: Array) -> float:
    predicted = cross_val_predict(KNeighborsClassifier(1), X, labels, cv=PredefinedSplit(folds))
    return float(np.mean(predicted != labels))


def _measure_peer_inca(ranked: Array, labels: Array, folds: Array) -> tuple[float, str]:
    sizes = np.arange(100, 1001, INCA_SIZE_STEP)
    jobs = [delayed(_compute_peer_inca_error)(ranked[:, :k], labels, folds) for k in sizes]
    with Parallel(count_cores(), max_nbytes=None) as parallel:
        errors = parallel(jobs)
        seconds = measure_time(lambda: parallel(jobs)) * 901 / len(sizes)
    equal_count = np.isclose(errors, sweep_sizes(ranked, labels, folds).errors[sizes - 1]).sum()
    return seconds, (
        "scikit-learn's 1-NN in ten folds, extrapolated from every tenth size. The errors are "
        f"equal at {equal_count} of those {len(sizes)}."
    )


def measure_nca_budget() -> Table:
    yield "NCA's solver", "Swin-LBP's accuracy"
    images, labels = load_labelled_images("urine-cells")
    features = extract_features(SwinLbp(), images)
    rows, test_rows = np.split(np.arange(len(labels)), [BUDGET_ROW_COUNT])
    training = build_training_set(features.select_rows(rows), labels[rows], rows)
    for method in (SwinLbp(nca_solver="budget"), SwinLbp(nca_solver="full")):
        predictor = method.fit(training).predictor
        assert predictor
        predicted = predictor.predict(features.select_rows(test_rows)).labels
        yield method.nca_solver, f"{np.mean(predicted == labels[test_rows]):.2%}"
