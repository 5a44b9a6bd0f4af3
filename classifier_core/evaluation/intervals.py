"""95% confidence intervals for scores on grouped images.

Each bound adds one worst-case group to the sample, and takes a quantile of the beta distribution
with the mean and variance of that sample's Bayesian bootstrap. For independent images this is the
Clopper-Pearson interval. The variance comes from the cluster jackknife, which, unlike the
percentile bootstrap, holds its coverage when a few large groups dominate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from classifier_core.arrays import Array
from classifier_core.evaluation import metrics
from classifier_core.evaluation.metrics import ClassCounts

#: The lower and upper bound of a 95% interval.
Interval = tuple[float, float]
#: With fewer groups than this behind a score, no interval is given.
MIN_GROUPS = 5
_TAIL_PROBABILITY = 0.025


def _compute_beta_quantile(alpha: float, beta: float, tail: float = _TAIL_PROBABILITY) -> float:
    # Imported here, so that a process that only reads reports does not load scipy.
    from scipy.special import betaincinv

    return float(betaincinv(alpha, beta, tail))


def compute_exact_interval(successes: float, trials: float) -> Interval:
    """Return the Clopper-Pearson interval of ``successes / trials``."""

    def compute_lower_bound(count: float) -> float:
        return _compute_beta_quantile(count, trials - count + 1) if count > 0 else 0.0

    return compute_lower_bound(successes), 1 - compute_lower_bound(trials - successes)


def _compute_lower_bound(
    value: float, variance: float, concentration: float, added_weight: float, tail: float
) -> float:
    """Bound a mean of group scores in 0..1, allowing for one more group that scores 0.

    ``variance`` is that of ``value``. The groups' weights sum to 1, their squares sum to
    ``concentration``, and the added group weighs ``added_weight``. ``tail`` is the probability
    below the bound.
    """
    if value <= 0:
        return 0.0
    mean = value / (1 + added_weight)
    squared_error = variance + concentration * (value - mean) ** 2 + (added_weight * mean) ** 2
    bootstrap_variance = squared_error / ((1 + added_weight) ** 2 + concentration + added_weight**2)
    sample_size = mean * (1 - mean) / bootstrap_variance - 1
    if sample_size <= 0:
        return 0.0
    return _compute_beta_quantile(sample_size * mean, sample_size * (1 - mean), tail)


@dataclass(frozen=True)
class JackknifeScore:
    """A score with its leave-one-group-out values, ``without_group``, of shape (n_groups,)."""

    value: float
    without_group: Array
    #: Each group's weight in the score, in any unit.
    weights: Array
    #: The number of images behind the score.
    row_count: int
    #: How far one more group could move the score, where the groups' weights understate that.
    minimum_added_weight: float = 0.0

    def _compute_bounds(
        self, added_variance: float, tail: float = _TAIL_PROBABILITY
    ) -> Interval | None:
        has_weight = self.weights > 0
        values = self.without_group[has_weight & np.isfinite(self.without_group)]
        if len(values) < MIN_GROUPS:
            return None
        # The jackknife variance, without the correction that the added group replaces.
        variance = (len(values) - 1) ** 2 / len(values) * values.var() + added_variance
        concentration = (self.weights**2).sum() / self.weights.sum() ** 2
        dispersion = variance, concentration, max(concentration, self.minimum_added_weight), tail
        return (
            _compute_lower_bound(self.value, *dispersion),
            1 - _compute_lower_bound(1 - self.value, *dispersion),
        )

    def compute_interval(self, added_variance: float = 0.0) -> Interval | None:
        """Return the 95% interval of a score in 0..1, or None with fewer than ``MIN_GROUPS``.

        It is never narrower than the interval for ``row_count`` independent images.
        ``added_variance`` is the score's variance from sources other than the sample of groups.
        """
        if (bounds := self._compute_bounds(added_variance)) is None:
            return None
        low, high = compute_exact_interval(self.value * self.row_count, self.row_count)
        return min(bounds[0], low), max(bounds[1], high)

    def compute_difference_interval(
        self, other: "JackknifeScore", comparison_count: int = 1, added_variance: float = 0.0
    ) -> Interval | None:
        """Return the interval of this score minus ``other``, paired by group.

        ``comparison_count`` such intervals hold together with a probability of 95% (Bonferroni).
        ``added_variance`` is the difference's variance from sources other than the groups.
        """
        # The difference lies in -1..1, and is mapped to 0..1 and back.
        bounds = replace(
            self,
            value=(self.value - other.value + 1) / 2,
            without_group=(self.without_group - other.without_group + 1) / 2,
        )._compute_bounds(added_variance / 4, _TAIL_PROBABILITY / comparison_count)
        return bounds and (2 * bounds[0] - 1, 2 * bounds[1] - 1)


class GroupedCounts:
    """Per-class counts, with each group's contribution to them.

    Leaving out a group changes only the classes that occur in it, so only those (class, group)
    pairs are stored: the cost is linear in the rows, not in groups times classes.
    """

    def __init__(self, truth: Array, predicted: Array, groups: Array, n_classes: int) -> None:
        self.total = ClassCounts.from_labels(truth, predicted, n_classes)
        group = np.unique(groups, return_inverse=True)[1]
        self.n_groups = int(group.max()) + 1
        keys = np.stack([truth, predicted]).astype(np.int64) * self.n_groups + group
        pairs, pair_of_row = np.unique(keys.ravel(), return_inverse=True)
        self._class, self._group = np.divmod(pairs, self.n_groups)
        self._pair_counts = ClassCounts.from_labels(
            pair_of_row[: len(truth)], pair_of_row[len(truth) :]
        )
        #: For each pair, the counts of its class without its group.
        self._remaining_counts = ClassCounts(
            *(
                total[self._class] - own
                for total, own in zip(self.total, self._pair_counts, strict=True)
            )
        )

    def compute_accuracy(self) -> JackknifeScore:
        correct, rows = (
            self._sum_by_group(self._pair_counts.correct),
            self._sum_by_group(self._pair_counts.actual),
        )
        rest = metrics.divide_or_nan(correct.sum() - correct, rows.sum() - rows)
        return JackknifeScore(float(correct.sum() / rows.sum()), rest, rows, int(rows.sum()))

    def compute_balanced_accuracy(self) -> JackknifeScore:
        return self.compute_macro_average(metrics.compute_recalls)

    def compute_macro_average(self, metric: Callable[[ClassCounts], Array]) -> JackknifeScore:
        """Average ``metric`` over the classes that have a true row. NaN counts as 0."""

        def compute_terms(counts: ClassCounts) -> Array:
            return np.nan_to_num(metric(counts)) * (counts.actual > 0)

        terms, n_present = compute_terms(self.total), np.count_nonzero(self.total.actual)
        change = self._sum_by_group(compute_terms(self._remaining_counts) - terms[self._class])
        emptied = self._sum_by_group(
            (self._pair_counts.actual > 0) & (self._remaining_counts.actual == 0)
        )
        group_counts = np.bincount(self._class[self._pair_counts.actual > 0])
        class_change = 1 / group_counts[group_counts > 0].min()
        if metric is not metrics.compute_recalls:
            # A large group of a common class can also be mistaken for the smallest class.
            smallest_class = self.total.actual[self.total.actual > 0].min()
            class_change = max(class_change, self._estimate_group_fraction(smallest_class))
        return JackknifeScore(
            float(terms.sum() / n_present),
            metrics.divide_or_nan(terms.sum() + change, n_present - emptied),
            self._sum_by_group(
                self._pair_counts.actual / self.total.actual.clip(min=1)[self._class]
            ),
            int(self.total.actual.sum()),
            class_change / n_present,
        )

    def compute_recalls(self) -> list[JackknifeScore]:
        return self._compute_per_class(metrics.compute_recalls, self._pair_counts.actual)

    def compute_precisions(self) -> list[JackknifeScore]:
        fractions = self._estimate_group_fraction(self.total.predicted)
        precisions = self._compute_per_class(
            metrics.compute_precisions, self._pair_counts.predicted
        )
        return [
            replace(precision, minimum_added_weight=fraction)
            for precision, fraction in zip(precisions, fractions, strict=True)
        ]

    def _estimate_group_fraction(self, row_counts: Array) -> Array:
        """Return the fraction that a random image's group would be, once added to so many rows."""
        sizes = self._sum_by_group(self._pair_counts.actual)
        size = sizes @ sizes / sizes.sum()
        return size / (size + row_counts)

    def _sum_by_group(self, values: Array) -> Array:
        return np.bincount(self._group, values, minlength=self.n_groups)

    def _compute_per_class(
        self, metric: Callable[[ClassCounts], Array], weights: Array
    ) -> list[JackknifeScore]:
        """Return ``metric`` for each class, resampled over only the groups in which it occurs."""
        values = metric(self.total)
        starts = np.searchsorted(self._class, np.arange(1, len(values)))
        remainders, class_weights = (
            np.split(metric(self._remaining_counts), starts),
            np.split(weights, starts),
        )
        return list(
            map(
                JackknifeScore,
                values.tolist(),
                remainders,
                class_weights,
                (int(part.sum()) for part in class_weights),
            )
        )


