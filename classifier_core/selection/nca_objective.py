"""NCA's objective, the expected accuracy of a stochastic nearest neighbour, and its gradient."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel


def compute_nca_objective(
    X: Array,
    labels: Array,
    weights: Array,
    anchors: Array,
    references: Array,
    gradient_threshold: float,
) -> tuple[float, Array]:
    """Sum, over the anchors, the probability that the sampled neighbour has the anchor's class.

    Parameters
    ----------
    X : C-contiguous float32 ndarray of shape (n_rows, n_features)
    labels : ndarray of shape (n_rows,)
    weights : ndarray of shape (n_features,)
    anchors, references : int64 ndarray
        Rows of ``X``. An anchor draws its neighbour from the references other than itself.
    gradient_threshold : float
        Most pairs have tiny gradient coefficients. They are accumulated until their sum exceeds
        this, and the sum is applied to the last pair. 0 is exact; infinity skips the gradient.

    Returns
    -------
    total : float
    gradient : ndarray of shape (n_features,)
        Of the total, with respect to the weights.
    """
    distances = np.empty((len(anchors), len(references)), np.float32)
    # Both floors keep subnormal numbers, which are slow, out of the arithmetic.
    scales = np.maximum(np.square(weights), 1e-20).astype(np.float32)
    _compute_weighted_distances(X, scales, anchors, references, distances)
    distances[anchors[:, None] == references] = np.inf
    probabilities = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -50))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    same_class = labels[anchors, None] == labels[references]
    correct_probability = (probabilities * same_class).sum(axis=1, keepdims=True)
    gradient_sum = np.zeros(X.shape[1], np.float32)
    _accumulate_gradient(
        X,
        anchors,
        references,
        probabilities * (correct_probability - same_class),
        gradient_threshold,
        gradient_sum,
    )
    return float(correct_probability.sum()), 2 * weights * gradient_sum


@compile_kernel(fastmath={"reassoc", "contract", "nsz"})
def _compute_weighted_distances(
    X: Array, scales: Array, anchors: Array, references: Array, out: Array
) -> None:
    # Register blocking: four anchors by two references, so that each loaded value is reused.
    # Incomplete blocks repeat the last row.
    last_i, last_j = len(anchors) - 1, len(references) - 1
    for j in range(0, len(references), 2):
        j1 = min(j + 1, last_j)
        u, v = X[references[j]], X[references[j1]]
        for i in range(0, len(anchors), 4):
            i1, i2, i3 = min(i + 1, last_i), min(i + 2, last_i), min(i + 3, last_i)
            a, b, c, d = X[anchors[i]], X[anchors[i1]], X[anchors[i2]], X[anchors[i3]]
            au = av = bu = bv = cu = cv = du = dv = np.float32(0)
            for r in range(len(scales)):
                au += scales[r] * abs(a[r] - u[r])
                av += scales[r] * abs(a[r] - v[r])
                bu += scales[r] * abs(b[r] - u[r])
                bv += scales[r] * abs(b[r] - v[r])
                cu += scales[r] * abs(c[r] - u[r])
                cv += scales[r] * abs(c[r] - v[r])
                du += scales[r] * abs(d[r] - u[r])
                dv += scales[r] * abs(d[r] - v[r])
            out[i, j], out[i1, j], out[i2, j], out[i3, j] = au, bu, cu, du
            out[i, j1], out[i1, j1], out[i2, j1], out[i3, j1] = av, bv, cv, dv


@compile_kernel(fastmath={"contract"})
def _accumulate_gradient(
    X: Array, anchors: Array, references: Array, coefficients: Array, threshold: float, total: Array
) -> None:
    for i in range(len(anchors)):
        positive_sum = negative_sum = np.float32(0)
        for j in range(len(references)):
            positive_sum += max(coefficients[i, j], np.float32(0))
            negative_sum += min(coefficients[i, j], np.float32(0))
            if positive_sum > threshold:
                coefficient, positive_sum = positive_sum, np.float32(0)
            elif negative_sum < -threshold:
                coefficient, negative_sum = negative_sum, np.float32(0)
            else:
                continue
            anchor, reference = X[anchors[i]], X[references[j]]
            for r in range(len(total)):
                total[r] += coefficient * abs(anchor[r] - reference[r])
