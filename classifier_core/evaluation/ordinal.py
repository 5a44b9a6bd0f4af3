"""Cohen's weighted kappa for ordered grades, with an interval that respects groups."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.evaluation.intervals import MIN_GROUPS
from classifier_core.evaluation.scores import Estimate


def estimate_weighted_kappa(truth: Array, predicted: Array, groups: Array, power: int) -> Estimate:
    """Return kappa for grade indices of shape (n_rows,), weighting by distance ** ``power``.

    The interval is a t interval on Fisher's z, with the variance of the cluster jackknife.
    """
    from scipy.special import stdtrit

    group = np.unique(groups, return_inverse=True)[1]
    group_count, grades = group.max() + 1, np.arange(max(truth.max(), predicted.max()) + 1)
    weights = np.abs(grades[:, None] - grades) ** power

    def sum_without_group(indices: Array, values: Array | float, width: int) -> Array:
        """Return the sums of shape (n_groups + 1, width). The last row leaves no group out."""
        sums = np.zeros((group_count + 1, width))
        np.add.at(sums, (group, indices), values)
        return sums.sum(axis=0) - sums

    true_counts = sum_without_group(truth, 1, len(grades))
    predicted_counts = sum_without_group(predicted, 1, len(grades))
    observed = sum_without_group(np.zeros_like(truth), weights[truth, predicted], 1)[:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        expected = np.vecdot(true_counts @ weights, predicted_counts) / true_counts.sum(axis=1)
        kappas = 1 - observed / expected
        value, z_value, z_without_group = kappas[-1], *np.split(np.arctanh(kappas[::-1]), [1])
    if np.count_nonzero(true_counts[-1]) < 2:
        return Estimate(value=None, interval=None)
    if group_count < MIN_GROUPS or not np.isfinite(z_without_group).all():
        return Estimate(value=value, interval=None)
    radius = stdtrit(group_count - 1, 0.975) * np.sqrt((group_count - 1) * z_without_group.var())
    low, high = np.tanh(z_value + np.array([-radius, radius]))
    return Estimate(value=value, interval=(low, high))
