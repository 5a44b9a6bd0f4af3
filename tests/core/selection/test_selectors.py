import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from classifier_core.evaluation.sampling import sample_stratified
from classifier_core.selection.estimators import ChiSquareSelector, IncaSelector, NcaSelector
from classifier_core.selection.min_max import fit_min_max

NAMES = np.repeat(["cast", "crystal"], 40)
X = np.random.default_rng(0).normal(size=(80, 40))
X[:, [7, 30]] += 3 * (NAMES == "cast")[:, None]
X *= np.geomspace(1e-3, 1e3, 40)


@parametrize_with_checks([ChiSquareSelector(2), NcaSelector(2), IncaSelector(1, 2)])
def test_selectors_pass_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("selector", [ChiSquareSelector(2), NcaSelector(2), IncaSelector(2, 2)])
def test_selectors_keep_the_informative_columns_whatever_their_scale(selector):
    assert_array_equal(selector.fit_transform(X, NAMES), X[:, [7, 30]])


@pytest.mark.parametrize("selector", [ChiSquareSelector(), NcaSelector(), IncaSelector()])
def test_asking_for_more_features_than_there_are_keeps_them_all(selector):
    assert selector.fit(X, NAMES).get_support().all()


def test_chi_square_and_inca_combine_in_a_pipeline():
    cinca = make_pipeline(ChiSquareSelector(10), IncaSelector(1, 10), StandardScaler(), SVC())
    assert cross_val_score(cinca, X, NAMES, cv=3).mean() > 0.9


def test_inca_gives_no_credit_for_recognising_a_patient():
    patients = np.repeat(np.arange(40), 4)
    rng = np.random.default_rng(1)
    patient_features = rng.normal(size=(40, 30))[patients] + rng.normal(0, 0.01, (160, 30))
    assert IncaSelector(30).fit(patient_features, patients % 2).errors_[0] == 0
    assert IncaSelector(30).fit(patient_features, patients % 2, groups=patients).errors_[0] > 0.3


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (ChiSquareSelector(0), "k == 0"),
        (NcaSelector(solver="lbfgs"), "'lbfgs'"),
        (IncaSelector(5, 4), "max_features == 4"),
        (IncaSelector(folds=1), "folds == 1"),
    ],
)
def test_a_bad_parameter_is_named(selector, message):
    with pytest.raises(ValueError, match=message):
        selector.fit(X, NAMES)


def test_min_max_agrees_with_scikit_learn_on_new_rows_and_constant_columns():
    seen = np.column_stack([X[:20], np.full(20, 4.0)])
    new = np.column_stack([X[20:], np.full(60, 6.0)])
    assert_allclose(fit_min_max(seen).transform(new), MinMaxScaler().fit(seen).transform(new))


def test_a_sample_keeps_the_proportions_and_the_rarest_class():
    labels = np.repeat([0, 1, 2], [7000, 2999, 1])
    assert_allclose(np.bincount(labels[sample_stratified(labels, 100, 0)]), [70, 30, 1], atol=1)
    assert sample_stratified(labels, 100, 0)[-1] == 9999
    assert_array_equal(sample_stratified(labels[:5], 100, 0), np.arange(5))
