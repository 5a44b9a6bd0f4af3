"""A script's own estimator and feature function."""

import functools
import sys
import threading
from types import ModuleType

import numpy as np
import pytest
from PIL import Image
from sklearn import linear_model, preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    PredefinedSplit,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from classifier_core import load_model, train
from classifier_core.archive import read_archive, write_archive
from classifier_core.classifiers import estimators
from classifier_core.errors import ModelFileError, PatchlensError
from classifier_core.features.function import FunctionExtractor
from classifier_core.features.table import Features
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.estimator.fitting import fit_estimator, validate_estimator
from classifier_core.runs.predictors import find_no_model_reason
from classifier_core.selection.estimators import ChiSquareSelector
from tests.core.file_helpers import read_rows


def compute_quantiles(image):
    return np.quantile(image, np.linspace(0, 1, 12))


def test_an_estimator_predicts_as_cross_val_predict_on_the_built_in_folds(
    example_directory, example_run, tmp_path
):
    estimator = make_pipeline(
        preprocessing.StandardScaler(), GridSearchCV(SVC(), {"C": [0.1, 10]}, cv=2)
    )
    (tmp_path / "model.zip").write_text("an earlier run's model")
    report = train(
        example_directory,
        tmp_path,
        estimator=estimator,
        feature_function=compute_quantiles,
        folds=4,
        paper_folds=2,
        features=True,
    )
    assert not hasattr(estimator[0], "mean_")
    assert "SVC cannot be saved" in report.no_model_reason
    assert not (tmp_path / "model.zip").exists()
    assert "No model was stored" in (tmp_path / "report.html").read_text("utf-8")
    assert "compute_quantiles" in (tmp_path / "methods.txt").read_text("utf-8")
    assert len(read_rows(tmp_path / "features.csv")[0]) == 3 + 12

    items = example_run.get_training_items()
    matrix = [compute_quantiles(np.asarray(Image.open(example_directory / i.file))) for i in items]
    labels = [item.label for item in items]
    expected = cross_val_predict(estimator, matrix, labels, cv=PredefinedSplit(example_run.folds))
    assert [row["predicted"] for row in read_rows(tmp_path / "predictions.csv")] == list(expected)


def test_an_estimator_alone_gives_a_self_contained_model(example_directory, tmp_path):
    estimator = make_pipeline(preprocessing.StandardScaler(), linear_model.RidgeClassifier())
    report = train(example_directory, tmp_path, estimator=estimator, folds=2, paper_folds=2)
    assert report.title == "RidgeClassifier on Fusion features"
    model = load_model(tmp_path / "model.zip")
    [prediction] = model.answer_files([next((example_directory / "nucleolar").iterdir())])
    assert max(prediction.probabilities, key=prediction.probabilities.get) == "nucleolar"


def test_a_model_needs_the_same_feature_function(example_directory, tmp_path):
    train(example_directory, tmp_path, feature_function=compute_quantiles, folds=2, paper_folds=2)
    path = tmp_path / "model.zip"
    assert load_model(path, feature_function=compute_quantiles).classes
    for function, message in [
        (None, "needs the feature function compute_quantiles"),
        (lambda image: compute_quantiles(image) / 2, "function that it was trained with"),
        (np.mean, "trained on 12"),
    ]:
        with pytest.raises(ModelFileError, match=message):
            load_model(path, feature_function=function)


def test_a_repeated_run_needs_the_objects_again(example_directory, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    arguments = {"feature_function": compute_quantiles, "estimator": DecisionTreeClassifier()}
    train(example_directory, first, folds=2, paper_folds=2, seed=3, **arguments)
    with pytest.raises(PatchlensError, match="runs only from the library"):
        train(example_directory, second, settings=first / "settings.json")
    train(example_directory, second, settings=first / "settings.json", **arguments)
    assert read_rows(second / "predictions.csv") == read_rows(first / "predictions.csv")


def test_a_function_that_fails_the_self_check_gets_a_report(example_directory, tmp_path):
    def compute_row_means(image):
        assert image.shape != (96, 96, 3)
        return compute_quantiles(image)

    report = train(
        example_directory, tmp_path, feature_function=compute_row_means, folds=2, paper_folds=2
    )
    assert "compute_row_means failed on an image of shape (96, 96, 3)" in report.no_model_reason


def build_training_set(labels, matrix, class_count):
    rows = np.arange(len(labels))
    return TrainingSet(
        Features.from_chunks({"block": matrix}), labels, class_count, rows // 6, rows % 2, seed=0
    )


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.StandardScaler(), linear_model.LogisticRegression()],
        [preprocessing.MinMaxScaler(), SelectKBest(k=5), linear_model.RidgeClassifier()],
        [preprocessing.RobustScaler(), PCA(5, whiten=True), LinearSVC()],
        [preprocessing.MaxAbsScaler(), "passthrough", linear_model.SGDClassifier(random_state=0)],
        [PCA(4), LinearDiscriminantAnalysis()],
        [GridSearchCV(linear_model.RidgeClassifier(), {"alpha": [1, 1000]}, cv=2)],
        [ChiSquareSelector(k=5), estimators.KnnClassifier()],
        [estimators.SvmClassifier()],
        [estimators.NaiveBayesClassifier()],
    ],
)
def test_the_stored_form_predicts_as_the_estimator(steps, class_count, tmp_path):
    matrix, labels = make_classification(
        200, 8, n_informative=5, n_classes=class_count, shift=3, scale=None, random_state=0
    )
    # Class 0 has no training rows.
    labels, estimator = labels + 1, make_pipeline(*steps)
    training = build_training_set(labels[:60], matrix[:60], class_count + 1)
    write_archive(tmp_path / "model.zip", fit_estimator(estimator, ("block",), training).predictor)
    output = read_archive(tmp_path / "model.zip").predict(Features.from_chunks({"block": matrix}))
    expected = clone(estimator).fit(matrix[:60], labels[:60]).predict(matrix)
    np.testing.assert_array_equal(output.labels, expected)
    np.testing.assert_array_equal(output.scores[:, 0].argmax(axis=1), expected)


