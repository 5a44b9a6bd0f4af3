"""Detect fields whose appearance, magnification or focus is out of distribution.

A field's side is the geometric mean of its width and height, in working pixels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from classifier_core.annotations.geometry import compute_centres
from classifier_core.arrays import Array, Image
from classifier_core.detection import box_maps
from classifier_core.detection.channels import (
    OBJECT_SIDE,
    apply_symmetry,
    compute_channels,
    compute_fine_planes,
    estimate_background,
    normalise_channels,
)
from classifier_core.detection.network import STRIDE, ConvolutionalNetwork
from classifier_core.detection.training import PATCH_SIDE, LossConfig, TrainingExample, predict_maps
from classifier_core.parallel import map_in_threads
from classifier_core.serialization import storable

#: The optics network is trained on magnifications of up to this factor either way, and on Gaussian
#: blurs whose sigma is up to this fraction of an object's side.
MAX_SIMULATED_ZOOM = 3.0
MAX_SIMULATED_BLUR = 0.15
#: Deviations that are always accepted, however uniform the training fields are.
ALLOWED_ZOOM = 1.35
ALLOWED_BLUR = 0.1 * MAX_SIMULATED_BLUR
OPTICS_LOSS = LossConfig(apply_symmetry, weight=1.0, huber_delta=0.5)
#: The side of a simulated view, in working pixels.
VIEW_SIDE = STRIDE * (PATCH_SIDE + 4)
MAX_ESTIMATED_FIELDS = 100
#: The largest difference between ``estimate_optics`` results that counts as a match.
OPTICS_TOLERANCE = np.array([np.log(ALLOWED_ZOOM), 2 * ALLOWED_BLUR, 0.25])
#: A lower bound on the standard deviation of each value of ``describe_appearance``.
MIN_APPEARANCE_STD = np.array([0.15, 0.03, 0.03] + [0.25] * 8)

OTHER_APPEARANCE = (
    "This does not look like the fields that the model learnt from: its colour, contrast or "
    "grain differs. Check the model, the stain and the focus."
)
BLURRED = "This field is more blurred than those that the model learnt from. Focus and retake it."
OTHER_MAGNIFICATION = (
    "This field seems to be at another magnification: its objects look {} than those that the "
    "model learnt from. Use the same objective and image size."
)


@storable("field-conditions")
@dataclass(frozen=True)
class ImagingConditions:
    """The ranges of the training fields' appearance, magnification and blur."""

    #: Estimates magnification and blur from the objects. It is trained on ``simulate_view``.
    optics_network: ConvolutionalNetwork
    #: The minimum and maximum side of the training fields.
    field_side_range: tuple[float, float]
    median_zoom: float
    zoom_limits: tuple[float, float]
    blur_limit: float
    #: ``estimate_optics`` of the training fields that contain no object.
    empty_field_optics: Array
    appearances: Array
    appearance_std: Array
    max_appearance_distance: float

    @classmethod
    def fit(
        cls,
        optics_network: ConvolutionalNetwork,
        examples: Sequence[TrainingExample],
        appearances: Array,
        groups: Array,
    ) -> ImagingConditions:
        """Fit limits to the training fields, given one row of ``appearances`` and a group each."""
        field_sides = [compute_field_side(example.inputs) for example in examples]
        zooms, blurs, _ = _estimate_sample_optics(
            optics_network, [example for example in examples if len(example.centres)]
        ).T
        low, high = np.quantile(zooms, [0.01, 0.99])
        appearance_std = np.maximum(appearances.std(axis=0), MIN_APPEARANCE_STD)
        distances = [
            _compute_nearest_distance(appearance, appearances[groups != group], appearance_std)
            for appearance, group in zip(appearances, groups, strict=True)
            if (groups != group).any()
        ]
        return cls(
            optics_network=optics_network,
            field_side_range=(min(field_sides), max(field_sides)),
            median_zoom=float(np.median(zooms)),
            zoom_limits=(
                min(low, -np.log(ALLOWED_ZOOM)),
                max(high, np.log(ALLOWED_ZOOM)),
            ),
            blur_limit=max(np.quantile(blurs, 0.99), ALLOWED_BLUR),
            empty_field_optics=_estimate_sample_optics(
                optics_network, [example for example in examples if not len(example.centres)]
            ),
            appearances=appearances,
            appearance_std=appearance_std,
            max_appearance_distance=1.3 * max(np.quantile([0, *distances], 0.98), 1),
        )

    def check_field(
        self, channels: Array, inputs: Array, field_side: float
    ) -> tuple[str | None, bool]:
        """Check a field, given its ``channels`` and their normalised form, ``inputs``.

        Returns
        -------
        ood_reason : str or None
            The message for the user if the field is out of distribution.
        matches_empty_field : bool
            Whether its size, appearance and optics match a training field without objects.
        """
        relative_distance = (
            _compute_nearest_distance(
                describe_appearance(channels), self.appearances, self.appearance_std
            )
            / self.max_appearance_distance
        )
        # Blur alone increases the distance a little. Beyond that, the optics estimate is invalid.
        if relative_distance >= 1.5:
            return OTHER_APPEARANCE, False
        zoom, blur, _ = optics = estimate_optics(self.optics_network, inputs)
        if relative_distance > 1:
            return BLURRED if blur > 3 * self.blur_limit else OTHER_APPEARANCE, False
        is_similar = (np.abs(self.empty_field_optics - optics) <= OPTICS_TOLERANCE).all(axis=1)
        matches_empty_field = self.has_training_size(field_side) and bool(is_similar.any())
        low, high = self._compute_zoom_limits(field_side)
        if not low <= zoom <= high:
            size = "smaller" if zoom < low else "larger"
            return OTHER_MAGNIFICATION.format(size), matches_empty_field
        return BLURRED if blur > self.blur_limit else None, matches_empty_field

    def has_training_size(self, field_side: float) -> bool:
        return self.field_side_range[0] / 1.1 <= field_side <= self.field_side_range[1] * 1.1

    def _compute_zoom_limits(self, field_side: float) -> tuple[float, float]:
        """Return log-zoom limits, narrowed if ``field_side`` suggests a resized field."""
        low, high = self.zoom_limits
        log_size_ratio = np.log(field_side / np.clip(field_side, *self.field_side_range))
        # The network underestimates zoom, so 0.4 is halfway between resized and not resized.
        halfway = self.median_zoom + 0.4 * log_size_ratio
        if log_size_ratio < -np.log(ALLOWED_ZOOM):
            return max(low, halfway), high
        if log_size_ratio > np.log(ALLOWED_ZOOM):
            return low, min(high, halfway)
        return low, high


