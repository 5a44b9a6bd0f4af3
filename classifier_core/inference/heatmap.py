"""Occlusion heatmaps for any method (Zeiler and Fergus, 2014).

Each grid cell is occluded in turn. Its value is the resulting drop in the model's score.
The backbone is too slow for a pass for each cell, so its patch tokens are occluded instead.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence
from io import BytesIO
from math import isqrt

import numpy as np
from PIL import Image as Pillow

from classifier_core.arrays import Array, Image, cast_like
from classifier_core.features.backbones.layers import LayerExtractor
from classifier_core.features.extractor import Extractor, run_extractors
from classifier_core.features.table import Features
from classifier_core.images.resize import resize_bicubic
from classifier_core.parallel import map_in_threads, split_range

GRID_SIZE = 8
#: Larger images are downscaled first. No method uses finer detail.
MAX_SIDE = 512
#: RGB colours from weak to strong evidence: red, orange, yellow.
_COLOUR_RAMP = np.array([[200, 30, 60], [255, 120, 0], [255, 225, 60]])


def compute_heatmap(
    pixels: Image, extractors: Sequence[Extractor], score_features: Callable[[Features], Array]
) -> Array:
    """Measure how much the score drops when each grid cell of ``pixels`` is occluded.

    Parameters
    ----------
    pixels : ndarray of shape (rows, cols) or (rows, cols, 3)
    extractors : sequence of Extractor
    score_features : callable
        Returns the score of the predicted class, of shape (n,), for the features of n altered
        images. It is called from several threads.

    Returns
    -------
    heat : ndarray of shape (GRID_SIZE, GRID_SIZE)
        From 0 to 1. It is all zero if no region matters more than the others.
    """
    if max(pixels.shape[:2]) > MAX_SIDE:
        resized = _resize_to_side(pixels, MAX_SIDE)
        pixels = cast_like(resized[..., 0] if pixels.ndim == 2 else resized, pixels)
    tokens = {e: e.compute_tokens([pixels]) for e in extractors if isinstance(e, LayerExtractor)}
    pixel_extractors = [e for e in extractors if e not in tokens]
    cells = list(np.ndindex(GRID_SIZE, GRID_SIZE))

    def score_images(images: Sequence[Image], image_tokens: dict[LayerExtractor, Array]) -> Array:
        outputs = run_extractors(pixel_extractors, images)
        outputs += [extractor.pool_tokens(values) for extractor, values in image_tokens.items()]
        return score_features(Features.from_chunks(dict(ChainMap(*outputs))))

    def score_batch(batch: slice) -> Array:
        return score_images(
            [_occlude_cell(pixels, row, col) for row, col in cells[batch]],
            {
                extractor: np.concatenate(
                    [_occlude_tokens(values, extractor.margin, *cell) for cell in cells[batch]]
                )
                for extractor, values in tokens.items()
            },
        )

    scores = np.concatenate(map_in_threads(score_batch, split_range(len(cells), 16)))
    # Any occlusion lowers some models' scores, so only the drop below the median is counted.
    baseline = min(score_images([pixels], tokens)[0], np.median(scores))
    drop = np.maximum(baseline - scores, 0).reshape(GRID_SIZE, GRID_SIZE)
    return drop / drop.max() if drop.max() > 1e-6 else np.zeros_like(drop)


def render_overlay(pixels: Image, heat: Array, max_side: int = 448) -> bytes:
    """Return a PNG of ``heat`` in colour over ``pixels`` in grey, ``max_side`` pixels long."""
    grey = _resize_to_side(pixels, max_side).mean(axis=2, keepdims=True)
    grey *= 230 / max(grey.max(), 16)
    strength = resize_bicubic(heat, *grey.shape[:2])[0].clip(0, 1)
    colours = np.dstack([np.interp(strength, [0, 0.5, 1], channel) for channel in _COLOUR_RAMP.T])
    # Low values are mostly noise, so they are transparent.
    opacity = np.interp(strength, [0.1, 0.6], [0, 0.55])[..., None]
    buffer = BytesIO()
    blended = (grey + opacity * (colours - grey)).round().astype(np.uint8)
    Pillow.fromarray(blended).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _occlude_cell(pixels: Image, row: int, col: int) -> Image:
    """Return a copy with one grid cell blended into the mean colour of its border."""
    (rows, row_opacity), (cols, column_opacity) = (
        _compute_occlusion_profile(pixels.shape[0], row),
        _compute_occlusion_profile(pixels.shape[1], col),
    )
    occluded = pixels.copy()
    region = np.atleast_3d(pixels[rows, cols]).astype(np.float32)
    opacity = np.outer(row_opacity, column_opacity)[..., None]
    border_weights = opacity * (1 - opacity) + 1e-6
    fill_colour = (region * border_weights).sum(axis=(0, 1)) / border_weights.sum()
    blended = region + opacity * (fill_colour - region)
    occluded[rows, cols] = cast_like(blended, pixels).reshape(occluded[rows, cols].shape)
    return occluded


def _occlude_tokens(tokens: Array, margin: float, row: int, col: int) -> Array:
    """Return a copy with one grid cell's patch tokens blended into the mean of all patch tokens.

    ``tokens`` has shape (..., 1 + n_patches, hidden_size), and covers the image but for the
    fraction ``margin`` at each edge. Attention spreads a finding to the adjacent tokens, so the
    mean of the cell's border would not remove it.
    """
    side = isqrt(tokens.shape[-2] - 1)
    (rows, row_opacity), (cols, column_opacity) = (
        _compute_occlusion_profile(side, cell, margin) for cell in (row, col)
    )
    indices = 1 + np.arange(side**2).reshape(side, side)[rows, cols].ravel()
    opacity = np.outer(row_opacity, column_opacity).reshape(-1, 1)
    fill_token = tokens[..., 1:, :].mean(axis=-2, keepdims=True)
    occluded = tokens.copy()
    occluded[..., indices, :] += opacity * (fill_token - tokens[..., indices, :])
    return occluded


def _compute_occlusion_profile(length: int, cell: int, margin: float = 0) -> tuple[slice, Array]:
    """Return the pixel range along one axis that occluding ``cell`` changes, and its opacity."""
    positions = margin + (1 - 2 * margin) * (np.arange(length) + 0.5) / length
    distances = np.abs(positions * GRID_SIZE - (cell + 0.5))
    opacity = np.interp(distances, [0.8, 1.4], [1, 0]).astype(np.float32)
    indices = np.flatnonzero(opacity)
    span = slice(indices[0], indices[-1] + 1) if len(indices) else slice(0, 1)
    return span, opacity[span]


def _resize_to_side(pixels: Image, longer_side: int) -> Array:
    """Return an array of shape (rows, cols, n_channels) with the same aspect ratio."""
    rows, cols = (max(1, round(n * longer_side / max(pixels.shape[:2]))) for n in pixels.shape[:2])
    return np.dstack(list(resize_bicubic(pixels, rows, cols))).clip(0, 255)
