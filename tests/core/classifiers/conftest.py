import numpy as np
import pytest
from sklearn.datasets import make_classification

from classifier_core.classifiers.base import Problem


@pytest.fixture(scope="session")
def make_problem():
    """Overlapping classes, in three folds."""

    def build_problem(n=240, n_classes=3, n_features=8, seed=0):
        X, labels = make_classification(
            n, n_features, n_informative=6, n_redundant=0, n_classes=n_classes, random_state=seed
        )
        return Problem(X, labels, n_classes, np.arange(n) % 3, seed)

    return build_problem


@pytest.fixture
def halves(make_problem):
    """Training rows, their labels, and new rows."""
    problem = make_problem(400)
    return problem.X[:250], problem.labels[:250], problem.X[250:]
