"""Reuse a layer's feature selection between fits on the same features, as in an experiment."""

from collections.abc import Sequence

from classifier_core.features.patches import Grid
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.patches.selection import Selection, select_features
from classifier_core.methods.patches.settings import PatchSettings
from classifier_core.progress import Progress

#: These act after selection, or only through the layer's grids. Any other setting is in the key.
_UNKEYED_SETTINGS = {
    "patch_sizes",
    "pyramid_levels",
    "whole_image",
    "descriptors",
    "classifiers",
    "tuning_evaluations",
    "tuning_per_second",
    "voting",
}


def load_or_select_features(
    settings: PatchSettings, grids: Sequence[Grid], training: TrainingSet, progress: Progress
) -> Selection:
    """Return the result of ``select_features``, from ``training.cache`` if it is there."""
    if training.cache is None:
        return select_features(settings, grids, training, progress)
    # Only INCA reads the inner folds and the objective.
    objective = (training.folds.tobytes(), training.balance_classes)
    key = (
        tuple(grids),
        settings.model_dump_json(exclude=_UNKEYED_SETTINGS),
        objective if "inca" in settings.selector else None,
    )
    if key not in training.cache:
        training.cache[key] = select_features(settings, grids, training, progress)
    selection: Selection = training.cache[key]
    return selection