def describe_appearance(channels: Array) -> Array:
    """Return 11 values: the background's brightness and tint, and each channel's contrast.

    Objects that cover little of the field barely change them, so empty fields stay in distribution.
    """
    background = estimate_background(channels)
    # The offsets stabilise the logarithms for dark-field backgrounds, which are near zero.
    grey = max(background[0], 0) + 30
    deviations = np.quantile(np.abs(channels[::2, ::2] - background), [0.5, 0.9], axis=(0, 1))
    deviations[0, 3] = background[3]
    deviations += np.array([1, 1, 1, 0.1])
    return np.array([np.log(grey), *background[1:3] / grey, *np.log(deviations).ravel()])


def estimate_optics(optics_network: ConvolutionalNetwork, inputs: Array) -> Array:
    """Return the log magnification, the blur as a fraction of object side, and the maximum heat."""
    views = [apply_symmetry(inputs, symmetry) for symmetry in (0, 7)]
    maps = np.concatenate(
        map_in_threads(lambda view: predict_maps(optics_network, view).reshape(-1, 3), views)
    )
    weights = maps[:, 0].astype(float) ** 6
    zoom, blur = np.average(maps[:, 1:], axis=0, weights=weights + 1e-30)
    return np.array([zoom, MAX_SIMULATED_BLUR * max(blur, 0) ** 2, maps[:, 0].max()])


def simulate_view(
    image: Image, boxes: Array, zoom: float, contrast: Array, rng: np.random.Generator
) -> TrainingExample:
    """Return a training view around a random box, at a random magnification and blur."""
    from scipy.ndimage import gaussian_filter

    magnification = MAX_SIMULATED_ZOOM ** rng.uniform(-1, 1) if rng.random() < 0.7 else 1.0
    blur = rng.uniform(0.2, 1) if rng.random() < 0.4 else 0.0
    extent = np.array(image.shape[1::-1])
    span = np.minimum(np.ceil(VIEW_SIDE / zoom / magnification), extent).astype(int)
    centre = compute_centres(boxes)[rng.integers(len(boxes))] + span * rng.uniform(-0.3, 0.3, 2)
    corner = np.clip(centre - span / 2, 0, extent - span).astype(int)
    (left, top), (right, bottom) = corner, corner + span
    fine = compute_fine_planes(image[top:bottom, left:right], zoom * magnification)

    # Sensor noise is neither magnified nor blurred, so randomise it to remove it as a cue.
    noise_std = (
        np.median(np.abs(np.diff(fine[0, ::4]))) * rng.uniform(0, 1.2) * (rng.random() < 0.6)
    )
    sigma = 2 * OBJECT_SIDE * MAX_SIMULATED_BLUR * blur**2
    fine = gaussian_filter(fine, (0, sigma, sigma), truncate=3)
    fine += noise_std * rng.standard_normal(fine.shape[1:], np.float32)

    inputs = normalise_channels(compute_channels(fine), contrast)
    height, width = inputs.shape[:2]
    view_boxes = (boxes - np.tile(corner, 2)) * np.tile([width, height] / span, 2)
    centres = compute_centres(view_boxes)
    view_boxes = view_boxes[((centres >= 0) & (centres < [width, height])).all(axis=1)]
    heat = box_maps.encode_boxes(view_boxes, width, height)[..., 0]
    targets = np.dstack(np.broadcast_arrays(heat, np.log(magnification), blur)).astype(np.float32)
    return TrainingExample(
        _pad_symmetric(inputs, VIEW_SIDE),
        _pad_symmetric(targets, VIEW_SIDE // STRIDE),
        compute_centres(view_boxes),
    )


def _estimate_sample_optics(
    optics_network: ConvolutionalNetwork, examples: Sequence[TrainingExample]
) -> Array:
    inputs = [example.inputs.astype(np.float32) for example in examples[:MAX_ESTIMATED_FIELDS]]
    return np.reshape(map_in_threads(partial(estimate_optics, optics_network), inputs), (-1, 3))


def _pad_symmetric(image: Array, side: int) -> Array:
    """Pad ``image`` to ``side`` by reflection. Constant padding would reveal the zoom."""
    padding = [(0, max(0, side - length)) for length in image.shape[:2]]
    return np.pad(image, [*padding, (0, 0)], mode="symmetric")


def compute_field_side(field: Array) -> float:
    return float(np.sqrt(field.shape[0] * field.shape[1]))


def _compute_nearest_distance(appearance: Array, others: Array, std: Array) -> float:
    """Return the smallest standardised RMS distance from ``appearance`` to a row of ``others``."""
    return float(np.sqrt((((others - appearance) / std) ** 2).mean(axis=1)).min())
