"""Assign a run's validation folds: stratified by class or finding, or one for each site."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.dataset import Dataset, sort_naturally
from classifier_core.errors import UntrainableError
from classifier_core.evaluation.folds import assign_folds
from classifier_core.inference.target import Target
from classifier_core.runs.cohort import read_column
from classifier_core.runs.partition import RunPartition
from classifier_core.runs.settings import MAX_FOLDS, RunSettings
from classifier_core.runs.targets import read_findings, restore_labels


def assign_outer_folds(
    dataset: Dataset, target: Target | None, partition: RunPartition, settings: RunSettings
) -> Array:
    """Return the validation fold of each training row. It is the same for every method.

    ``dataset`` is labelled by ``target``.
    """
    rows = partition.training
    if settings.leave_one_out_by:
        sites = _list_sites(restore_labels(dataset, target), rows, settings.leave_one_out_by)
        indices = {site: index for index, site in enumerate(sort_naturally(set(sites)))}
        return np.array([indices[site] for site in sites], dtype=np.int64)
    strata = partition.labels[rows]
    if target and target.findings:
        is_present = read_findings(restore_labels(dataset, target), target)[rows] == 1
        # Each row counts for its rarest finding, which spreads the rare ones over the folds.
        rarest = np.where(is_present, is_present.sum(axis=0), np.inf).argmin(axis=1)
        strata = np.where(is_present.any(axis=1), rarest, -1)
    n_folds = MAX_FOLDS if settings.leave_one_group_out else settings.folds
    return assign_folds(strata, partition.groups[rows], n_folds, settings.seed)


def select_fitting_rows(partition: RunPartition, folds: Array, fold: int) -> Array:
    """Return the training rows that share no group with ``fold``.

    Only folds that are a column's values can split a group, such as a patient seen at two sites.
    """
    groups = partition.groups[partition.training]
    return partition.training[~np.isin(groups, groups[folds == fold])]


def check_folds(
    dataset: Dataset, target: Target | None, partition: RunPartition, settings: RunSettings
) -> None:
    """Raise ``UntrainableError`` unless every fold leaves something to learn from."""
    folds, source = (
        assign_outer_folds(dataset, target, partition, settings),
        restore_labels(dataset, target),
    )
    titles = dict.fromkeys(np.unique(folds), "one of the validation folds")
    if column := settings.leave_one_out_by:
        if not 2 <= len(titles) <= MAX_FOLDS:
            raise UntrainableError(
                f"Holding out each value of “{column}” in turn needs 2 to {MAX_FOLDS} values among "
                f"the training images, and there are {len(titles):,}. Choose another column."
            )
        sites = _list_sites(source, partition.training, column)
        titles = {fold: f"{column} “{site}”" for fold, site in zip(folds, sites, strict=True)}
    names = target.findings if target else []
    states = read_findings(source, target) if target and names else np.empty((len(source.items), 0))
    for fold, title in titles.items():
        rows = select_fitting_rows(partition, folds, fold)
        for name, state in zip(names, states[rows].T, strict=True):
            if min(np.count_nonzero(state == 1), np.count_nonzero(state == 0)) == 0:
                raise UntrainableError(
                    f"Without {title}, the finding “{name}” is present in no training image or "
                    "absent from none. Add patients, or leave the finding out."
                )
        if len(np.unique(partition.labels[rows])) < 2:
            raise UntrainableError(
                f"Without {title} and its patients, fewer than two classes are left to train on. "
                "Choose another column, or a cohort without that value."
            )
        if len(partition.training_fields) and len(rows) < np.count_nonzero(folds != fold):
            raise UntrainableError(
                f"A specimen of {title} also has another value, so its fields cannot be held out. "
                "Choose another column, or turn off finding objects."
            )


def _list_sites(dataset: Dataset, rows: Array, column: str) -> list[str]:
    values = read_column(dataset, column).values
    return [values[row] or "" for row in rows]