def compute_jackknife_auc(positive: Array, scores: Array, groups: Array) -> JackknifeScore:
    """Return the AUC of ``scores``. The mask ``positive`` must contain both True and False."""
    group = np.unique(groups, return_inverse=True)[1]
    n_groups = group.max() + 1

    def sum_by_group(rows: Array, values: Array | None = None) -> Array:
        return np.bincount(group[rows], values, minlength=n_groups)

    positives, negatives = sum_by_group(positive), sum_by_group(~positive)
    positive_pairs = sum_by_group(
        positive, metrics.count_lower_scores(scores[positive], scores[~positive])
    )
    negative_pairs = sum_by_group(
        ~positive, metrics.count_lower_scores(-scores[~positive], -scores[positive])
    )
    # Ranking by group first counts the within-group pairs, which both sums above include.
    ranks = np.unique(scores, return_inverse=True)[1] + group * len(scores)
    within_group_pairs = sum_by_group(
        positive, metrics.count_lower_scores(ranks[positive], ranks[~positive])
    )
    within_group_pairs -= positives * (np.cumsum(negatives) - negatives)
    remaining_pairs = (positives.sum() - positives) * (negatives.sum() - negatives)
    weights = positives / positives.sum() + negatives / negatives.sum()
    return JackknifeScore(
        float(positive_pairs.sum() / (positives.sum() * negatives.sum())),
        metrics.divide_or_nan(
            positive_pairs.sum() - positive_pairs - negative_pairs + within_group_pairs,
            remaining_pairs,
        ),
        weights,
        len(scores),
        # A group counts in full among the rows of its own class, and there are two classes.
        weights @ weights / 2,
    )
