"""Coverage of every 95% interval, on simulated patients whose true scores are known."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from benchmarks.harness import Table, choose_size
from classifier_core.evaluation import metrics
from classifier_core.evaluation.intervals import GroupedCounts, compute_jackknife_auc

TRIAL_COUNT = choose_size(1000, smoke=1)
#: The fraction of patients that the second model of a comparison gets entirely wrong.
_SECOND_MODEL_FAILURE_RATE = 0.1


class Setting(NamedTuple):
    group_count: int
    #: The standard deviation of the logarithm of a patient's image count; 0 gives one image each.
    size_skew: float
    accuracy: float
    #: The correlation between the errors on one patient's images.
    correlation: float
    prevalences: tuple[float, ...]


def compute_true_scores(setting: Setting) -> dict[str, float]:
    accuracy, prevalences = setting.accuracy, np.array(setting.prevalences)
    predicted = accuracy * prevalences + (1 - accuracy) * (1 - prevalences) / (len(prevalences) - 1)
    precisions = accuracy * prevalences / predicted
    return {
        "Accuracy": accuracy,
        "Balanced accuracy": accuracy,
        "Macro precision": precisions.mean(),
        "Macro F1": (2 * accuracy * prevalences / (predicted + prevalences)).mean(),
        "Sensitivity": accuracy,
        "Predictive value": precisions[0],
        "AUC": accuracy,
        "Paired difference": _SECOND_MODEL_FAILURE_RATE * accuracy,
    }


def simulate_intervals(
    setting: Setting, rng: np.random.Generator
) -> list[tuple[float, float] | None]:
    """Draw one study, and return its intervals in the order of ``compute_true_scores``."""
    group_count, size_skew, accuracy, correlation, prevalences = setting
    class_count = len(prevalences)
    sizes = np.ceil(rng.lognormal(size_skew, size_skew, group_count)).astype(int)
    groups = np.repeat(np.arange(group_count), sizes)
    group_labels = rng.choice(class_count, group_count, p=prevalences)
    group_labels[:class_count] = np.arange(class_count)
    truth = group_labels[groups]
    concentration = 1 / correlation - 1
    accuracies = rng.beta(concentration * accuracy, concentration * (1 - accuracy), group_count)
    wrong_labels = (group_labels + rng.integers(1, class_count, group_count)) % class_count
    predicted = np.where(rng.random(len(groups)) < accuracies[groups], truth, wrong_labels[groups])
    second_fails = rng.random(group_count) < _SECOND_MODEL_FAILURE_RATE
    second_predicted = np.where(second_fails[groups], wrong_labels[groups], predicted)
    scores = (
        np.sqrt(2) * ndtri(accuracy) * (truth == 0)
        + np.sqrt(correlation) * rng.normal(size=group_count)[groups]
        + np.sqrt(1 - correlation) * rng.normal(size=len(groups))
    )
    counts = GroupedCounts(truth, predicted, groups, class_count)
    balanced = counts.compute_macro_average(metrics.compute_recalls)
    estimates = [
        counts.compute_accuracy(),
        balanced,
        counts.compute_macro_average(metrics.compute_precisions),
        counts.compute_macro_average(metrics.compute_f1_scores),
        counts.compute_recalls()[0],
        counts.compute_precisions()[0],
        compute_jackknife_auc(truth == 0, scores, groups),
    ]
    second_balanced = GroupedCounts(
        truth, second_predicted, groups, class_count
    ).compute_macro_average(metrics.compute_recalls)
    return [
        *(each.compute_interval() for each in estimates),
        balanced.compute_difference_interval(second_balanced),
    ]


def measure_coverage(setting: Setting, trial_count: int) -> dict[str, float]:
    """Return the fraction of studies in which no interval of each kind excludes the true score."""
    rng, true_scores = np.random.default_rng(0), compute_true_scores(setting)
    hits = [
        [
            interval is None or interval[0] <= score <= interval[1]
            for interval, score in zip(
                simulate_intervals(setting, rng), true_scores.values(), strict=True
            )
        ]
        for _ in range(trial_count)
    ]
    return dict(zip(true_scores, np.mean(hits, axis=0).tolist(), strict=True))


def measure_intervals() -> Table:
    yield "Interval", "Lowest coverage", "Median coverage"
    coverages = [
        measure_coverage(
            Setting(group_count, size_skew, accuracy, correlation, prevalences), TRIAL_COUNT
        )
        for group_count, (size_skew, correlation), accuracy, prevalences in product(
            (10, 20, 40, 66, 200),
            ((0, 0.5), (1.5, 0.05), (1.5, 0.95)),
            (0.6, 0.8, 0.9, 0.97, 0.99),
            ((0.5, 0.5), (0.1, 0.9), (0.05, 0.15, 0.3, 0.5)),
        )
    ]
    for name in coverages[0]:
        values = [coverage[name] for coverage in coverages]
        yield name, f"{min(values):.1%}", f"{np.median(values):.1%}"
