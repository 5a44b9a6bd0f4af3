"""Fit the candidate filter, and the verifier if it helps, to the peaks in held-out fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.detection.candidate_filter import CandidateFilter
from classifier_core.detection.verifier import (
    CandidateVerifier,
    extract_crop_features,
    fit_verifier,
)
from classifier_core.parallel import limit_blas_threads, map_in_threads
from classifier_core.progress import Progress

#: Beyond this many candidates, a random sample of the fields is used.
MAX_CANDIDATES = 8000
#: The verifier takes as long as the networks or longer, so it must raise held-out F1 by this much.
MIN_VERIFIER_GAIN = 0.01


@dataclass(frozen=True)
class HeldOutField:
    """The candidates of one field, from the network that was not trained on ``fold``."""

    digest: str
    group: int
    fold: int
    #: The number of annotated boxes.
    n_true: int
    #: One row per candidate: its box in pixels of the field, its ``compute_candidate_features``,
    #: and whether it matched an annotated box.
    boxes: Array
    features: Array
    is_match: Array


def fit_second_stage(
    fields: Sequence[HeldOutField],
    load_image: Callable[[str], Image],
    backbone: str | None,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[CandidateFilter, CandidateVerifier | None]:
    """Return the filter, and the verifier if the filter takes its score. See ``fit_detector``."""
    fields = [fields[index] for index in rng.permutation(len(fields))]
    counts = np.array([len(field.boxes) for field in fields])
    counts = counts[counts.cumsum() - counts < MAX_CANDIDATES]
    fields = fields[: len(counts)]
    features = np.vstack([field.features for field in fields])
    is_match = np.concatenate([field.is_match for field in fields])
    n_true = sum(field.n_true for field in fields)
    weights = _compute_row_weights(np.repeat([field.group for field in fields], counts))
    folds = np.repeat([field.fold for field in fields], counts)
    with limit_blas_threads():
        candidate_filter, f1 = CandidateFilter.fit(features, is_match, weights, n_true)
        if backbone is None or len(np.unique(folds)) < 2 or f1 + MIN_VERIFIER_GAIN > 1:
            return candidate_filter, None
        crop_features = map_in_threads(
            lambda field: extract_crop_features(backbone, load_image(field.digest), field.boxes),
            fields,
            progress,
        )
        verifier, scores = fit_verifier(
            backbone, np.vstack(crop_features), is_match, weights, folds
        )
        verified_filter, verified_f1 = CandidateFilter.fit(
            np.column_stack([features, scores]), is_match, weights, n_true
        )
    if verified_f1 < f1 + MIN_VERIFIER_GAIN:
        return candidate_filter, None
    return verified_filter, verifier


def _compute_row_weights(groups: Array) -> Array:
    """Return weights of mean 1, so that one crowded, poorly annotated specimen cannot dominate."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights = sizes[inverse] ** -0.5
    return weights * len(weights) / weights.sum()
