"""What models say about perturbed images of new patients, and about images of other datasets."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.harness import Row, Table, cache_result, choose_size
from benchmarks.inputs import DATASETS, load_labelled_images
from benchmarks.training import (
    build_settings,
    get_cache_directory,
    load_dataset,
    load_default_model,
)
from classifier_core.arrays import Array
from classifier_core.images.picture import Picture
from classifier_core.inference.model import Model
from classifier_core.inference.model_file import load_model
from classifier_core.inference.prediction import Prediction
from classifier_core.runs.library import execute_temporary_run
from tests.perturbations import PERTURBATIONS, load_everyday_photographs, perturb_pixels

PERTURBATION_CASES = choose_size(
    [
        *((name, "fusion") for name in DATASETS),
        *(("fetal-planes", method) for method in ("swin-lbp", "pfp-lhcinca", "mscs")),
    ],
    smoke=[("urine-cells", "fusion"), ("fetal-planes", "mscs")],
)
HELD_OUT_FRACTION = 0.25
MAX_TRAINING_IMAGES, MAX_TEST_IMAGES = 1200, choose_size(100, smoke=2)
MAX_PHOTOGRAPHS, FOREIGN_IMAGE_COUNT = choose_size((None, 50), smoke=(2, 4))


def measure_rejection_rates() -> Table:
    yield "Model", *DATASETS
    load_images = cache(lambda name: load_labelled_images(name, FOREIGN_IMAGE_COUNT)[0])
    for name in DATASETS:
        model, cells = load_default_model(name), dict.fromkeys(DATASETS, "")
        for other in set(DATASETS) - {name}:
            predictions = _predict_pixels(model, load_images(other))
            rejected_count = sum(not prediction.probabilities for prediction in predictions)
            cells[other] = f"{rejected_count} of {len(predictions)}"
        yield name, *cells.values()


def measure_perturbations() -> Table:
    headings = "Unchanged", "Under half as many right", "Most wrong", "Photographs accepted"
    yield "Dataset and method", *headings
    for name, method in PERTURBATION_CASES:
        yield score_perturbations(name, method)


@cache_result
def score_perturbations(name: str, method: str) -> Row:
    model, images, labels = _train_without_test_groups(name, method)
    right, wrong, rejected = {}, {}, {}
    for perturbation in PERTURBATIONS:
        predictions = _predict_pixels(model, [perturb_pixels(x, perturbation) for x in images])
        pairs = list(zip(predictions, labels, strict=True))
        right[perturbation] = float(np.mean([p.label == label for p, label in pairs]))
        wrong[perturbation] = float(np.mean([p.label not in (None, label) for p, label in pairs]))
        rejected[perturbation] = np.mean([p.outcome == "unfamiliar" for p in predictions])
    median_side = int(np.median([max(x.shape[:2]) for x in images]))
    photographs = load_everyday_photographs(median_side)[:MAX_PHOTOGRAPHS]
    accepted_count = sum(bool(p.probabilities) for p in _predict_pixels(model, photographs))
    degraded = [key for key, fraction in right.items() if fraction < right["none"] / 2]
    worst = max(wrong, key=wrong.__getitem__)
    return (
        f"{name}, {method}",
        f"{right['none']:.0%} right, {wrong['none']:.0%} wrong, {rejected['none']:.0%} rejected",
        ", ".join(f"{key} {right[key]:.0%}" for key in degraded),
        f"{worst} {wrong[worst]:.0%}",
        f"{accepted_count} of {len(photographs)}",
    )


def _train_without_test_groups(
    name: str, method: str
) -> tuple[Model, list[Array], list[str | None]]:
    """Return a model, and the pixels and labels of images from groups that it has not seen."""
    rng, dataset = np.random.default_rng(0), load_dataset(name)
    groups = dataset.compute_linked_groups()
    is_held_out = rng.random(groups.max() + 1)[groups] < HELD_OUT_FRACTION
    training_rows = rng.permutation(np.flatnonzero(~is_held_out))[:MAX_TRAINING_IMAGES]
    # A class needs two training groups to be validated.
    labels = [item.label for item in dataset.items]
    pairs = {(labels[row], groups[row]) for row in training_rows.tolist()}
    group_counts = Counter(label for label, _ in pairs)
    is_usable = np.array([group_counts[label] >= 2 for label in labels])
    training_rows = training_rows[is_usable[training_rows]]
    test_rows = rng.permutation(np.flatnonzero(is_held_out & is_usable))[:MAX_TEST_IMAGES]
    training = replace(dataset, items=[dataset.items[row] for row in sorted(training_rows)])
    settings, cache_directory = build_settings(method), get_cache_directory(name, method)
    with execute_temporary_run(training, settings, cache_directory) as run:
        model = load_model(run.results_directory / "model.zip")
    items = [dataset.items[row] for row in test_rows]
    images = [dataset.store.load_image(item.digest).pixels for item in items]
    return model, images, [item.label for item in items]


def _predict_pixels(model: Model, images: list[Array]) -> list[Prediction]:
    return model.answer([Picture.from_array(pixels) for pixels in images])
