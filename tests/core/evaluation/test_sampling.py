import numpy as np

from classifier_core.evaluation.sampling import sample_weighted


def test_a_weighted_sample_draws_distinct_rows_in_proportion_to_their_weights():
    weights, rng = np.array([1, 2, 3, 4]), np.random.default_rng(0)
    samples = np.array([sample_weighted(weights, 3, rng) for _ in range(4000)])
    assert all(len(set(sample)) == 3 for sample in samples)
    np.testing.assert_allclose(np.bincount(samples[:, 0]) / 4000, weights / 10, atol=0.025)
