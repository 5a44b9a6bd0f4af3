"""Second-order features: the arrangement of edges, blobs and ridges."""

from collections.abc import Sequence

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.fusion.jet_statistics import (
    GRID_SIDE,
    MAGNITUDE_EPSILON,
    concatenate_features,
)
from classifier_core.features.fusion.jets import compute_jets, compute_magnitude, load_jet
from classifier_core.features.fusion.regions import build_ring_weights
from classifier_core.simd.products import write_dot_products
from classifier_core.simd.vectors import (
    Vectors,
    allocate_vectors,
    broadcast,
    compile_vector_kernel,
    max_lanes,
    maximum,
    view_vectors,
)

#: Four magnitude maps, then the real and the imaginary parts of two orientation fields.
_RESPONSE_COUNT = 8
_INVARIANT_COUNT = 28
_RING_COUNT = 3


def describe_shape(jets: Array, sigmas: Sequence[float]) -> Array:
    """Return features that are invariant to rotation and reflection.

    Each scale's rectified responses are filtered again at every coarser scale, as in a scattering
    transform (Sifre and Mallat, 2013). ``sigmas`` are the scales of ``jets``, in grid steps.
    """
    count, coarse_side = len(jets), GRID_SIDE // 2
    responses = allocate_vectors(len(sigmas) - 1, count, _RESPONSE_COUNT, GRID_SIDE**2)
    _write_responses(jets, responses)
    rings = build_ring_weights(coarse_side, _RING_COUNT, 0.9)
    invariants = allocate_vectors(_INVARIANT_COUNT, coarse_side**2)
    parts: list[Array] = []
    for index, maps in enumerate(responses):
        for sigma in sigmas[index + 1 :]:
            second_jets = compute_jets(maps.reshape(-1, GRID_SIDE, GRID_SIDE), [sigma], coarse_side)
            second_jets = second_jets.reshape(count, _RESPONSE_COUNT, -1, coarse_side**2)
            means = np.empty((count, _INVARIANT_COUNT, _RING_COUNT), np.float32)
            maxima = np.empty((count, _INVARIANT_COUNT), np.float32)
            _pool_invariants(second_jets, rings, invariants, means, maxima)
            parts += [means, maxima / 4]
    return np.sqrt(concatenate_features(parts))


@compile_vector_kernel
def _write_responses(jets: Vectors, responses: Vectors) -> None:
    jets, responses = view_vectors(jets), view_vectors(responses)
    for index in range(jets.shape[0]):
        for scale in range(responses.shape[0]):
            maps = responses[scale, index]
            for k in range(jets.shape[3]):
                jet = load_jet(jets[index, scale], k)
                magnitude = compute_magnitude(jet.dx, jet.dy)
                inverse = 1 / (magnitude + MAGNITUDE_EPSILON)
                maps[0, k], maps[3, k] = magnitude, compute_magnitude(jet.stretch, jet.shear)
                maps[1, k], maps[2, k] = maximum(-jet.laplacian, 0), maximum(jet.laplacian, 0)
                maps[4, k], maps[5, k] = (jet.dx * jet.dx - jet.dy * jet.dy) * inverse, jet.stretch
                maps[6, k], maps[7, k] = 2 * jet.dx * jet.dy * inverse, jet.shear


@compile_vector_kernel
def _pool_invariants(
    jets: Vectors, rings: Vectors, invariants: Vectors, means: Array, maxima: Array
) -> None:
    """Write the ring means and maxima of the rotation invariants of each image's eight jets."""
    jets, rings = view_vectors(jets), view_vectors(rings)
    invariants = view_vectors(invariants)
    length = jets.shape[3]
    for index in range(jets.shape[0]):
        for row in range(4):
            for k in range(length):
                jet = load_jet(jets[index, row], k)
                invariants[row, k] = abs(jet.value)
                invariants[row + 4, k] = compute_magnitude(jet.dx, jet.dy)
                invariants[row + 8, k] = abs(jet.laplacian)
                invariants[row + 12, k] = compute_magnitude(jet.stretch, jet.shear)
        for row in range(2):
            for k in range(length):
                real = load_jet(jets[index, row + 4], k)
                imaginary = load_jet(jets[index, row + 6], k)
                invariants[row + 16, k] = compute_magnitude(real.value, imaginary.value)
                invariants[row + 18, k] = compute_magnitude(real.laplacian, imaginary.laplacian)
                for half in range(2):
                    sign, offset = 1 - 2 * half, row + 20 + 4 * half
                    invariants[offset, k] = compute_magnitude(
                        real.dx - sign * imaginary.dy, real.dy + sign * imaginary.dx
                    )
                    invariants[offset + 2, k] = compute_magnitude(
                        real.stretch - sign * imaginary.shear, real.shear + sign * imaginary.stretch
                    )
        write_dot_products(invariants, rings, means[index], False)
        for row in range(_INVARIANT_COUNT):
            largest = broadcast(0)
            for k in range(length):
                largest = maximum(invariants[row, k], largest)
            maxima[index, row] = max_lanes(largest)
