"""Cut-offs on a class's probability that hold for a new patient."""

import math

import numpy as np

from classifier_core.arrays import Array
from classifier_core.evaluation import metrics
from classifier_core.evaluation.held_out import HeldOutPredictions

#: The z statistic of a one-sided test at the 1% level.
SIGNIFICANT_SEPARATION = 2.33
#: From this prevalence, a class's error rate can be low without any evidence from the images.
_DOMINANT_PREVALENCE = 0.8
_ROUNDING_TOLERANCE = 1e-9


def count_required_positives(sensitivity: float) -> int:
    """Return the fewest independent positives that can support a cut-off for ``sensitivity``.

    A new positive falls below the lowest of n with probability 1 / (n + 1).
    """
    return math.ceil(sensitivity / (1 - sensitivity) - _ROUNDING_TOLERANCE)


def compute_highest_sensitivity(group_count: int) -> float:
    """Return the highest target that ``group_count`` positive groups support, to 3 decimals."""
    return math.floor(1000 * group_count / (group_count + 1)) / 1000


def compute_cut_off(probabilities: Array, groups: Array, sensitivity: float) -> float:
    """Return the highest cut-off that a new positive reaches with probability ``sensitivity``.

    ``probabilities`` and ``groups`` describe the held-out positives. The target must hold by
    image, and by patient, since one patient's images fail together.
    """
    if not len(probabilities):
        return 0.0
    order = np.argsort(probabilities)
    ranks = (
        _count_allowed_misses(units, sensitivity)
        for units in (np.arange(len(order)), groups[order])
    )
    return float(probabilities[order[min(ranks)]])


def _count_allowed_misses(groups: Array, sensitivity: float) -> int:
    """Count the leading rows that may be missed at an expected miss rate of ``1 - sensitivity``.

    This is conformal risk control (Angelopoulos et al., ICLR 2024): the groups' miss rates are
    averaged with that of one more group in which every positive is missed.
    """
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    allowed = (1 - sensitivity) * (len(sizes) + 1) - 1 + _ROUNDING_TOLERANCE
    return int(np.count_nonzero(np.cumsum(1 / sizes[group_of_row]) <= allowed))


def compute_separation(is_positive: Array, probabilities: Array, groups: Array) -> float:
    """Return the Mann-Whitney z statistic of the groups' mean ``probabilities``.

    It is about 0 if the positive rows, ``is_positive``, cannot be told from the others.
    """
    group_of_row = np.unique(groups, return_inverse=True)[1]
    keys, unit_of_row = np.unique(2 * group_of_row + is_positive, return_inverse=True)
    means = np.bincount(unit_of_row, probabilities) / np.bincount(unit_of_row)
    # Without rounding, the summation error would rank equal probabilities by group size.
    auc = metrics.compute_auc(keys % 2 == 1, means.round(9))
    if auc is None:
        return 0.0
    positive_count = np.count_nonzero(keys % 2)
    pair_count = positive_count * (len(keys) - positive_count)
    return (auc - 0.5) * math.sqrt(12 * pair_count / (len(keys) + 1))


def find_uninformative_classes(held_out: HeldOutPredictions) -> Array:
    """Return a mask, of shape (n_classes,), of a dominant class that is recognised only by chance.

    Its label can meet a target error by prevalence alone, while every other class is missed.
    """
    class_count, truth = len(held_out.classes), held_out.truth
    mask = np.bincount(truth, minlength=class_count) >= _DOMINANT_PREVALENCE * len(truth)
    for index in np.flatnonzero(mask):
        probabilities = held_out.probabilities[:, index]
        separation = compute_separation(truth == index, probabilities, held_out.groups)
        # Without a row of another class, there is nothing to separate.
        mask[index] = separation < SIGNIFICANT_SEPARATION and (truth != index).any()
    return mask
