from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from classifier_core.features.table import Features
from classifier_core.methods import METHODS
from classifier_core.methods.base import TrainingSet

OPTIONS = {
    "fusion": {},
    "pfp-lhcinca": {
        "image_size": 32,
        "pyramid_levels": 1,
        "max_features": 40,
        "min_features": 2,
        "classifiers": ("knn", "tree"),
        "tuning_evaluations": 4,
    },
    "mscs": {"tuning_evaluations": 2},
}


def get_traces(fit):
    return {name: tuning.trace for name, tuning in fit.details.tuning.items()}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_objective_follows_balance_classes_and_not_refit(name):
    method = METHODS[name](**OPTIONS[name])
    images = list(np.random.default_rng(0).integers(0, 256, (48, 32, 32), np.uint8))
    rows = np.arange(len(images))
    labels = (rows % 4 == 0).astype(int)
    features = Features.from_images(method.build_extractors(), images)
    training = TrainingSet(features, labels, 2, rows, rows % 3, seed=0)
    default = method.fit(training)

    without_refit = method.fit(replace(training, refit=False))
    assert get_traces(without_refit) == get_traces(default)
    assert_array_equal(without_refit.inner.labels, default.inner.labels)

    unbalanced = method.fit(replace(training, balance_classes=False))
    assert unbalanced.predictor is not None
    if name == "fusion":
        # Without class weights, the rare class scores about its frequency and not about a half.
        assert unbalanced.inner.scores[:, 0, 1].mean() < default.inner.scores[:, 0, 1].mean()
    else:
        assert get_traces(unbalanced) != get_traces(default)
