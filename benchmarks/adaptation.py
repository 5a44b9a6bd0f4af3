"""Domain adaptation, beside the old model and Fusion trained on the local labels alone.

A third of a dataset's groups is the second lab, whose images may pass through a simulated
instrument. Each draw labels a few images of two thirds of that lab's groups, and scores the rest.
"""

import io
from dataclasses import replace

import numpy as np
from PIL import Image as Pillow
from PIL import ImageFilter
from sklearn.metrics import recall_score

from benchmarks.harness import Table, choose_size
from benchmarks.inputs import extract_features
from benchmarks.training import build_training_set, load_dataset, load_fusion_features
from classifier_core.arrays import Array, Image
from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.table import Features
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.methods.adapted.method import AdaptedMethod
from classifier_core.methods.base import BasePredictor, Predictor
from classifier_core.methods.fusion.method import Fusion

#: Whether each dataset's second lab has a simulated instrument.
DATASETS = choose_size(
    {"blood-cells": True, "fetal-planes": True, "urine-cells": False}, smoke={"fetal-planes": True}
)
LABEL_COUNTS, DRAW_COUNT = choose_size(((2, 5, 10, 30), 6), smoke=((2,), 1))
SOURCE_COUNT, TARGET_COUNT = 2000, 480
_COLOUR_MIXING = np.array([[0.65, 0.15, 0.1], [0.25, 0.7, 0.05], [0.3, -0.1, 0.75]])


def measure_adaptation() -> Table:
    yield "Second lab", "Adapted", "Local labels alone", "Old model", "Labels for each class"
    for name, is_shifted in DATASETS.items():
        yield from _measure_dataset(name, is_shifted)


def simulate_instrument(pixels: Image, rng: np.random.Generator) -> Image:
    """Change the magnification, focus, colours, gamma, noise and compression."""
    image = Pillow.fromarray(pixels)
    margins = 0.17 * rng.uniform(0.6, 1.2) * rng.uniform(0.7, 1.3, 4)
    box = np.tile(image.size, 2) * ([0, 0, 1, 1] + margins * [1, 1, -1, -1])
    image = image.resize(image.size, Pillow.Resampling.BICUBIC, tuple(box))
    radius = rng.uniform(0.7, 1.3) * max(image.size) / 130
    values = np.asarray(image.filter(ImageFilter.GaussianBlur(radius))) / 255
    if values.ndim == 3:
        values = (values @ (_COLOUR_MIXING + rng.normal(0, 0.025, (3, 3))).T).clip(0, 1)
    values = 0.85 * values ** rng.uniform(0.5, 0.7) + rng.normal(0, 0.02, values.shape)
    buffer = io.BytesIO()
    Pillow.fromarray((255 * values.clip(0, 1)).astype(np.uint8)).save(buffer, "JPEG", quality=70)
    return np.asarray(Pillow.open(buffer))


def _measure_dataset(name: str, is_shifted: bool) -> Table:
    dataset, rng = load_dataset(name), np.random.default_rng(0)
    items, groups = dataset.items, dataset.compute_linked_groups()
    labels = np.unique([str(item.label) for item in items], return_inverse=True)[1]
    is_target = assign_folds(labels, groups, 3, seed=0) == 0
    source = rng.permutation(np.flatnonzero(~is_target))[:SOURCE_COUNT]
    target = _sample_by_class(labels, is_target, TARGET_COUNT // (labels.max() + 1), rng)
    features, method = load_fusion_features(name, items)
    training = build_training_set(features.select_rows(source), labels[source], groups[source])
    base = method.fit(training).predictor
    assert base
    features = features.select_rows(target)
    if is_shifted:
        preprocessor = Preprocessor.fit(dataset, items, is_native=True)
        images = [preprocessor.load_pixels(dataset.store, items[row].digest) for row in target]
        features = extract_features(method, [simulate_instrument(image, rng) for image in images])
    title = f"{name}, {'simulated instrument' if is_shifted else 'other samples'}"
    for count in LABEL_COUNTS:
        draws = [
            score_draw(method, base, features, labels[target], groups[target], count, draw)
            for draw in range(DRAW_COUNT)
        ]
        adapted, local, old = (f"{100 * score:.1f}" for score in np.mean(draws, axis=0))
        yield title, adapted, local, old, str(count)


def score_draw(
    method: Fusion,
    base: Predictor,
    features: Features,
    labels: Array,
    groups: Array,
    label_count: int,
    draw: int,
) -> list[float]:
    """Return the balanced accuracies of the adapted, the local and the base model."""
    is_test = assign_folds(labels, groups, 3, seed=draw // 3) == draw % 3
    rows = _sample_by_class(labels, ~is_test, label_count, np.random.default_rng(draw))
    training = build_training_set(features.select_rows(rows), labels[rows], groups[rows])
    adaptation = replace(
        training,
        base=BasePredictor(base, np.arange(training.n_classes)),
        unlabelled=features.select_rows(np.setdiff1d(np.flatnonzero(~is_test), rows)),
    )
    adapted = AdaptedMethod(**method.model_dump()).fit(adaptation).predictor
    test_features, truth = features.select_rows(np.flatnonzero(is_test)), labels[is_test]
    return [
        recall_score(
            truth, predictor.predict(test_features).labels, labels=np.unique(truth), average="macro"
        )
        for predictor in filter(None, (adapted, method.fit(training).predictor, base))
    ]


def _sample_by_class(labels: Array, mask: Array, count: int, rng: np.random.Generator) -> Array:
    """Return up to ``count`` rows of each class within ``mask``, in random order."""
    samples = [
        rng.permutation(np.flatnonzero(mask & (labels == k)))[:count] for k in np.unique(labels)
    ]
    return rng.permutation(np.concatenate(samples))
