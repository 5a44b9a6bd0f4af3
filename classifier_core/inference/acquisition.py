"""Undo, or else name, the ways in which an image was acquired unlike the training images."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.evaluation.sampling import sample_weighted
from classifier_core.images.reduction import get_original_shape, mark_reduced
from classifier_core.inference.acquisition_features import (
    FOLDS,
    choose_view_side,
    compute_layout_maps,
    compute_view,
    measure_blockiness,
)
from classifier_core.inference.borders import (
    MIN_CONTENT_SIDE,
    include_ringing,
    measure_borders,
    measure_edge_levels,
    measure_window,
)
from classifier_core.inference.geometry_check import NOTE, GeometryCheck
from classifier_core.inference.orientation import OrientationModel, describe_orientations
from classifier_core.inference.quality import (
    QualityModel,
    describe_defects,
    describe_quality,
)
from classifier_core.parallel import map_in_threads
from classifier_core.serialization import storable

MAX_SAMPLES = 200
#: With fewer images, orientation and quality are not learned.
MIN_SAMPLES = 30
#: A border is trimmed if it exceeds this multiple of the widest in training, plus this fraction of
#: the side. So the plain background around a small object stays.
BORDER_FACTOR, BORDER_MARGIN = 1.5, 0.01
#: In grey levels.
LEVEL_MARGIN = 40


@dataclass(frozen=True)
class Correction:
    """An image as it is classified."""

    pixels: Image
    #: What was undone, as sentences for the result.
    note: str | None = None
    #: The likeliest defect that remains, as a key of ``quality.REASONS``.
    defect: str | None = None
    #: Whether it exceeds a limit of the ``GeometryCheck``.
    is_doubtful: bool = False


@storable("acquisition-model")
@dataclass(frozen=True)
class AcquisitionModel:
    view_side: int
    #: The training images' greatest ``_summarize_borders``.
    border_limits: Array
    #: The range of the grey levels of their borders. A border outside it is always trimmed.
    border_levels: tuple[float, float]
    #: Whether the training images are themselves rectangles on a flat background.
    has_windows: bool
    orientation: OrientationModel | None
    quality: QualityModel | None
    #: None for a method that tolerates a slight tilt or zoom, and in earlier models.
    geometry: GeometryCheck | None = None

    @classmethod
    def fit(
        cls,
        load_pixels: Callable[[int], Image],
        labels: Array,
        groups: Array,
        typical_side: float,
        seed: int,
        *,
        checks_geometry: bool = False,
    ) -> AcquisitionModel:
        """Fit to at most ``MAX_SAMPLES`` training images, which ``load_pixels`` loads by row."""
        side, rows = choose_view_side(typical_side), _sample_rows(labels, groups, seed)

        def describe_row(row: int) -> tuple[Array, ...]:
            pixels = np.asarray(load_pixels(row))
            view = compute_view(pixels, side)
            maps, blockiness = compute_layout_maps(view[None]), measure_blockiness(pixels)
            return (
                view,
                np.array(blockiness),
                _summarize_borders(measure_borders(pixels), pixels.shape),
                measure_edge_levels(pixels),
                measure_window(pixels),
                describe_orientations(maps, [pixels])[0],
                describe_quality(view[None], maps, [blockiness])[0],
                describe_defects(pixels, view, np.random.default_rng([seed, row])),
            )

        views, blockinesses, borders, levels, windows, orientations, originals, copies = map(
            np.array, zip(*map_in_threads(describe_row, rows), strict=True)
        )
        folds = np.unique(groups[rows], return_inverse=True)[1] % FOLDS
        if not folds.any():
            folds = np.arange(len(rows)) % FOLDS
        levels = levels[borders[:, :4] > 0]
        is_learnable = len(rows) >= MIN_SAMPLES
        return cls(
            side,
            BORDER_FACTOR * np.quantile(borders, 0.995, axis=0) + BORDER_MARGIN,
            (
                float(levels.min(initial=255)) - LEVEL_MARGIN,
                float(levels.max(initial=0)) + LEVEL_MARGIN,
            ),
            bool(windows.any()),
            OrientationModel.fit(orientations, folds) if is_learnable else None,
            QualityModel.fit(originals, copies, folds) if is_learnable else None,
            GeometryCheck.fit(views, originals, blockinesses.tolist(), folds, seed)
            if is_learnable and checks_geometry
            else None,
        )

    def correct_images(self, images: Sequence[Image]) -> list[Correction]:
        """Trim and turn a batch of preprocessed ``images``, and find the defects that remain."""
        corrected = list(map(self.trim_border, images))
        notes = [
            [] if trimmed is pixels else ["A border around the image was left out."]
            for trimmed, pixels in zip(corrected, images, strict=True)
        ]
        defects: list[str | None] = [None] * len(images)
        is_doubtful = np.zeros(len(images), bool)
        if self.orientation and self.quality and images:
            views = np.stack([compute_view(pixels, self.view_side) for pixels in corrected])
            maps = compute_layout_maps(views)
            for row, turn in enumerate(self.orientation.find_corrections(maps, corrected)):
                if turn:
                    corrected[row] = turn.transform_image(corrected[row])
                    maps[row] = turn.transform_maps(maps[row])
                    views[row] = turn.transform_planes(views[row])
                    change = turn.describe_change()
                    notes[row].append(f"It was {change}, to match the training images.")
            features = describe_quality(views, maps, list(map(measure_blockiness, corrected)))
            defects = self.quality.find_defects(features)
            if self.geometry:
                is_doubtful = self.geometry.find_doubtful_rows(features)
        for row in np.flatnonzero(is_doubtful).tolist():
            notes[row].append(NOTE)
        return [
            Correction(pixels, " ".join(notes[row]) or None, defects[row], bool(is_doubtful[row]))
            for row, pixels in enumerate(corrected)
        ]

    def trim_border(self, pixels: Image) -> Image:
        """Return ``pixels`` without a window or a uniform border that training never showed."""
        widths = measure_borders(pixels)
        if widths.any():
            widths = self._select_unusual_widths(pixels, widths)
        if not self.has_windows and not widths.all():
            widths = np.maximum(widths, measure_window(pixels))
        if not widths.any():
            return pixels
        top, bottom, left, right = include_ringing(pixels, widths)
        content = pixels[top : len(pixels) - bottom, left : pixels.shape[1] - right]
        if min(content.shape[:2]) < MIN_CONTENT_SIDE:
            return pixels
        scale = get_original_shape(pixels)[0] / len(pixels)
        original_shape = round(scale * len(content)), round(scale * content.shape[1])
        return mark_reduced(np.ascontiguousarray(content), original_shape)

    def _select_unusual_widths(self, pixels: Image, widths: Array) -> Array:
        """Return the part of the border ``widths`` that is to be trimmed."""
        summary = _summarize_borders(widths, pixels.shape)
        levels, (lowest, highest) = measure_edge_levels(pixels), self.border_levels
        is_known_level = (lowest <= levels) & (levels <= highest)
        is_unusual = summary[:4] > np.where(is_known_level, self.border_limits[:4], BORDER_MARGIN)
        if not (is_unusual.any() or (summary > self.border_limits).any()):
            return np.zeros_like(widths)
        # A side within its limit may include the image's own margin, which is kept.
        return np.where(is_unusual, widths, widths.reshape(2, 2).min(axis=1).repeat(2))


def _summarize_borders(widths: Array, shape: tuple[int, ...]) -> Array:
    """Return the four ``widths``, each axis's lesser one and the least, relative to the side."""
    fractions = widths / np.repeat(shape[:2], 2)
    return np.array([*fractions, *fractions.reshape(2, 2).min(axis=1), fractions.min()])


def _sample_rows(labels: Array, groups: Array, seed: int) -> Array:
    """Sample rows, favouring small classes and groups, so that what is rare is not a defect."""
    weights = np.ones(len(labels))
    for keys in (labels, groups):
        _, inverse, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        weights /= np.sqrt(counts[inverse.ravel()])
    return sample_weighted(weights, MAX_SAMPLES, np.random.default_rng(seed))
