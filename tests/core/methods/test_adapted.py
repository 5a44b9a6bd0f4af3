"""The adapted learner, on Gaussian classes with a base model of known quality."""

import numpy as np
import pytest

from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.table import Features
from classifier_core.methods.adapted.learner import fit_adapted_predictor
from classifier_core.methods.adapted.method import AdaptedMethod
from classifier_core.methods.base import BasePredictor, Predictor, TrainingSet
from classifier_core.methods.fusion.learners import LearnerTrainer
from classifier_core.methods.fusion.predictors import build_output

CLASS_COUNT = 3


class StoredScores(Predictor):
    def predict(self, features):
        return build_output(features.read_block("scores"))

    def export_features(self, features):
        raise NotImplementedError


def draw_site(rng, per_class, feature_signal, score_signal):
    """The base scores carry an offset, under which the base model always predicts class 0."""
    labels = np.tile(np.arange(CLASS_COUNT), per_class)
    values = rng.normal(size=(len(labels), 30))
    values[:, :CLASS_COUNT] += feature_signal * np.eye(CLASS_COUNT)[labels]
    scores = score_signal * np.eye(CLASS_COUNT)[labels] + rng.normal(0, 0.2, (len(labels), 3))
    return Features.from_chunks({"values": values, "scores": np.add(scores, [3, 0, -1])}), labels


def measure_accuracy(signals, label_count=8, class_indices=(0, 1, 2), unlabelled_count=0):
    """Return the mean accuracy of five draws."""
    accuracies = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        features, labels = draw_site(rng, label_count, *signals)
        test_features, truth = draw_site(rng, 100, *signals)
        groups = np.arange(len(labels))
        training = TrainingSet(
            features,
            labels,
            CLASS_COUNT,
            groups,
            assign_folds(labels, groups, 3, 0),
            seed=0,
            unlabelled=draw_site(rng, unlabelled_count, *signals)[0] if unlabelled_count else None,
        )
        base = BasePredictor(StoredScores(), np.array(class_indices))
        predictor = fit_adapted_predictor(LearnerTrainer(training), base, {"values": 0.7})[0]
        accuracies.append(np.mean(predictor.predict(test_features).labels == truth))
    return np.mean(accuracies)


def test_two_labels_remove_the_offset_of_an_informative_base_model():
    assert measure_accuracy((0, 1), label_count=2) > 0.97


@pytest.mark.parametrize("score_signal", [0, -1])
def test_a_useless_or_wrong_base_model_costs_nothing(score_signal):
    local_only = measure_accuracy((3, score_signal), class_indices=(-1, -1, -1))
    assert local_only > 0.8
    assert measure_accuracy((3, score_signal)) > local_only - 0.01


def test_two_weak_sources_add_up():
    both = measure_accuracy((2, 0.35))
    assert both > max(measure_accuracy((2, 0)), measure_accuracy((0, 0.35))) + 0.03


def test_unlabelled_images_help():
    assert measure_accuracy((3, 0), 3, unlabelled_count=60) > measure_accuracy((3, 0), 3) + 0.03


@pytest.mark.parametrize(("base_method", "expected"), [("fusion", True), ("swin-lbp", False)])
def test_an_adaptation_tolerates_a_tilt_only_if_its_base_method_does(base_method, expected):
    assert AdaptedMethod(base_method=base_method).tolerates_tilt is expected
