import numba
import numpy as np
import pytest

from classifier_core.simd.vectors import (
    LANES,
    allocate_vectors,
    broadcast,
    copysign,
    max_lanes,
    maximum,
    minimum,
    sqrt,
    sum_lanes,
    view_vectors,
)


@numba.njit
def apply_operations(operands, results):
    vectors, results = view_vectors(operands), view_vectors(results)
    first, second = vectors[0, 1], vectors[1, 0]
    results[0] = copysign(sqrt(abs(first)), -second) / 2
    results[1] = 3 * minimum(first, second) - maximum(first, 0)
    results[2] = broadcast(sum_lanes(first)) + max_lanes(second)


def test_vector_operations_match_numpy():
    operands = np.random.default_rng(0).standard_normal((2, 2 * LANES), np.float32)
    first, second = operands[0, LANES:], operands[1, :LANES]
    results = allocate_vectors(3 * LANES)
    apply_operations(operands, results)
    expected = [
        np.copysign(np.sqrt(abs(first)), -second) / 2,
        3 * np.minimum(first, second) - np.maximum(first, 0),
        np.full(LANES, first.sum() + second.max()),
    ]
    np.testing.assert_allclose(results.reshape(3, LANES), expected, atol=1e-5)


@pytest.mark.parametrize("operands", [np.zeros((2, 32)), np.zeros((2, 64), np.float32)[:, ::2]])
def test_an_array_with_another_dtype_or_layout_is_refused(operands):
    with pytest.raises(numba.TypingError, match="view_vectors"):
        apply_operations(operands, allocate_vectors(3 * LANES))
