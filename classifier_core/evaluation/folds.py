"""Stratified group k-fold: the images of one group always share a fold."""

import numpy as np

from classifier_core.arrays import Array


def assign_folds(labels: Array, groups: Array, n_folds: int, seed: int) -> Array:
    """Assign whole groups to folds greedily, balancing each class across the folds.

    Parameters
    ----------
    labels, groups : arrays of shape (n_rows,)
    n_folds : int
        Fewer folds are made if there are fewer groups.
    seed : int

    Returns
    -------
    folds : array of shape (n_rows,)
        The fold, from 0, that holds each row out. No fold is empty.
    """
    class_of_row = np.unique(labels, return_inverse=True)[1]
    group_of_row = np.unique(groups, return_inverse=True)[1]
    fractions = np.zeros((group_of_row.max() + 1, class_of_row.max() + 1))
    np.add.at(fractions, (group_of_row, class_of_row), 1)
    fractions /= fractions.sum(axis=0)
    n_folds = min(n_folds, len(fractions))

    # Large groups come first, while the folds can still be balanced. The noise randomizes ties.
    noise = np.random.default_rng(seed).lognormal(sigma=0.5, size=len(fractions))
    order = np.argsort(-fractions.max(axis=1) * noise, kind="stable")
    # Only the last group of a class can bring all of that class into one fold.
    completes_class = set(order[::-1][(fractions > 0)[order[::-1]].argmax(axis=0)].tolist())
    fold_fractions, tie_breaks = np.zeros((n_folds, fractions.shape[1])), np.zeros(n_folds)
    fold_of_group = np.empty(len(fractions), dtype=np.int64)
    for position, group in enumerate(order.tolist()):
        fraction = fractions[group]
        cost = fold_fractions.dot(fraction) + tie_breaks
        if group in completes_class:
            # A fold that held all of a class would leave none of it to train on.
            cost += ((fold_fractions + fraction > 1 - 1e-9) & (fraction > 0)).any(axis=1) * len(
                fraction
            )
        fold_of_group[group] = fold = position if position < n_folds else int(cost.argmin())
        totals = fold_fractions[fold]
        totals += fraction
        tie_breaks[fold] = 1e-9 * totals.sum()
    return fold_of_group[group_of_row]
