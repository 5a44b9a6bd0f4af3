import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.neighbors import KNeighborsClassifier

from classifier_core.classifiers.knn import Knn


def compute_jaccard(a, b):
    return np.mean((a != b)[(a != 0) | (b != 0)])


ORACLES = {
    **{
        name: lambda A, B, name=name: cdist(A, B, name)
        for name in ("cityblock", "correlation", "cosine", "euclidean", "hamming")
    },
    "chebychev": lambda A, B: cdist(A, B, "chebyshev"),
    "jaccard": lambda A, B: cdist(A, B, compute_jaccard),
    "mahalanobis": lambda A, B: cdist(A, B, "mahalanobis", VI=np.linalg.inv(np.cov(B.T))),
    "minkowski": lambda A, B: cdist(A, B, "minkowski", p=3),
    "seuclidean": lambda A, B: cdist(A, B, "seuclidean", V=B.var(axis=0, ddof=1)),
    "spearman": lambda A, B: cdist(rankdata(A, axis=1), rankdata(B, axis=1), "correlation"),
}


@pytest.mark.parametrize("distance", ORACLES)
def test_distances_match_scipy(distance):
    X, X_test = np.split(np.random.default_rng(0).integers(0, 4, (60, 19)).astype(float), [50])
    distances, _ = Knn(distance=distance).fit(X, np.arange(50) % 2, 2).find_neighbours(X_test, 7)
    np.testing.assert_allclose(distances, np.sort(ORACLES[distance](X_test, X))[:, :7], rtol=1e-5)


@pytest.mark.parametrize(
    ("weight", "oracle"),
    [("equal", "uniform"), ("inverse", "distance"), ("squared inverse", lambda d: d**-2)],
)
def test_votes_match_scikit_learn(halves, weight, oracle):
    X, labels, X_test = halves
    model = Knn(neighbours=70, distance="correlation", weight=weight).fit(X, labels, 3)
    expected = KNeighborsClassifier(70, weights=oracle, metric="correlation").fit(X, labels)
    np.testing.assert_allclose(
        model.predict_scores(X_test), expected.predict_proba(X_test), atol=1e-5
    )


def test_correlation_distance_is_one_for_a_constant_row():
    X = np.array([[1.0, 3, 2], [0.1, 0.1, 0.1]])
    model = Knn(distance="correlation").fit(X, np.array([0, 1]), 2)
    distances, _ = model.find_neighbours(np.array([[1.0, 2, 3], [7, 7, 7]]), 2)
    np.testing.assert_allclose(distances, [[0.5, 1], [1, 1]], rtol=1e-6)


def test_only_exact_duplicates_vote_when_there_are_any():
    X = np.array([[0.1, 0.7], [0.1, 0.7], [0.1, 0.71], [0.1, 0.69]])
    model = Knn(neighbours=99, weight="squared inverse").fit(X, np.array([2, 1, 0, 0]), 3)
    np.testing.assert_array_equal(model.predict_scores(X[:1]), [[0, 0.5, 0.5]])
    assert model.predict_output(X[:1]).labels == [1]
