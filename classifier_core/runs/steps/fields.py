"""The ``fields`` steps: score the detector and classifier together on held-out fields."""

from dataclasses import asdict
from typing import Any

import numpy as np

from classifier_core.datasets.dataset import WholeField
from classifier_core.detection.scores import FieldOutcome, FieldScores, score_fields
from classifier_core.inference import counting
from classifier_core.inference.pipeline import InferencePipeline
from classifier_core.parallel import map_in_threads
from classifier_core.progress import Progress, scale_progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import fit_ood_detector
from classifier_core.runs.pooling import PooledFolds
from classifier_core.runs.predictors import restore_predictor
from classifier_core.runs.stages import FIELDS, FOLD, PREPARE, format_step_name
from classifier_core.runs.steps.detector import (
    assign_field_folds,
    group_objects_by_field,
    train_detector,
)


def count_held_out_fields(run: RunDirectory, fold: int, progress: Progress) -> list[dict[str, Any]]:
    """Predict the fields of ``fold`` as the deployed model would, with parts fitted without it."""
    rows = run.partition.training_fields[assign_field_folds(run) == fold]
    detector = train_detector(run, scale_progress(progress, 0, 0.8), fold) if len(rows) else None
    if detector is None:
        return []
    pooled, classes = PooledFolds(run), run.partition.classes
    pipeline = InferencePipeline(
        run.settings.build_method(),
        classes,
        run.load_output(PREPARE),
        restore_predictor(run, run.load_output(format_step_name(FOLD, fold))["predictor"], fold),
        pooled.fit_stored_calibrator(without_fold=fold),
        fit_ood_detector(run, run.partition.training[run.folds != fold]),
    )
    rule = pooled.fit_decision_rule(pipeline.calibrator, without_fold=fold)
    objects = group_objects_by_field(run)

    def evaluate_field(field: WholeField) -> dict[str, Any]:
        prediction = counting.detect_and_count(
            pipeline, rule, run.store.load_image(field.digest), detector
        )
        true_objects, detections = objects[field.file], prediction.objects or []
        return asdict(
            FieldOutcome(
                group=field.group or field.file,
                true_boxes=[item.box for item in true_objects if item.box],
                true_labels=[
                    item.label if item.label in classes else None for item in true_objects
                ],
                found_boxes=[detection.box for detection in detections],
                found_labels=[detection.label for detection in detections],
                unfamiliar=prediction.outcome == "unfamiliar",
            )
        )

    return map_in_threads(
        evaluate_field, [run.dataset.fields[row] for row in rows], scale_progress(progress, 0.8, 1)
    )


def score_held_out_fields(run: RunDirectory) -> FieldScores | None:
    if not len(run.partition.training_fields):
        return None
    outputs = [run.load_output(format_step_name(FIELDS, fold)) for fold in np.unique(run.folds)]
    outcomes = [FieldOutcome(**values) for output in outputs for values in output]
    return score_fields(outcomes, run.partition.classes) if outcomes else None
