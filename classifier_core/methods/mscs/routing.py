"""The mean-intensity threshold by which MSCS routes images as dim or bright."""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array

_PAPER_GROUPS = ["intermediate", "positive"]


def fit_threshold(means: Array, intensities: Sequence[str] | None) -> tuple[float, str]:
    """Return the threshold on ``means`` (n_images,), in 0..255, and a description of its source.

    If ``intensities`` names two groups, it is the threshold that best reproduces them. Otherwise it
    is Otsu's threshold on the unbinned means.
    """
    names = np.array([text.strip().casefold() for text in intensities or [""] * len(means)])
    groups = sorted(set(names) - {""})
    if set(_PAPER_GROUPS) <= set(groups):
        groups = _PAPER_GROUPS
    named = np.isin(names, groups)
    if len(groups) == 2 and np.ptp(means[named]) > 0:
        thresholds, counts_below, first_group_below = _list_thresholds(
            means[named], names[named] == groups[0]
        )
        correct_counts = (
            first_group_below + (names == groups[1]).sum() - (counts_below - first_group_below)
        )
        # Either name may be the dim one.
        best = np.maximum(correct_counts, named.sum() - correct_counts).argmax()
        return float(thresholds[best]), "fitted to the intensity column"
    if np.ptp(means) == 0:
        return float(means[0]), "which every image has"
    thresholds, counts_below, sums = _list_thresholds(means, means - means.mean(dtype=np.float64))
    best = np.argmax(sums**2 / (counts_below * (len(means) - counts_below)))
    reason = ", as the intensity column does not part two groups" if groups else ""
    return float(thresholds[best]), f"by Otsu's method{reason}"


def _list_thresholds(means: Array, values: Array) -> tuple[Array, Array, Array]:
    """Return the midpoints of distinct means, and the count and sum of ``values`` below each."""
    levels, level_of_row = np.unique(means.astype(np.float64), return_inverse=True)
    counts_below, sums = (
        np.bincount(level_of_row, weights).cumsum()[:-1] for weights in (None, values)
    )
    return (levels[:-1] + levels[1:]) / 2, counts_below, sums
