"""Decide from pixel values alone whether an image is on the scale of a model's training images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.serialization import storable

RANGE_PERCENTILES = (0.1, 99.9)
#: Resampling overshoots, so floats in 0..1 often reach a little further.
MAX_UNIT_VALUE = 1.5
#: The gain of a narrower window, 255 / span, can overflow float32.
MIN_WINDOW_SPAN = 1e-35
_RANGE_SAMPLE_COUNT = 20_000
#: Factors by which software exports 8-bit values, each with the rounding error that it leaves.
#: 16-bit editors that work in 15 bits are off by one.
_EXPORT_FACTORS = ((257.0, 1.0), (256.0, 0.0), (4095 / 255, 0.5))
_UNIT_FACTORS = ((1 / 255, 1e-6), (1 / 256, 0.0))
#: Below half an 8-bit level, the tolerance would take values such as 1e-9 for a black export.
_MIN_UNIT_MAXIMUM = 0.5 / 255
#: Blank training images are ignored up to this fraction, so they do not widen the bounds.
_OUTLIER_FRACTION = 0.01
#: An image this many times dimmer than the dimmest training image has another bit depth.
_MAX_DIMMING = 3


@dataclass(frozen=True)
class ValueSummary:
    """The value range of a whole image. Its crops inherit it, so they are scaled alike."""

    #: The ``RANGE_PERCENTILES`` of the values, which hot pixels do not move.
    low: float
    high: float
    #: Every value is an integer in 0..255 times this factor; None if there is no such factor.
    export_factor: float | None

    @classmethod
    def from_pixels(cls, pixels: Array) -> ValueSummary:
        sample = sample_values(pixels, _RANGE_SAMPLE_COUNT)
        low, high = map(float, np.percentile(sample, RANGE_PERCENTILES))
        return cls(low, high, find_export_factor(pixels))

    def divide_range(self, divisor: float) -> ValueSummary:
        return ValueSummary(self.low / divisor, self.high / divisor, None)


def sample_values(pixels: Array, sample_count: int) -> Array:
    """Return ``sample_count`` evenly spaced values of ``pixels``."""
    values = pixels.ravel()
    return values[np.linspace(0, values.size - 1, sample_count).astype(int)]


def find_export_factor(pixels: Array) -> float | None:
    """Return the factor by which ``pixels`` are an exact multiple of an 8-bit image, if any."""
    if pixels.dtype == np.uint8:
        return 1.0
    if pixels.min() < 0:
        return None
    maximum = float(pixels.max())
    if 0 < maximum < _MIN_UNIT_MAXIMUM:
        return None
    candidates = _EXPORT_FACTORS if maximum > 255 else ((1.0, 0.0), *_UNIT_FACTORS)
    sample = sample_values(pixels, min(pixels.size, 256))
    for factor, tolerance in candidates:
        if maximum <= 255 * factor + tolerance and all(
            _is_multiple(values, factor, tolerance) for values in (sample, pixels)
        ):
            return factor
    return None


def _is_multiple(pixels: Array, factor: float, tolerance: float) -> bool:
    values = pixels.astype(np.float32)
    return bool(np.abs(values - np.rint(values / factor) * factor).max() <= tolerance)


@storable("value_bounds")
@dataclass(frozen=True)
class ValueBounds:
    """The extremes of ``ValueSummary.low`` and ``ValueSummary.high`` over the training images."""

    min_low: float
    max_low: float
    min_high: float
    max_high: float
    #: The smallest ``max(abs(low), abs(high))``.
    min_magnitude: float

    @classmethod
    def fit(cls, summaries: Sequence[ValueSummary]) -> ValueBounds:
        lows, highs = np.array([(summary.low, summary.high) for summary in summaries]).T
        min_high, min_magnitude = np.quantile(
            [highs, np.maximum(abs(lows), abs(highs))], _OUTLIER_FRACTION, axis=1, method="lower"
        )
        max_low = np.quantile(lows, 1 - _OUTLIER_FRACTION, method="higher")
        return cls(*map(float, (lows.min(), max_low, min_high, highs.max(), min_magnitude)))

    def contains_range(self, summary: ValueSummary) -> bool:
        """Return whether values in this range can be used as they are."""
        span = self.max_high - self.min_low
        magnitude = max(abs(summary.low), abs(summary.high))
        is_too_high = summary.high > self.max_high + span
        is_too_low = (
            summary.high - self.min_low < (self.min_high - self.min_low) / _MAX_DIMMING
            or magnitude < self.min_magnitude / _MAX_DIMMING
        )
        # 8-bit values could be any rendering of a deeper image.
        is_8_bit_rendering = summary.low >= 0 and magnitude <= 255 < self.min_magnitude
        # Hounsfield units and stored values differ by an offset, which shows in the sign.
        has_other_sign = (summary.low >= 0 and self.max_low < -span / 8) or (
            self.min_low >= 0 and summary.low < -(summary.high - summary.low) / 8
        )
        return not (is_too_high or is_too_low or is_8_bit_rendering or has_other_sign)

    def find_divisor(self, summary: ValueSummary) -> float | None:
        """Return the divisor that puts an image on this scale, or None if none is known."""
        for divisor in (1.0, summary.export_factor):
            if divisor and self.contains_range(summary.divide_range(divisor)):
                return divisor
        return None
