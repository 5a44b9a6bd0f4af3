"""Local contrast normalisation of small square views."""

import math
from functools import cache

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.fusion.jets import build_derivative_filters
from classifier_core.features.fusion.regions import build_linear_weights
from classifier_core.simd.products import write_dot_products, write_matrix_product
from classifier_core.simd.vectors import (
    Vectors,
    allocate_vectors,
    compile_vector_kernel,
    copy_to_vectors,
    view_vectors,
)

#: In standard deviations of the view. It limits the amplification of flat regions.
MIN_LOCAL_CONTRAST = 0.15
#: The Gaussian sigma of the neighbourhood, as a fraction of the side.
NEIGHBOURHOOD_FRACTION = 0.1
#: The neighbourhood is wide, so its statistics are computed on a coarse grid and upsampled.
_COARSE_SIDE = 8


def normalise_local_contrast(views: Array) -> Array:
    """Subtract the local mean of ``views`` (n, side, side), and divide by the local deviation."""
    side = views.shape[-1]
    coarse = np.empty((_COARSE_SIDE, _COARSE_SIDE), np.float32)
    buffers = coarse, allocate_vectors(_COARSE_SIDE, side), allocate_vectors(side, side)
    normalised = allocate_vectors(*views.shape)
    _normalise_views(views, *_build_resampling(side), *buffers, normalised)
    return normalised


@cache
def _build_resampling(side: int) -> tuple[Array, ...]:
    """Return the matrices to the coarse grid and back, and the transpose of the latter."""
    blur = build_derivative_filters(side, NEIGHBOURHOOD_FRACTION * side, _COARSE_SIDE)[0]
    centres = (np.arange(_COARSE_SIDE) + 0.5) * side / _COARSE_SIDE
    weights = build_linear_weights(np.arange(side) + 0.5, centres)
    return tuple(map(copy_to_vectors, (blur, weights.T, weights)))


@compile_vector_kernel
def _normalise_views(
    views: Vectors,
    blur: Array,
    upsampling: Array,
    transposed: Vectors,
    coarse: Array,
    coarse_rows: Vectors,
    plane: Vectors,
    normalised: Vectors,
) -> None:
    views, transposed = view_vectors(views), view_vectors(transposed)
    coarse_rows, plane = view_vectors(coarse_rows), view_vectors(plane)
    normalised = view_vectors(normalised)
    count, side, length = views.shape
    for index in range(count):
        view, detail = views[index], normalised[index]
        # The first pass blurs the view, and the second the squares of what the first has left.
        for is_deviation in range(2):
            write_matrix_product(blur, plane if is_deviation else view, coarse_rows)
            write_dot_products(coarse_rows, view_vectors(blur), coarse, False)
            if is_deviation:
                for i in range(_COARSE_SIDE):
                    for j in range(_COARSE_SIDE):
                        coarse[i, j] = math.sqrt(coarse[i, j])
            write_matrix_product(coarse, transposed, coarse_rows)
            write_matrix_product(upsampling, coarse_rows, plane)
            for i in range(side):
                for k in range(length):
                    if is_deviation:
                        detail[i, k] /= plane[i, k] + MIN_LOCAL_CONTRAST
                    else:
                        difference = view[i, k] - plane[i, k]
                        detail[i, k], plane[i, k] = difference, difference * difference
