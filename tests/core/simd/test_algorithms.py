import numpy as np
import pytest

from classifier_core.simd.matrix_logarithm import RIDGE, compute_matrix_logarithms
from classifier_core.simd.quantiles import select_quantiles


@pytest.mark.parametrize("count", [2, 3, 17, 256, 812])
@pytest.mark.parametrize("level_count", [3, 10**6])
def test_quantiles_equal_those_of_a_full_sort(count, level_count):
    rng = np.random.default_rng(count)
    values = rng.integers(-level_count, level_count, (7, 5, 1000)).astype(np.float32)
    columns, quantiles = rng.permutation(1000)[:count], (0, 0.03, 0.5, 0.75, 0.999)
    expected = np.sort(values[..., columns])[..., (np.array(quantiles) * count).astype(int)]
    np.testing.assert_array_equal(select_quantiles(values, quantiles, columns), expected)


@pytest.mark.parametrize("side", [1, 2, 45])
def test_matrix_logarithms_match_an_eigendecomposition(side):
    rng = np.random.default_rng(side)
    factors = rng.normal(size=(19, side, side)) * np.logspace(-4, 0, side) / side**0.5
    matrices = (factors @ factors.swapaxes(1, 2)).astype(np.float32)
    # Zero, rank one, and already diagonal with a large range.
    matrices[:3] = (
        np.zeros((side, side)),
        np.full((side, side), 0.02),
        np.diag(np.arange(side) * 20),
    )
    values, vectors = np.linalg.eigh(matrices.astype(float))
    expected = (vectors * np.log(values + RIDGE)[:, None]) @ vectors.swapaxes(1, 2)
    logarithms = compute_matrix_logarithms(matrices)
    # The float32 rounding error of the largest eigenvalue is amplified by 1 / RIDGE.
    np.testing.assert_allclose(logarithms, expected[:, *np.triu_indices(side)], atol=1e-3)
    np.testing.assert_array_equal(compute_matrix_logarithms(matrices[17:18]), logarithms[17:18])
