"""Detect near-duplicate images by phase correlation (Kuglin and Hines, 1975).

A large import compares tens of thousands of small pairs, so the kernels are compiled. Only a narrow
band is needed, so the Fourier transform is a product with small real cosine and sine matrices.
"""

from functools import cache

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.spectra import (
    TAPER_EDGE,
    TAPER_WIDTH,
    Thumbnail,
    list_frequencies,
)
from classifier_core.jit import compile_kernel

#: The shifts that are searched, as fractions of the side length.
_SHIFTS = np.linspace(-0.1, 0.1, 65)
_ZOOM_STEP = 1.02
#: Zoom factors are searched only between these correlations, where they can change the decision.
_MIN_ZOOM_CORRELATION, _MAX_ZOOM_CORRELATION = 0.3, 0.97


def compute_phase_correlation(
    first: Thumbnail, second: Thumbnail, max_frequency: float, max_cycles: int
) -> float:
    """Return the peak phase correlation over small shifts and zooms: 1 for a duplicate.

    The spectrum is whitened, so an outline that distinct cells share has little weight. The band
    ends at ``max_frequency`` cycles per pixel of the smaller image, or at ``max_cycles`` per side.
    """
    cycles_y, cycles_x = (
        min(max(int(min(sides) * max_frequency), 6), max_cycles)
        for sides in zip(first.grey.shape, second.grey.shape, strict=True)
    )
    frequencies, shift_bases = (
        list_frequencies(cycles_y, cycles_x),
        (_build_shift_basis(cycles_y), _build_shift_basis(cycles_x)),
    )
    reference = _compute_whitened_spectrum(first.grey, frequencies, cycles_y, cycles_x, 1.0, 1.0)

    def correlate_at_zoom(zoom_y: float, zoom_x: float) -> float:
        other = _compute_whitened_spectrum(
            second.grey, frequencies, cycles_y, cycles_x, zoom_y, zoom_x
        )
        return float(_find_correlation_peak(reference, other, frequencies, *shift_bases))

    best = unzoomed = correlate_at_zoom(1.0, 1.0)
    # Cropping keeps the size of a pixel, where resizing keeps the field of view.
    cropped = round(second.height / first.height, 3), round(second.width / first.width, 3)
    if cropped != (1, 1) and all(0.8 < ratio < 1.25 for ratio in cropped):
        best = max(best, correlate_at_zoom(*cropped))
    if not _MIN_ZOOM_CORRELATION < best < _MAX_ZOOM_CORRELATION:
        return best
    for step in (_ZOOM_STEP, 1 / _ZOOM_STEP):
        previous = unzoomed
        for zoom in (step, step**2, step**3, step**4):
            if (score := correlate_at_zoom(zoom, zoom)) <= previous:
                break
            best, previous = max(best, score), score
    return best


@cache
def _build_shift_basis(cycles: int) -> Array:
    """Return cos and sin of each shift's phase ramp, of shape (2 * (cycles + 1), n_shifts)."""
    angles = 2 * np.pi * np.outer(np.arange(cycles + 1), _SHIFTS)
    return np.stack([np.cos(angles), np.sin(angles)], 1).reshape(-1, len(_SHIFTS)).astype("f4")


@compile_kernel()
def _build_fourier_basis(length: int, cycles: int, zoom: float) -> Array:
    """Return tapered cos and sin for 0 to ``cycles``, of shape (length, 2 * (cycles + 1))."""
    basis = np.empty((length, 2 * cycles + 2), np.float32)
    for pixel in range(length):
        position = ((pixel + 0.5) / length - 0.5) * zoom
        ramp = min(max((TAPER_EDGE - abs(position)) / TAPER_WIDTH, 0.0), 1.0)
        phasor = complex(np.sin(ramp * np.pi / 2) ** 2, 0.0)
        rotation = complex(np.cos(2 * np.pi * position), np.sin(2 * np.pi * position))
        for cycle in range(cycles + 1):
            basis[pixel, 2 * cycle], basis[pixel, 2 * cycle + 1] = phasor.real, phasor.imag
            phasor *= rotation
    return basis


@compile_kernel()
def _compute_whitened_spectrum(
    grey: Array, frequencies: Array, cycles_y: int, cycles_x: int, zoom_y: float, zoom_x: float
) -> Array:
    """Return the Fourier coefficients at ``frequencies``, whitened and scaled to norm 1."""
    height, width = grey.shape
    rows, cols = (
        _build_fourier_basis(height, cycles_y, zoom_y),
        _build_fourier_basis(width, cycles_x, zoom_x),
    )
    total, weight = 0.0, 0.0
    for row in range(height):
        for col in range(width):
            taper = float(rows[row, 0]) * float(cols[col, 0])
            total += taper * grey[row, col]
            weight += taper
    centred, mean = np.empty((height, width), np.float32), np.float32(total / weight)
    for row in range(height):
        for col in range(width):
            centred[row, col] = grey[row, col] - mean
    sums = rows.T @ (centred @ cols)

    values, magnitudes = np.empty(len(frequencies), np.complex128), np.empty(len(frequencies))
    ring_logs, ring_sizes = np.zeros(cycles_y + cycles_x), np.zeros(cycles_y + cycles_x)
    for n in range(len(frequencies)):
        y, x, sign, ring = (
            2 * frequencies[n, 0],
            2 * abs(frequencies[n, 1]),
            np.sign(frequencies[n, 1]),
            frequencies[n, 2],
        )
        real, imag = sums[y, x] - sign * sums[y + 1, x + 1], sums[y + 1, x] + sign * sums[y, x + 1]
        values[n], magnitudes[n] = complex(real, -imag), np.sqrt(real**2 + imag**2) + 1e-12
        ring_logs[ring] += np.log(np.float32(magnitudes[n]))
        ring_sizes[ring] += 1
    ring_means = np.empty(len(ring_logs))
    for ring in range(len(ring_logs)):
        ring_means[ring] = np.exp(ring_logs[ring] / max(ring_sizes[ring], 1.0))
    power = 0.0
    for n in range(len(frequencies)):
        # Attenuate coefficients that are weak for their ring: their phase is mostly noise.
        values[n] *= 1 / (magnitudes[n] + ring_means[frequencies[n, 2]])
        power += values[n].real ** 2 + values[n].imag ** 2
    for n in range(len(frequencies)):
        values[n] *= 1 / (np.sqrt(power) + 1e-12)
    return values


@compile_kernel()
def _find_correlation_peak(
    first: Array, second: Array, frequencies: Array, shifts_y: Array, shifts_x: Array
) -> float:
    """Return the maximum cross-correlation of two spectra over ``shifts_y`` and ``shifts_x``."""
    weights = np.zeros((len(shifts_y), len(shifts_x)), np.float32)
    for n in range(len(frequencies)):
        y, x, sign = 2 * frequencies[n, 0], 2 * abs(frequencies[n, 1]), np.sign(frequencies[n, 1])
        product = first[n] * second[n].conjugate()
        weights[y, x] += product.real
        weights[y + 1, x + 1] -= sign * product.real
        weights[y + 1, x] -= product.imag
        weights[y, x + 1] -= sign * product.imag
    best = -1.0
    for score in (shifts_y.T @ (weights @ shifts_x)).ravel():
        best = max(best, float(score))
    return best
