import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator

from classifier_core.classifiers import estimators
from classifier_core.serialization import deserialize_value, serialize_value

ESTIMATORS = [
    estimators.SvmClassifier(),
    estimators.SvmClassifier(kernel="gaussian", coding="one-vs-one"),
    estimators.KnnClassifier(neighbours=3),
    estimators.DiscriminantClassifier(),
    estimators.DiscriminantClassifier(kind="quadratic"),
    estimators.NaiveBayesClassifier(),
    estimators.TreeClassifier(),
    estimators.NetworkClassifier(),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_it_passes_scikit_learns_checks(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_it_predicts_the_same_after_being_stored(halves, estimator):
    X, labels, X_test = halves
    fitted = clone(estimator).fit(X, np.array(["cast", "crystal", "mycete"])[labels])
    arrays = []
    restored = deserialize_value(
        json.loads(json.dumps(serialize_value(fitted, arrays))), arrays.__getitem__
    )
    np.testing.assert_array_equal(restored.predict(X_test), fitted.predict(X_test))


def test_it_can_be_tuned_inside_a_pipeline(halves):
    X, labels, _ = halves
    pipeline = make_pipeline(MinMaxScaler(), estimators.SvmClassifier(kernel="gaussian"))
    search = GridSearchCV(pipeline, {"svmclassifier__scale": [0.01, 3]}, cv=3).fit(X, labels)
    assert search.best_params_ == {"svmclassifier__scale": 3}


def test_a_bad_setting_is_refused_by_name(halves):
    with pytest.raises(ValueError, match="kernel"):
        estimators.SvmClassifier(kernel="rbf").fit(*halves[:2])


def test_an_svm_that_stops_early_warns(halves):
    with pytest.warns(ConvergenceWarning):
        estimators.SvmClassifier(kernel="linear", box=1000, scale=0.001).fit(*halves[:2])
