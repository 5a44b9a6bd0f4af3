"""Compute the slowest pure functions of a run once per session for equal arguments.

Many tests train on the same images. The tests of these functions do not use this fixture.
"""

import pickle
from copy import deepcopy
from hashlib import sha256
from types import SimpleNamespace

import pytest

_results = {}


def _compute_once(compute, *inputs):
    key = sha256(pickle.dumps(inputs)).digest()
    if key not in _results:
        _results[key] = compute()
    return deepcopy(_results[key])


@pytest.fixture(autouse=True)
def memoize_run_functions(monkeypatch):
    from classifier_core.reporting import figures
    from classifier_core.runs.steps import index_images

    render, fit = figures.render_figure, index_images.AcquisitionModel.fit

    def render_figure(report, name, file_format="svg"):
        _, plot = figures.list_figures(report)[name]
        return _compute_once(lambda: render(report, name, file_format), plot, file_format)

    def fit_acquisition_model(load_pixels, labels, *arguments, **options):
        images = [load_pixels(row) for row in range(len(labels))]
        inputs = (labels, *arguments)
        return _compute_once(
            lambda: fit(images.__getitem__, *inputs, **options), images, inputs, options
        )

    monkeypatch.setattr(figures, "render_figure", render_figure)
    monkeypatch.setattr(
        index_images, "AcquisitionModel", SimpleNamespace(fit=fit_acquisition_model)
    )
