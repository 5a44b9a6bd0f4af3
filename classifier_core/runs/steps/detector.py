"""The ``detector`` step: train the object detector on the whole fields."""

from collections import defaultdict

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.datasets.dataset import Item
from classifier_core.detection.detector import ObjectDetector, fit_detector
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.progress import Progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.stages import PREPARE


def group_objects_by_field(run: RunDirectory) -> dict[str, list[Item]]:
    """Return the objects by field file. Excluded objects are included: they are not background."""
    objects = defaultdict(list)
    for item in (*run.dataset.items, *run.dataset.excluded_items):
        if item.box:
            objects[item.source].append(item)
    return objects


def assign_field_folds(run: RunDirectory) -> Array:
    """Return each training field's fold: that of its objects, or else assigned round-robin."""
    fold_by_group = dict(zip(run.partition.groups[run.partition.training], run.folds, strict=True))
    n_folds = run.folds.max() + 1
    return np.array(
        [fold_by_group.get(group, group % n_folds) for group in run.partition.get_field_groups()]
    )


def train_detector(
    run: RunDirectory, progress: Progress, without_fold: int | None = None
) -> ObjectDetector | None:
    """Train on the fields outside ``without_fold``. Return None if they have no boxes."""
    is_training = assign_field_folds(run) != without_fold
    fields = [run.dataset.fields[row] for row in run.partition.training_fields[is_training]]
    objects = group_objects_by_field(run)
    boxes = [[item.box for item in objects[field.file] if item.box] for field in fields]
    if not any(boxes):
        return None
    preprocessor: Preprocessor = run.load_output(PREPARE)

    def load_field(digest: str) -> Image:
        return preprocessor.apply_to_field(run.store.load_image(digest))

    groups = run.partition.get_field_groups()[is_training]
    # The detector shares Fusion's backbone, so a model never needs a second set of weights.
    backbone = run.settings.options.get("backbone") if run.settings.method == "fusion" else None
    return fit_detector(fields, boxes, load_field, groups, run.settings.seed, progress, backbone)
