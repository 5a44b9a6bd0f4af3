import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from classifier_core.classifiers import training
from classifier_core.classifiers.base import Problem
from classifier_core.classifiers.catalogue import CLASSIFIER_TITLES, PAPER_SETTINGS
from classifier_core.classifiers.training import train_classifiers, tune_learner
from classifier_core.classifiers.tuning.search_space import decode_point
from classifier_core.serialization import deserialize_value, serialize_value

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_classifier = pytest.mark.parametrize("name", CLASSIFIER_TITLES)


def train_classifier(name, problem, **options):
    (result,) = train_classifiers([name], problem, **options)
    return result


def build_degenerate_problems():
    rng = np.random.default_rng(0)
    X, folds = rng.random((24, 5)), np.arange(24) % 3
    two = np.arange(24) // 12
    thirty = np.arange(90) // 3
    return {
        "constant features": Problem(np.full((24, 5), 0.1, np.float32), two, 2, folds),
        "one feature": Problem(X[:, :1], two, 2, folds),
        "more features than rows": Problem(rng.random((24, 60)), two, 2, folds),
        "copies with both labels": Problem(np.tile(X[:2], (12, 1)), two, 2, folds),
        "a class in each fold": Problem(X, folds, 3, folds),
        "one class to train on": Problem(X, two, 2, two),
        "one class at all": Problem(X, np.ones(24, int), 3, folds),
        "a class with no rows": Problem(X, two + 1, 4, folds),
        "two rows": Problem(X[:2], np.arange(2), 2, np.arange(2)),
        "thirty classes": Problem(rng.random((90, 4)), thirty, 30, np.arange(90) % 3),
    }


def sample_learners(name, problem, count):
    learner = PAPER_SETTINGS["pfp-lhcinca"][name]
    space = learner.build_search_space(problem)
    rng = np.random.default_rng(len(problem.X))
    coordinates = np.column_stack([rng.permutation(count) + 0.5 for _ in space]) / count
    return [learner, *(learner.model_copy(update=decode_point(space, row)) for row in coordinates)]


@each_classifier
@pytest.mark.parametrize("case", build_degenerate_problems())
def test_degenerate_data_gives_bounded_scores_and_never_an_unseen_class(name, case):
    problem = replace(build_degenerate_problems()[case], cache={})
    for learner in sample_learners(name, problem, {"knn": 11, "network": 1}.get(name, 5)):
        scores, classifier, _ = learner.cross_validate(problem, refit=True)
        for train_rows, test_rows in problem.split_folds():
            assert np.isin(scores[test_rows].argmax(axis=1), problem.labels[train_rows]).all()
        outlier_scores = classifier.predict_scores(np.vstack([problem.X, problem.X * 1e6]))
        assert np.isin(outlier_scores.argmax(axis=1), problem.labels).all()
        assert np.abs(np.vstack([scores, outlier_scores])).max() <= 3
        assert classifier.predict_scores(problem.X[:0]).shape == (0, problem.n_classes)


@each_classifier
def test_caching_between_trials_changes_no_score(make_problem, name):
    problem = make_problem(90)
    cached_problem = replace(problem, cache={})
    for learner in sample_learners(name, problem, 22 if name == "knn" else 5):
        uncached, cached = (learner.cross_validate(p)[0] for p in (problem, cached_problem))
        np.testing.assert_array_equal(cached, uncached)


@each_classifier
def test_tuning_starts_from_the_papers_settings_and_keeps_the_best(make_problem, name):
    problem = make_problem(150)
    untuned, tuned = (train_classifier(name, problem, paper="mscs", evaluations=n) for n in (0, 9))
    errors = [
        1 - balanced_accuracy_score(problem.labels, t.held_out.labels) for t in (untuned, tuned)
    ]
    assert untuned.tuning.settings == PAPER_SETTINGS["mscs"][name].model_dump()
    assert untuned.tuning.trace == []
    assert [tuned.tuning.trace[0], tuned.tuning.trace[-1]] == pytest.approx(errors)
    assert json.loads(tuned.tuning.model_dump_json())["rows"] == 150


