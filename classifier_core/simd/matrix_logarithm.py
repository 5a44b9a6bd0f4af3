"""The logarithm of small symmetric matrices, one in each lane, without an eigendecomposition.

Householder reflections reduce a matrix to a tridiagonal one, T. Its logarithm is the integral of
s / (1 + s) - s (T + s)^-1 over log s, which the trapezoidal rule approximates to 2e-6 for
eigenvalues from 1e-3 to 1e3. No step depends on the values, so the lanes are independent.
"""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.simd.vectors import (
    LANES,
    Vectors,
    allocate_vectors,
    broadcast,
    compile_vector_function,
    compile_vector_kernel,
    copysign,
    sqrt,
    view_vectors,
)

#: Added to every eigenvalue.
RIDGE = 1e-3
_LOG_STEP = 1.25
_SHIFTS = np.exp(np.arange(-21, 22, _LOG_STEP)).astype(np.float32)


def compute_matrix_logarithms(matrices: Array) -> Array:
    """Return the upper triangles of log(matrix + RIDGE * identity), in row-major order.

    Only the upper triangles of the positive semidefinite ``matrices`` (n, side, side) are read.
    """
    side = matrices.shape[1]
    triangles = np.empty((len(matrices), side * (side + 1) // 2), np.float32)
    work, result = allocate_vectors(2, side, side * LANES)
    scratch = allocate_vectors(3, side * LANES)
    _run_logarithms(matrices, _SHIFTS, work, result, scratch, triangles)
    return triangles


@compile_vector_kernel
def _run_logarithms(
    matrices: Array,
    shifts: Array,
    work_lanes: Array,
    result_lanes: Array,
    scratch: Vectors,
    triangles: Array,
) -> None:
    scratch = view_vectors(scratch)
    count, side, _ = matrices.shape
    work, result = view_vectors(work_lanes), view_vectors(result_lanes)
    for first in range(0, count, LANES):
        for i in range(side):
            for lane in range(LANES):
                source = min(first + lane, count - 1)
                for j in range(i, side):
                    work_lanes[i, j * LANES + lane] = matrices[source, i, j]
        _reduce_to_tridiagonal(work, scratch[0], scratch[1])
        _integrate_resolvents(work, scratch[0], shifts, scratch[1], scratch[2], result)
        for k in range(side - 2, -1, -1):
            for j in range(k + 1):
                work[k, j] = broadcast(0)
            _apply_reflection(result, work[k], 0, scratch[1])
        offset = 0
        for i in range(side):
            for lane in range(min(LANES, count - first)):
                for j in range(i, side):
                    triangles[first + lane, offset + j] = result_lanes[i, j * LANES + lane]
            offset += side - i - 1


@compile_vector_function
def _reduce_to_tridiagonal(matrix: Vectors, off_diagonal: Vectors, scratch: Vectors) -> None:
    """Leave the diagonal in ``matrix``, and to its right the normal of each row's reflection."""
    side = matrix.shape[0]
    for k in range(side - 1):
        # The offset keeps the reflection of a row of zeros defined.
        leading = matrix[k, k + 1] + copysign(1e-12, matrix[k, k + 1])
        squared_norm = leading * leading
        for j in range(k + 2, side):
            squared_norm += matrix[k, j] * matrix[k, j]
        norm = copysign(sqrt(squared_norm), leading)
        off_diagonal[k], matrix[k, k + 1] = -norm, leading + norm
        scale = 1 / sqrt(squared_norm + norm * leading)
        for j in range(k + 1, side):
            matrix[k, j] *= scale
        _apply_reflection(matrix, matrix[k], k + 1, scratch)


@compile_vector_function
def _apply_reflection(matrix: Vectors, normal: Vectors, start: int, update: Vectors) -> None:
    """Multiply ``matrix[start:, start:]`` on both sides by identity - outer(normal, normal)."""
    side = matrix.shape[0]
    # Shows LLVM that no index is negative.
    start = max(start, 0)
    for i in range(start, side):
        update[i] = broadcast(0)
    projection = broadcast(0)
    for i in range(start, side):
        component = normal[i]
        total = update[i] + matrix[i, i] * component
        for j in range(i + 1, side):
            entry = matrix[i, j]
            total += entry * normal[j]
            update[j] += entry * component
        update[i] = total
        projection += total * component
    for i in range(start, side):
        update[i] -= 0.5 * projection * normal[i]
    for i in range(start, side):
        component, row_update = normal[i], update[i]
        for j in range(i, side):
            matrix[i, j] = matrix[i, j] - component * update[j] - row_update * normal[j]


@compile_vector_function
def _integrate_resolvents(
    matrix: Vectors,
    off_diagonal: Vectors,
    shifts: Array,
    inverse_pivots: Vectors,
    ratios: Vectors,
    result: Vectors,
) -> None:
    """Write the logarithm of the tridiagonal matrix with the diagonal of ``matrix``."""
    side = matrix.shape[0]
    for i in range(side):
        for j in range(i, side):
            result[i, j] = broadcast(0)
    off_diagonal[side - 1] = broadcast(0)
    for index in range(len(shifts)):
        shift, inverse_pivot = shifts[index], broadcast(0)
        # Along any row of the inverse, ratios[j] is the quotient of columns j + 1 and j.
        for i in range(side - 1, -1, -1):
            ratios[i] = -off_diagonal[i] * inverse_pivot
            inverse_pivot = 1 / (matrix[i, i] + (shift + RIDGE) + ratios[i] * off_diagonal[i])
            inverse_pivots[i] = inverse_pivot
        carry = broadcast(0)
        for i in range(side):
            entry = _LOG_STEP * shift * inverse_pivots[i] + carry
            carry = ratios[i] * ratios[i] * entry
            result[i, i] += _LOG_STEP * shift / (1 + shift) - entry
            for j in range(i + 1, side):
                # The offset prevents denormal numbers, which are slow on some processors.
                entry = entry * ratios[j - 1] + 1e-15
                result[i, j] -= entry
