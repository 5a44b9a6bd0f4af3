import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import median_abs_deviation, multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity

from classifier_core.classifiers import naive_bayes
from classifier_core.classifiers.discriminant import Discriminant
from classifier_core.classifiers.naive_bayes import NaiveBayes, estimate_bandwidths


def compute_posteriors(model, X):
    return softmax(model.compute_log_joint(X), axis=1)


@pytest.mark.parametrize(
    ("learner", "oracle"),
    [
        (Discriminant(), LinearDiscriminantAnalysis()),
        (NaiveBayes(density="gaussian"), GaussianNB()),
    ],
)
def test_posteriors_match_scikit_learn(halves, learner, oracle):
    X, labels, X_test = halves
    model, expected = learner.fit(X, labels, 3), oracle.fit(X, labels).predict_proba(X_test)
    np.testing.assert_allclose(compute_posteriors(model, X_test), expected, atol=0.015)
    np.testing.assert_array_equal(
        model.predict_output(X_test).labels, compute_posteriors(model, X_test).argmax(axis=1)
    )


@pytest.mark.parametrize("gamma", [0, 0.3])
@pytest.mark.parametrize("kind", ["linear", "quadratic", "diagonal linear", "diagonal quadratic"])
def test_a_discriminant_is_one_gaussian_for_each_class(halves, kind, gamma):
    X, labels, X_test = halves
    classes = [X[labels == label] for label in range(3)]
    pooled = sum(np.cov(rows.T) * (len(rows) - 1) for rows in classes) / (len(X) - 3)
    shrink = 1 if "diagonal" in kind else gamma
    joint = []
    for rows in classes:
        S = pooled if "linear" in kind else np.cov(rows.T)
        gaussian = multivariate_normal(
            rows.mean(0), (1 - shrink) * S + shrink * np.diag(np.diag(S))
        )
        joint.append(gaussian.logpdf(X_test) + np.log(len(rows)))
    model = Discriminant(kind=kind, gamma=gamma).fit(X, labels, 3)
    np.testing.assert_allclose(
        compute_posteriors(model, X_test), softmax(joint, axis=0).T, atol=1e-4
    )


def test_kernel_widths_fall_back_to_the_range_and_then_to_one():
    widths = estimate_bandwidths(np.array([[1.0, 2, 3, 4, 10], [0, 0, 0, 0, 2], [5, 5, 5, 5, 5]]))
    np.testing.assert_allclose(widths, [1.138182, 2 * (4 / 15) ** 0.2, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("density", "kernel", "support_radius"),
    [
        ("normal kernel", "gaussian", 1),
        ("box kernel", "tophat", 3**0.5),
        ("epanechnikov kernel", "epanechnikov", 5**0.5),
        ("triangle kernel", "linear", 6**0.5),
    ],
)
def test_kernel_naive_bayes_matches_a_density_for_each_feature(
    halves, density, kernel, support_radius
):
    X, labels, X_test = halves
    X_test = X_test / 4  # Within reach of every class.
    joint = np.zeros((len(X_test), 3)) + np.log(np.bincount(labels))
    for label, column in np.ndindex(3, X.shape[1]):
        values = X[labels == label, column]
        width = median_abs_deviation(values) / 0.6745 * (4 / (3 * len(values))) ** 0.2
        estimate = KernelDensity(kernel=kernel, bandwidth=width * support_radius).fit(
            values[:, None]
        )
        joint[:, label] += estimate.score_samples(X_test[:, [column]])
    model = NaiveBayes(density=density).fit(X, labels, 3)
    np.testing.assert_allclose(compute_posteriors(model, X_test), softmax(joint, axis=1), atol=1e-4)


def test_far_from_all_rows_the_nearer_class_still_wins():
    model = NaiveBayes().fit(np.arange(10.0)[:, None], np.arange(10) // 5, 2)
    assert model.predict_output(np.array([[-1e3], [1e3]])).labels.tolist() == [0, 1]


def test_representing_a_large_class_by_quantiles_barely_changes_its_posteriors(
    make_problem, monkeypatch
):
    problem = make_problem(3000)
    summary = NaiveBayes().fit(problem.X, problem.labels, 3)
    monkeypatch.setattr(naive_bayes, "MAX_CENTRES", 3000)
    exact = NaiveBayes().fit(problem.X, problem.labels, 3)
    X_test = problem.X[:300] + 0.01
    assert (
        np.abs(compute_posteriors(summary, X_test) - compute_posteriors(exact, X_test)).mean()
        < 0.02
    )
