from itertools import islice

import numpy as np
from scipy.optimize import approx_fprime, rosen, rosen_der
from sklearn.datasets import make_circles

from classifier_core.classifiers.mlp import CrossEntropy, Mlp, iterate_scaled_conjugate_gradient


def test_the_gradient_matches_finite_differences(halves):
    X, labels, _ = halves
    loss = CrossEntropy(X, labels, n_hidden=4, n_outputs=3)
    weights = loss.initialise_weights(np.random.default_rng(0))
    np.testing.assert_allclose(
        loss(weights)[1], approx_fprime(weights, loss.compute_loss), atol=1e-6
    )


def test_a_quadratic_is_solved_in_as_many_steps_as_it_has_dimensions():
    A, b = np.diag([1.0, 3, 10, 30]) + 0.5, np.arange(4.0)
    steps = iterate_scaled_conjugate_gradient(
        lambda w: (w @ A @ w / 2 - b @ w, A @ w - b), np.zeros(4)
    )
    np.testing.assert_allclose(list(islice(steps, 4))[-1], np.linalg.solve(A, b), atol=1e-4)


def test_the_rosenbrock_function_is_minimised_monotonically():
    start = np.array([-1.2, 1.0, 0.5])
    path = list(
        islice(iterate_scaled_conjugate_gradient(lambda w: (rosen(w), rosen_der(w)), start), 1000)
    )
    np.testing.assert_allclose(path[-1], 1, atol=1e-4)
    assert (np.diff([rosen(weights) for weights in path]) <= 0).all()


def test_the_network_learns_a_curved_boundary():
    X, labels = make_circles(800, noise=0.08, factor=0.4, random_state=0)
    model = Mlp().fit(1000 * X[:500], labels[:500], 2)
    assert np.mean(model.predict_output(1000 * X[500:]).labels == labels[500:]) > 0.97
