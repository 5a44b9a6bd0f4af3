"""Simulated held-out predictions whose probabilities are exactly calibrated."""

import numpy as np
from scipy.special import softmax

from classifier_core.evaluation.held_out import HeldOutPredictions


def simulate_held_out(group_counts, separations, seed=0, group_size=1):
    """Class k has ``group_counts[k]`` patients, whose score k is shifted by ``separations[k]``."""
    rng, class_count = np.random.default_rng(seed), len(group_counts)
    truth = np.repeat(np.arange(class_count), group_counts)
    separations = np.array(separations, float)
    values = np.diag(separations)[truth] + rng.normal(size=(len(truth), class_count))
    logits = separations * values - separations**2 / 2 + np.log(group_counts)
    groups = np.repeat(np.arange(len(truth)), group_size)
    probabilities = softmax(logits, axis=1)[groups]
    return HeldOutPredictions(
        list("abcdefg"[:class_count]),
        truth[groups],
        groups,
        groups % 5,
        probabilities.argmax(axis=1),
        probabilities,
    )