class FirstColumnClassifier(ClassifierMixin, BaseEstimator):
    """It has no scores. The second column is the group, which it must never see again."""

    def __init__(self, offset=0):
        self.offset = offset

    def fit(self, X, y):
        self.classes_, self.groups_ = np.unique(y), set(X[:, 1])
        return self

    def predict(self, X):
        return X[:, 0].astype(int)

    def score(self, X, y):
        assert self.groups_.isdisjoint(X[:, 1])
        return 1


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(
            GridSearchCV(
                FirstColumnClassifier(), {"offset": [0]}, cv=GroupKFold(3), error_score="raise"
            )
        ),
        KNeighborsClassifier(1),
        SVC(kernel="linear", decision_function_shape="ovo"),
    ],
)
def test_scores_rank_the_classes_whichever_methods_the_estimator_has(estimator):
    labels = np.arange(48) % 4
    training = build_training_set(labels, np.column_stack([labels, np.arange(48) // 6]), 4)
    predictor = fit_estimator(estimator, ("block",), training).predictor
    output = predictor.predict(training.features)
    np.testing.assert_array_equal(output.scores[:, 0].argmax(axis=1), labels)
    assert find_no_model_reason(predictor)


def test_a_frozen_estimator_and_a_regressor_are_refused():
    scaler = FrozenEstimator(preprocessing.StandardScaler().fit([[0], [1]]))
    with pytest.raises(PatchlensError, match="FrozenEstimator"):
        validate_estimator(make_pipeline(scaler, SVC()))
    with pytest.raises(PatchlensError, match="regressor"):
        validate_estimator(linear_model.Ridge())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: 1 / 0, "ZeroDivisionError"),
        (lambda image: None, "at least one real number"),
        (np.ravel, "same number for every image"),
    ],
)
def test_a_faulty_feature_function_is_named(function, message):
    with pytest.raises(PatchlensError, match=f"function faulty .*{message}"):
        FunctionExtractor(function, "faulty").extract_all([np.zeros((4, 4)), np.zeros((5, 5))])


# The limit exceeds every pixel value, so that the probe images cannot reveal the change.
@pytest.mark.parametrize(
    "source",
    [
        "def describe(image): return image.clip(0, LIMIT).mean()",
        "limit = np.array([LIMIT])\ndef describe(image): return (lambda: image.clip(0, limit))()",
        "def describe(image, limit=LIMIT): return image.clip(0, limit)",
        "describe = (lambda limit: lambda image: image.clip(0, limit))(LIMIT)",
        "describe = functools.partial(np.clip, a_min=0, a_max=LIMIT)",
        "@functools.cache\ndef get_limit(): return LIMIT\n"
        "def describe(image): return image.clip(0, get_limit())",
        "class Clipper:\n limit = LIMIT\n @staticmethod\n def get_zero(): return 0\n"
        " def __call__(self, image): return image.clip(0, self.limit)\n"
        "describe = Clipper().__call__",
        "import helpers\nhelpers.limit = LIMIT\ndel helpers\n"
        "def describe(image):\n from helpers import limit\n return image.clip(0, limit)",
        "if not path.exists() or path.read_text() != 'LIMIT': path.write_text('LIMIT')\n"
        "def describe(image): return image.clip(0, float(path.read_text()))",
    ],
)
def test_the_cache_key_changes_exactly_when_the_function_does(source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "helpers", ModuleType("helpers"))

    def compute_key(limit):
        namespace = {"__name__": "script", "np": np, "functools": functools}
        namespace["path"] = tmp_path / "limit.txt"
        exec(source.replace("LIMIT", str(limit)), namespace)
        return FunctionExtractor(namespace["describe"], "describe").key

    assert compute_key(300.0) == compute_key(300.0) != compute_key(4000.0)


def test_a_function_that_cannot_be_hashed_never_shares_a_key():
    lock = threading.Lock()

    def compute_mean(image):
        with lock:
            return image.mean()

    assert FunctionExtractor(compute_mean, "a").key != FunctionExtractor(compute_mean, "a").key
