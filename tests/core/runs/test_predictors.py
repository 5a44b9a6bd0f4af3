"""Predictors that cannot be stored."""

import numpy as np

from classifier_core.inference.findings import MultiLabelPredictor
from classifier_core.runs.predictors import restore_predictor


def test_an_unstored_predictor_is_refitted_with_its_findings(build_dataset, train_run):
    images = np.random.default_rng(0).integers(0, 256, (16, 32, 32))
    dataset = build_dataset(images, ["normal", "x", "y", "x|y"] * 4)
    run = train_run(dataset, multi_label=True, folds=2, paper_folds=2)
    assert isinstance(restore_predictor(run, None), MultiLabelPredictor)