def test_the_paper_protocol_tunes_for_plain_accuracy_and_skips_the_refit(make_problem):
    problem = make_problem()
    problem = replace(problem, labels=np.minimum(problem.labels, 1), n_classes=2)
    trained = train_classifier(
        "tree", problem, paper="mscs", evaluations=6, balance_classes=False, refit=False
    )
    accuracy = accuracy_score(problem.labels, trained.held_out.labels)
    assert trained.tuning.trace[-1] == pytest.approx(1 - accuracy)
    assert trained.classifier is None


def test_large_data_is_tuned_on_a_stated_sample(make_problem, monkeypatch):
    monkeypatch.setattr(training, "MAX_TUNING_ROWS", 90)
    trained = train_classifier("knn", make_problem(), paper="pfp-lhcinca", evaluations=8)
    assert (trained.tuning.rows, len(trained.held_out.labels)) == (90, 240)


@each_classifier
def test_the_number_of_cores_changes_nothing(make_problem, monkeypatch, name):
    results = []
    for threads in "13":
        monkeypatch.setenv("PATCHLENS_THREADS", threads)
        results.append(train_classifier(name, make_problem(1100), paper="swin-lbp").held_out.scores)
    np.testing.assert_array_equal(*results)


def test_classifiers_tuned_concurrently_equal_those_tuned_alone(make_problem, monkeypatch):
    monkeypatch.setenv("PATCHLENS_THREADS", "3")
    names, problem = ("tree", "svm", "knn"), make_problem(90)
    results = train_classifiers(names, problem, paper="mscs", evaluations=7)
    for name, result in zip(names, results, strict=True):
        expected = train_classifier(name, problem, paper="mscs", evaluations=7)
        assert result.tuning == expected.tuning
        np.testing.assert_array_equal(result.held_out.scores, expected.held_out.scores)


@each_classifier
def test_progress_reaches_the_end_and_can_cancel(make_problem, name):
    fractions = []
    train_classifier(name, make_problem(), paper="mscs", evaluations=2, progress=fractions.append)
    assert min(fractions) >= 0
    assert max(fractions) == pytest.approx(1)

    def cancel_training(fraction):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        train_classifier(name, make_problem(), paper="mscs", progress=cancel_training)


@each_classifier
def test_a_stored_classifier_with_a_damaged_array_fails_safely(make_problem, name):
    problem, arrays = make_problem(), []
    for learner in sample_learners(name, problem, 5):
        arrays.clear()
        classifier = learner.fit(problem.X, problem.labels, 3)
        stored = json.loads(json.dumps(serialize_value(classifier, arrays)))
        expected = classifier.predict_scores(problem.X[:9])
        np.testing.assert_array_equal(
            deserialize_value(stored, arrays.__getitem__).predict_scores(problem.X[:9]), expected
        )
        for index, array in enumerate(arrays):
            for corrupt_array in (
                array[:1],
                array[..., :1],
                array.ravel(),
                np.full_like(array, 99),
            ):
                damaged = [*arrays[:index], corrupt_array, *arrays[index + 1 :]]
                with suppress(ValueError, IndexError, TypeError), np.errstate(all="ignore"):
                    assert (
                        len(
                            deserialize_value(stored, damaged.__getitem__).predict_scores(
                                problem.X[:9]
                            )
                        )
                        == 9
                    )


def test_loading_the_classifiers_does_not_import_scikit_learn():
    code = "import sys, classifier_core.classifiers.training; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_tuning_validates_no_further_point_after_one_without_errors(monkeypatch):
    labels = np.arange(60) % 2
    problem = Problem(
        labels[:, None] + np.linspace(0, 0.1, 60)[:, None], labels, 2, np.arange(60) % 3
    )
    learner, calls = PAPER_SETTINGS["mscs"]["knn"], []
    cross_validate = type(learner).cross_validate

    def record_call(*arguments):
        calls.append(arguments)
        return cross_validate(*arguments)

    monkeypatch.setattr(type(learner), "cross_validate", record_call)
    best, tuning = tune_learner(learner, problem, 8)
    assert (best, tuning.trace, len(calls)) == (learner, [0], 1)
