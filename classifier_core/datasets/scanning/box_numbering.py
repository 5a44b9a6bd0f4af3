"""Number boxes by their geometry, so that ``field.jpg#box3`` always names the same object."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from classifier_core.arrays import Array
from classifier_core.images.picture import Box

#: A box of 20 pixels a side that moves by one pixel along both axes has an IoU of 0.82.
_MIN_IOU = 0.8


def number_boxes(boxes: Sequence[Box], known_boxes: dict[int, Box]) -> list[int]:
    """Return a number for each of ``boxes``.

    ``known_boxes`` holds, by number, every box that the image has ever had. A box takes the number
    of an equal one, or else of the only one that it nearly coincides with. Other boxes take
    numbers that were never used.
    """
    number_by_box = {box: number for number, box in known_boxes.items()}
    numbers = {box: number_by_box[box] for box in boxes if box in number_by_box}
    unclaimed = sorted(known_boxes.keys() - numbers.values())
    if unclaimed:
        corners = np.array([known_boxes[number] for number in unclaimed])
        claims: dict[int, list[Box]] = {}
        for box in (box for box in boxes if box not in number_by_box):
            indices = np.flatnonzero(_compute_iou(box, corners) >= _MIN_IOU)
            if len(indices) == 1:
                claims.setdefault(unclaimed[indices[0]], []).append(box)
        numbers |= {claim[0]: number for number, claim in claims.items() if len(claim) == 1}
    unused_numbers = count(max(known_boxes, default=0) + 1)
    return [numbers.get(box) or next(unused_numbers) for box in boxes]


def _compute_iou(box: Box, corners: Array) -> Array:
    """Return the intersection over union of ``box`` with each row (x0, y0, x1, y1)."""
    sides = np.minimum(corners[:, 2:], box[2:]) - np.maximum(corners[:, :2], box[:2])
    intersections = sides.clip(min=0).prod(axis=1)
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    return intersections / (areas + (box[2] - box[0]) * (box[3] - box[1]) - intersections)
