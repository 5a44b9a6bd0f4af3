"""Object detection in fields of held-out specimens, and rejection of altered fields."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from benchmarks.harness import Table, cache_result, choose_size
from benchmarks.training import load_dataset
from classifier_core.arrays import Array, Image
from classifier_core.datasets.dataset import Box
from classifier_core.detection.detector import ObjectDetector, fit_detector
from classifier_core.detection.scores import FieldOutcome, score_fields
from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.backbones.weights import obtain_weights

DATASETS = ("urine-fields", "blood-fields")
FOLD_COUNT = 3
TESTED_FOLD_COUNT, ALTERED_FIELDS_PER_FOLD = choose_size((FOLD_COUNT, 10), smoke=(1, 1))
MAX_FIELD_COUNT = choose_size(None, smoke=9)


class FieldDataset:
    """A dataset's fields in memory, assigned to grouped folds."""

    def __init__(self, name: str) -> None:
        dataset = load_dataset(name)
        self.fields = dataset.fields[:MAX_FIELD_COUNT]
        self.images = {
            field.digest: dataset.store.load_image(field.digest).pixels for field in self.fields
        }
        self.boxes: dict[str, list[Box]] = defaultdict(list)
        for item in dataset.items:
            self.boxes[item.source] += [item.box] if item.box else []
        names = [field.group or field.file for field in self.fields]
        self.groups = np.unique(names, return_inverse=True)[1]
        self.folds = assign_folds(np.zeros(len(names)), self.groups, FOLD_COUNT, seed=0)

    def fit_without_fold(self, fold: int) -> ObjectDetector:
        rows = np.flatnonzero(self.folds != fold)
        fields = [self.fields[row] for row in rows]
        boxes = [self.boxes[field.file] for field in fields]
        return fit_detector(
            fields,
            boxes,
            self.images.__getitem__,
            self.groups[rows],
            seed=0,
            backbone=obtain_weights().sha256,
        )

    def get_held_out(self, fold: int) -> list[tuple[Image, list[Box]]]:
        fields = [self.fields[row] for row in np.flatnonzero(self.folds == fold)]
        return [(self.images[field.digest], self.boxes[field.file]) for field in fields]


def blur_image(image: Image, boxes: list[Box]) -> Image:
    """Out of focus by a tenth of an object, with fresh sensor noise."""
    sigma = np.median([x1 - x0 for x0, _, x1, _ in boxes]) / 10
    noise = np.random.default_rng(0).normal(0, 2, (*image.shape[:2], 1))
    return ndimage.gaussian_filter(image.astype(np.float32), (sigma, sigma, 0)) + noise


def halve_magnification(image: Image, boxes: list[Box]) -> Image:
    return ndimage.zoom(image, (0.5, 0.5, 1), order=1)


def double_magnification(image: Image, boxes: list[Box]) -> Image:
    """Twice the magnification in the same frame, with an object in view."""
    half: Array = np.array(image.shape[:2]) // 2
    x0, y0, x1, y1 = boxes[0]
    top, left = np.clip([(y0 + y1) // 2, (x0 + x1) // 2] - half // 2, 0, half)
    return ndimage.zoom(image[top : top + half[0], left : left + half[1]], (2, 2, 1), order=1)


ALTERATIONS: dict[str, Callable[[Image, list[Box]], Image]] = {
    "blurred": blur_image,
    "half the magnification": halve_magnification,
    "twice the magnification": double_magnification,
}


@cache_result
def score_detection(name: str, other_name: str) -> dict[str, str]:
    dataset, other = FieldDataset(name), FieldDataset(other_name)
    outcomes, rejected, verifier_count = [], defaultdict(list), 0
    for fold in range(TESTED_FOLD_COUNT):
        detector = dataset.fit_without_fold(fold)
        verifier_count += detector.verifier is not None
        for image, boxes in dataset.get_held_out(fold):
            detections, rejection = detector.detect_objects(image)
            rejected["its own kind"].append(rejection is not None)
            detections = detector.detect_unchecked(image) if rejection else detections
            outcomes.append(
                FieldOutcome("", boxes, [None] * len(boxes), detections, [None] * len(detections))
            )
        for alteration, alter in ALTERATIONS.items():
            for image, boxes in dataset.get_held_out(fold)[:ALTERED_FIELDS_PER_FOLD]:
                rejected[alteration].append(
                    detector.detect_objects(alter(image, boxes)).ood_reason is not None
                )
        for image, _ in other.get_held_out(fold)[:ALTERED_FIELDS_PER_FOLD]:
            rejected["the other dataset"].append(
                detector.detect_objects(image).ood_reason is not None
            )
    scores = score_fields(outcomes, [])
    return {
        "Detection F1": f"{scores.finding.f1:.3f}",
        "Precision": f"{scores.finding.precision:.3f}",
        "Recall": f"{scores.finding.recall:.3f}",
        "Detections per marked box": f"{scores.detections_per_box:.2f}",
        "Detectors that use the pretrained network": f"{verifier_count} of {TESTED_FOLD_COUNT}",
        **{
            f"Rejected: {kind}": f"{sum(flags)} of {len(flags)}" for kind, flags in rejected.items()
        },
    }


def measure_detection() -> Table:
    yield "", *DATASETS
    columns = [score_detection(*DATASETS), score_detection(*reversed(DATASETS))]
    for title in columns[0]:
        yield title, *(column[title] for column in columns)
