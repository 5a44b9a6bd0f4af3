"""The cross-validated SVM against SVC, and tuning against scikit-optimize with scikit-learn."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import rankdata
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from skopt import gp_minimize
from skopt.space import Categorical, Integer, Real

from benchmarks.harness import PEER_HEADINGS, Row, Table, choose_size, compare_times, measure_time
from benchmarks.inputs import extract_features, load_labelled_images
from classifier_core.arrays import Array
from classifier_core.classifiers.base import Problem, Scaling
from classifier_core.classifiers.catalogue import CLASSIFIER_TITLES, ClassifierName
from classifier_core.classifiers.svm.learner import Svm, estimate_kernel_scale
from classifier_core.classifiers.training import train_classifiers
from classifier_core.evaluation.folds import assign_folds
from classifier_core.methods.patches.pfp_lhcinca import PfpLhcinca
from classifier_core.methods.patches.predictor import FeatureSubset
from classifier_core.methods.patches.swin_lbp import SwinLbp
from classifier_core.parallel import count_cores
from classifier_core.selection.chi_square import ChiSquareResult, compute_chi_square
from classifier_core.selection.min_max import fit_min_max

#: The size of PFP-LHCINCA's own problem, after selection.
TUNING_SHAPE = 671, 498
#: Fewer than a run's 100, as the peer's Gaussian process grows slower with each evaluation.
EVALUATION_COUNT = choose_size(40, smoke=10)


def measure_classifiers() -> Table:
    yield PEER_HEADINGS
    yield _measure_svm()
    yield _measure_tuning()


def _build_problem(X: Array, labels: Array, n_folds: int) -> Problem:
    return Problem(X, labels, labels.max() + 1, assign_folds(labels, np.arange(len(X)), n_folds, 0))


def _measure_svm() -> Row:
    images, labels = load_labelled_images("urine-cells")
    method = SwinLbp(patch_sizes=(120,))
    problem = _build_problem(
        FeatureSubset.from_grids(method.list_grids()).read_values(extract_features(method, images)),
        labels,
        10,
    )
    ours = measure_time(
        lambda: train_classifiers(["svm"], problem, paper="swin-lbp", refit=False), 2
    )
    seconds, test_rows, predicted = _run_svc(problem)
    equal_count = np.sum(Svm().cross_validate(problem)[0][test_rows].argmax(axis=1) == predicted)
    return compare_times(
        "Cubic one-vs-all SVM in ten folds, {:,} × {}".format(*problem.X.shape),
        ours,
        10 * seconds,
        "Urine cells, Swin-LBP's last layer. `SVC`, extrapolated from one fold for each core. "
        f"The predictions are equal for {equal_count:,} of those {len(test_rows):,} cells.",
    )


def _run_svc(problem: Problem) -> tuple[float, Array, Array]:
    """Return the wall time per fit, the held-out row indices, and their predicted classes."""
    X, labels = Scaling.fit(problem.X).transform(problem.X), problem.labels
    scales = [
        estimate_kernel_scale(X, np.where(labels == k, 1, -1), 0) for k in range(problem.n_classes)
    ]

    def predict_fold(train_rows: Array, test_rows: Array) -> Array:
        decisions = [
            SVC(kernel="poly", degree=3, coef0=1, gamma=scale**-2, cache_size=500)
            .fit(X[train_rows], labels[train_rows] == k)
            .decision_function(X[test_rows])
            for k, scale in enumerate(scales)
        ]
        return np.argmax(decisions, axis=0)

    splits = problem.split_folds()[: count_cores()]
    started = time.perf_counter()
    predicted = Parallel(len(splits), prefer="threads")(delayed(predict_fold)(*s) for s in splits)
    seconds = (time.perf_counter() - started) / len(splits)
    return (
        seconds,
        np.concatenate([test_rows for _, test_rows in splits]),
        np.concatenate(predicted),
    )


def _measure_tuning() -> Row:
    images, labels = load_labelled_images("fetal-planes", TUNING_SHAPE[0])
    features, grids = extract_features(PfpLhcinca(), images), PfpLhcinca().list_grids()
    tested = ChiSquareResult.concatenate(
        [compute_chi_square(features.read_block(grid.name), labels) for grid in grids]
    )
    X = (
        FeatureSubset.from_grids(grids)
        .select_columns(tested.select_best(TUNING_SHAPE[1]))
        .read_values(features)
    )
    problem = _build_problem(fit_min_max(X).transform(X), labels, 3)
    errors = {}

    def tune_classifiers() -> None:
        names = list(_PEER_SEARCHES)
        results = train_classifiers(
            names, problem, paper="pfp-lhcinca", evaluations=EVALUATION_COUNT
        )
        for name, result in zip(names, results, strict=True):
            errors[name] = result.tuning.trace[-1]

    ours = measure_time(tune_classifiers, repeats=2)
    seconds, peer_errors = _run_peer_tuning(problem, EVALUATION_COUNT)
    error_pairs = ", ".join(
        f"{CLASSIFIER_TITLES[name]} {errors[name]:.1%} ({error:.1%})"
        for name, error in peer_errors.items()
    )
    notes = (
        f"Fetal ultrasound, three folds, {EVALUATION_COUNT} evaluations each. `gp_minimize` over "
        f"scikit-learn. The lowest balanced errors, with the peer's in brackets: {error_pairs}."
    )
    return compare_times("Tuning five classifiers, {} × {}".format(*X.shape), ours, seconds, notes)


def _run_peer_tuning(
    problem: Problem, evaluations: int
) -> tuple[float, dict[ClassifierName, float]]:
    """Return the wall time and the lowest errors. The searches run in parallel, one per core."""
    with Parallel(count_cores()) as parallel:
        parallel(delayed(_run_peer_search)("naive-bayes", problem, 1) for _ in range(count_cores()))
        started = time.perf_counter()
        errors = parallel(
            delayed(_run_peer_search)(name, problem, evaluations) for name in _PEER_SEARCHES
        )
        return time.perf_counter() - started, dict(zip(_PEER_SEARCHES, errors, strict=True))


def _run_peer_search(name: ClassifierName, problem: Problem, evaluations: int) -> float:
    space, build = _PEER_SEARCHES[name](len(problem.X))
    X, folds = problem.X.astype(np.float64), PredefinedSplit(problem.folds)

    def compute_error(point: list[Any]) -> float:
        estimator = build(*(np.asarray(value).item() for value in point))
        try:
            predicted = cross_val_predict(estimator, X, problem.labels, cv=folds)
        except (ValueError, np.linalg.LinAlgError):
            if name != "discriminant":  # Only QDA may fail, with too few rows.
                raise
            return 1.0
        return 1 - balanced_accuracy_score(problem.labels, predicted)

    with warnings.catch_warnings(action="ignore"):
        if len(space) == 1:
            return min(compute_error([option]) for option in space[0].categories)
        return gp_minimize(
            compute_error, space, n_calls=evaluations, acq_func="EI", random_state=0
        ).fun


PeerSearch = tuple[list[Any], Callable[..., Any]]


def _build_pipeline(standardise: bool, *steps: Any) -> Any:
    return make_pipeline(StandardScaler() if standardise else "passthrough", *steps)


def _build_knn_search(n_rows: int) -> PeerSearch:
    weights = {"equal": "uniform", "inverse": "distance", "squared": lambda d: (d + 1e-12) ** -2}
    # scikit-learn's Mahalanobis takes minutes on this many features, and its Jaccard is boolean.
    metrics = [
        "cityblock",
        "chebyshev",
        "correlation",
        "cosine",
        "euclidean",
        "hamming",
        "minkowski",
        "spearman",
    ]

    def build_estimator(k: int, metric: str, weight: str, standardise: bool) -> Any:
        ranked = metric == "spearman"
        ranks = FunctionTransformer(rankdata, kw_args={"axis": 1}) if ranked else "passthrough"
        metric = "correlation" if ranked else metric
        knn = KNeighborsClassifier(k, weights=weights[weight], metric=metric, p=3)
        return _build_pipeline(standardise, ranks, knn)

    choices = [Categorical(list(options)) for options in (metrics, weights, (False, True))]
    return [Integer(1, n_rows // 2, "log-uniform"), *choices], build_estimator


def _build_svm_search(n_rows: int) -> PeerSearch:
    degrees = {"gaussian": 0, "linear": 1, "quadratic": 2, "cubic": 3}

    def build_estimator(
        box: float, scale: float, kernel: str, standardise: bool, one_vs_all: bool
    ) -> Any:
        degree = degrees[kernel]
        kernel_options = (
            {"kernel": "poly", "degree": degree, "coef0": 1} if degree else {"gamma": scale**-2}
        )
        svc = SVC(C=box, max_iter=20_000 + 20 * n_rows, **kernel_options)
        return _build_pipeline(standardise, OneVsRestClassifier(svc) if one_vs_all else svc)

    choices = [Categorical(list(options)) for options in (degrees, (False, True), (False, True))]
    return [
        Real(1e-3, 1e3, "log-uniform"),
        Real(1e-3, 1e3, "log-uniform"),
        *choices,
    ], build_estimator


def _build_tree_search(n_rows: int) -> PeerSearch:
    def build_estimator(splits: int, criterion: str) -> Any:
        return DecisionTreeClassifier(
            criterion=criterion, max_leaf_nodes=splits + 1, min_samples_split=10, random_state=0
        )

    return [
        Integer(1, n_rows - 1, "log-uniform"),
        Categorical(["gini", "entropy"]),
    ], build_estimator


def _build_discriminant_search(n_rows: int) -> PeerSearch:
    kinds = {
        "linear": LinearDiscriminantAnalysis(),
        "quadratic": QuadraticDiscriminantAnalysis(),
        "diagonal linear": _build_pipeline(True, NearestCentroid(priors="empirical")),
        "diagonal quadratic": GaussianNB(),
    }
    return [Categorical(list(kinds))], kinds.__getitem__


_PEER_SEARCHES: dict[ClassifierName, Callable[[int], PeerSearch]] = {
    "svm": _build_svm_search,
    "knn": _build_knn_search,
    "tree": _build_tree_search,
    "discriminant": _build_discriminant_search,
    "naive-bayes": lambda n_rows: ([Categorical(["gaussian"])], lambda _: GaussianNB()),
}
