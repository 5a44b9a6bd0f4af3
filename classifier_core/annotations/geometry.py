"""Geometry of boxes, stored as arrays of shape (n_boxes, 4): x0, y0, x1, y1 in pixels."""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array
from classifier_core.images.picture import Box


def to_box_array(boxes: Sequence[Box] | Array) -> Array:
    """Return ``boxes`` as a float array of shape (n_boxes, 4)."""
    return np.asarray(boxes, dtype=float).reshape(-1, 4)


def compute_centres(boxes: Array) -> Array:
    """Return (x, y) of each box's centre, of shape (n_boxes, 2)."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def compute_sizes(boxes: Array) -> Array:
    """Return each box's (width, height), of shape (n_boxes, 2)."""
    return boxes[:, 2:] - boxes[:, :2]


def compute_side_lengths(boxes: Array) -> Array:
    """Return the square root of each box's area, of shape (n_boxes,)."""
    return np.sqrt(compute_sizes(boxes).prod(axis=1))


def round_to_pixels(boxes: Array, width: int, height: int) -> list[Box]:
    """Round ``boxes`` to integers, clipped to the image and at least one pixel in size."""
    top_left = np.clip(boxes[:, :2].round(), 0, [width - 1, height - 1])
    bottom_right = np.clip(boxes[:, 2:].round(), top_left + 1, [width, height])
    return [
        (x0, y0, x1, y1)
        for x0, y0, x1, y1 in np.hstack([top_left, bottom_right]).astype(int).tolist()
    ]


def find_overlapping_pairs(boxes: Array) -> tuple[Array, Array]:
    """Return the lower and the higher index of each overlapping pair, sorted by the lower."""
    order = np.argsort(boxes[:, 0], kind="stable")
    x0, y0, x1, y1 = boxes[order].T
    pairs = [
        sorted((order[index], order[other]))
        for index, end in enumerate(np.searchsorted(x0, x1))
        for other in index
        + 1
        + np.flatnonzero((y0[index + 1 : end] < y1[index]) & (y1[index + 1 : end] > y0[index]))
    ]
    lower, higher = np.array(sorted(pairs), int).reshape(-1, 2).T
    return lower, higher


def match_boxes(detected: Sequence[Box] | Array, ground_truth: Sequence[Box] | Array) -> Array:
    """Match ``detected`` boxes to ``ground_truth`` boxes greedily, one to one.

    Each detected box takes the nearest unmatched ground-truth box that contains its centre. If
    ``detected`` is sorted by descending confidence, lowering the threshold only adds matches.

    Returns
    -------
    ndarray of shape (n_detected,)
        The index of the matching ground-truth box, or -1.
    """
    targets = to_box_array(ground_truth)
    target_centres = compute_centres(targets)
    is_unmatched = np.ones(len(targets), bool)
    matches = np.full(len(detected), -1)
    for index, centre in enumerate(compute_centres(to_box_array(detected))):
        contains_centre = ((targets[:, :2] <= centre) & (centre < targets[:, 2:])).all(axis=1)
        candidates = np.flatnonzero(contains_centre & is_unmatched)
        if len(candidates):
            matches[index] = candidates[
                ((target_centres[candidates] - centre) ** 2).sum(axis=1).argmin()
            ]
            is_unmatched[matches[index]] = False
    return matches
