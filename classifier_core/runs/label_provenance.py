"""Keep a run's headline free of the bias of selected images and accepted suggestions."""

from collections import Counter

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.label_provenance import BIASED_PROVENANCES
from classifier_core.inference.provenance import LabelCounts
from classifier_core.inference.target import Target
from classifier_core.runs.partition import RunPartition


def find_random_sample(dataset: Dataset, target: Target | None = None) -> Array:
    """Return which items are held out as the random sample: none, if no other has a label."""
    is_random = np.array([item.provenance == "random" for item in dataset.items], dtype=bool)
    has_others = any(item.label and item.provenance != "random" for item in dataset.items)
    return is_random & (has_others and _predicts_labels(target))


def count_labels(
    dataset: Dataset, target: Target | None, partition: RunPartition
) -> LabelCounts | None:
    """Count the run's labels by provenance. Return None if all of them were imported."""
    training, test = (
        Counter(dataset.items[row].provenance for row in rows)
        for rows in (partition.training, partition.test)
    )
    counts = training + test
    if not (_predicts_labels(target) and any(counts)):
        return None
    is_biased = bool(test["random"]) or any(counts[each] for each in BIASED_PROVENANCES)
    is_test_unbiased = bool(test) and not any(test[each] for each in BIASED_PROVENANCES)
    return LabelCounts(
        imported=counts[None],
        random=counts["random"],
        entered=counts["entered"],
        accepted=counts["accepted"],
        undecided=sum(item.provenance == "undecided" for item in dataset.items),
        random_in_test=test["random"],
        is_test_headline=is_biased and is_test_unbiased,
    )


def _predicts_labels(target: Target | None) -> bool:
    """Provenance describes the dataset's labels, and not a column that a run predicts instead."""
    return target is None or not target.column
