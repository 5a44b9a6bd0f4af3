"""Score a stored model on another dataset, such as a second hospital's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.ambiguities import reject_ambiguities
from classifier_core.datasets.checks.overlap import Overlap
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.patient_ids import has_patient_ids
from classifier_core.errors import PatchlensError
from classifier_core.evaluation import scoring
from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.evaluation.class_mapping import match_classes
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.scores import Binary
from classifier_core.evaluation.screening import merge_classes
from classifier_core.images.picture import Picture
from classifier_core.inference.card import Card
from classifier_core.inference.findings import MultiLabelCalibrator
from classifier_core.inference.model import Model
from classifier_core.inference.screening import score_screening
from classifier_core.inference.specimens import find_verdict_rule
from classifier_core.inference.target import FindingScores
from classifier_core.methods.base import MethodOutput
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.reporting.external_report import (
    AbstentionResult,
    ExternalReport,
    ExternalScore,
)
from classifier_core.reporting.scored_images import ScoredImages
from classifier_core.runs.analysis.computation import compute_analyses
from classifier_core.runs.analysis_columns import check_analysis_columns
from classifier_core.runs.columns import collect_columns
from classifier_core.runs.target_results import score_findings, score_grades
from classifier_core.runs.targets import apply_target, read_findings

_BATCH_SIZE = 32


class AmbiguousIdsError(PatchlensError):
    """Both datasets contain ``ids``, and nothing shows whether they denote the same patients."""

    def __init__(self, ids: list[str]) -> None:
        super().__init__(
            f"{len(ids)} patient ids also occur in the training data. Pass ids_are_shared=True if "
            "they denote the same patients, or False if they are equal by coincidence."
        )
        self.ids = ids


def evaluate_model(
    model: Model,
    dataset: Dataset,
    progress: Progress = ignore_progress,
    *,
    overlap: Overlap | None = None,
    ids_are_shared: bool | None = None,
    request: AnalysisRequest | None = None,
) -> ExternalReport:
    """Score the deployed decision rule on the labelled images that are new to the model.

    Parameters
    ----------
    overlap : Overlap, optional
        The comparison with the training data. Without it, patient ids are not checked.
    ids_are_shared : bool, optional
        Whether patient ids that both datasets contain denote the same patients.
    request : AnalysisRequest, optional
        Subgroups, readers and other analyses, beyond those that need no setting.

    Raises
    ------
    AmbiguousIdsError
        If ``ids_are_shared`` is None and the set of scored images depends on it.
    PatchlensError
        If no image can be scored.
    """
    reject_ambiguities(dataset.ambiguities)
    overlap, request = overlap or Overlap(), request or AnalysisRequest()
    target, original = model.card.target, dataset
    dataset = apply_target(dataset, target)
    check_analysis_columns(dataset, request)
    class_indices = match_classes(model.classes, dataset.classes)
    is_known = np.array([item.label in class_indices for item in dataset.items], bool)
    if not dataset.classes:
        raise PatchlensError(
            "No image has a label. Add a label table, or choose where the labels come from. "
            "A single folder's name is not taken as a label unless you choose it."
        )
    if not is_known.any():
        raise PatchlensError(
            f"No image has one of the model's classes ({', '.join(model.classes)}). "
            "Rename the dataset's classes to match."
        )
    is_copy, is_linked = _find_leakage(model, dataset, overlap, is_known, ids_are_shared)
    if is_copy[is_known].all():
        raise PatchlensError("The model was trained on all of these images. Use another dataset.")
    new_items = list(compress(dataset.items, is_known & ~is_copy & ~is_linked))
    if not new_items:
        raise PatchlensError(
            "All of these images come from patients in the model's training data. "
            "Use a dataset of other patients."
        )

    items, output, reasons = _predict_items(
        model, dataset, new_items, scale_progress(progress, 0.1, 1)
    )
    rule = model.card.build_decision_rule()
    decisions = model.pipeline.decide_labels(output, rule)
    predictions = model.pipeline.apply_thresholds(output, reasons, rule)
    outcomes = Counter(prediction.outcome for prediction in predictions)
    held_out = HeldOutPredictions(
        classes=model.classes,
        truth=np.array([class_indices[item.label] for item in items]),
        groups=dataset.compute_linked_groups(items),
        folds=None,
        # With more classes, a screening rule decides between two sets of them: see ``binary``.
        predicted=decisions.labels if len(model.classes) == 2 else output.labels,
        probabilities=decisions.probabilities,
    )
    score = ExternalScore.model_validate(scoring.score_held_out(held_out).model_dump())
    scored = ScoredImages.from_items(
        dataset,
        items,
        held_out,
        decisions.labels,
        target,
        outcomes=[prediction.outcome for prediction in predictions],
        **_describe_deployment(model.card),
    )
    findings = _add_findings(model, original, items, output, scored)
    return ExternalReport(
        **dict(compute_analyses(scored, request)),
        scored_images=scored,
        roc=scoring.compute_roc_curves(model.classes, held_out.truth, held_out.probabilities),
        reliability=scoring.compute_reliability(held_out.truth, held_out.probabilities),
        abstention=_measure_abstention(scored, rule.abstention.target_error),
        ordinal=score_grades(target, held_out),
        findings=findings,
        method=model.card.method,
        classes=model.classes,
        grouped=has_patient_ids(items),
        test=score,
        binary=_score_binary(
            model.card, replace(held_out, predicted=output.labels), decisions.labels
        ),
        breakdowns=scoring.score_subgroups(held_out, collect_columns(items)),
        unsure=outcomes["unsure"] / len(items),
        unfamiliar=outcomes["unfamiliar"] / len(items),
        unknown_classes=Counter(i.label for i in compress(dataset.items, ~is_known) if i.label),
        seen_in_training=[item.file for item in compress(dataset.items, is_known & is_copy)],
        shared_patient_files=[
            item.file for item in compress(dataset.items, is_known & is_linked & ~is_copy)
        ],
        patient_check=overlap.patient_check,
        missing_classes=score.missing_classes,
        scale_mismatch_count=len(new_items) - len(items),
    )


def _add_findings(
    model: Model,
    dataset: Dataset,
    items: Sequence[Item],
    output: MethodOutput,
    scored: ScoredImages,
) -> FindingScores | None:
    """Add a multi-label model's findings to ``scored``, and score them.

    ``dataset`` must have its own labels.
    """
    target, calibrator = model.card.target, model.pipeline.calibrator
    if not (target and isinstance(calibrator, MultiLabelCalibrator)):
        return None
    row_by_file = {item.file: row for row, item in enumerate(dataset.items)}
    states = read_findings(dataset, target)[[row_by_file[item.file] for item in items]]
    probabilities = calibrator.predict_findings(output)
    scored.set_findings(states, probabilities)
    return score_findings(states, probabilities, scored.held_out.groups)


def _describe_deployment(card: Card) -> dict[str, Any]:
    """Return the fields of ``ScoredImages`` that ``card`` determines."""
    positive_classes = [card.binary.positive_class] if card.binary else []
    verdict_rule = find_verdict_rule(card)
    return {
        "positive_classes": card.screening.positive_classes if card.screening else positive_classes,
        "has_target_sensitivity": bool(card.binary and card.binary.cut_off is not None),
        "aggregation": verdict_rule.aggregation if verdict_rule and card.verdicts else None,
        "verdict_rule": verdict_rule,
    }


def _measure_abstention(scored: ScoredImages, target_error: float) -> AbstentionResult:
    held_out, is_covered = scored.held_out, np.array(scored.outcomes) == "answered"
    is_wrong = np.array(scored.deployed) != held_out.truth
    return AbstentionResult(
        target_error=target_error,
        rate=scoring.estimate_fraction(~is_covered, held_out.groups),
        answered_count=int(is_covered.sum()),
        error=scoring.estimate_fraction(is_wrong[is_covered], held_out.groups[is_covered]),
    )


def _score_binary(card: Card, held_out: HeldOutPredictions, labels: Array) -> Binary | None:
    """Score the method's own decisions in ``held_out``, and the deployed ``labels``."""
    if screening := card.screening:
        return score_screening(merge_classes(held_out, screening.positive_classes), screening)
    if (binary := card.binary) is None:
        return None
    return scoring.score_binary(
        held_out, binary.positive_class, binary.target_sensitivity, labels, binary.cut_off
    )


def _find_leakage(
    model: Model, dataset: Dataset, overlap: Overlap, is_known: Array, ids_are_shared: bool | None
) -> tuple[Array, Array]:
    """Return masks of the training images' copies, and of the training patients' images."""
    items, groups = dataset.items, dataset.compute_linked_groups()

    def build_mask(files: set[str]) -> Array:
        return np.array([item.file in files for item in items], bool)

    is_verified = model.fingerprints.find_identical(items) | build_mask(overlap.duplicate_files)
    is_copy = is_verified | model.fingerprints.find_duplicates(dataset.store, items)
    # A fingerprint alone can match by chance, so it excludes the image but not its patient.
    is_linked = np.isin(groups, groups[is_verified | build_mask(overlap.same_study_files)])
    has_equal_id = build_mask(overlap.equal_id_files) & ~is_linked
    is_ambiguous = np.isin(groups, groups[has_equal_id]) & is_known & ~is_copy
    if ids_are_shared is None and is_ambiguous.any():
        matches = compress(items, has_equal_id & np.isin(groups, groups[is_ambiguous]))
        raise AmbiguousIdsError(sorted({item.group or item.source for item in matches}))
    return is_copy, (is_linked | is_ambiguous) if ids_are_shared else is_linked


def _predict_items(
    model: Model, dataset: Dataset, items: Sequence[Item], progress: Progress
) -> tuple[list[Item], MethodOutput, list[str | None]]:
    """Return the ``items`` that fit the model's scale, their prediction and their OOD reasons."""
    preprocessor = model.pipeline.preprocessor
    mismatches: dict[str, str] = {}

    def predict_batch(rows: slice) -> tuple[MethodOutput, list[str | None]] | None:
        images: list[Picture] = []
        for item in items[rows]:
            image = dataset.store.load_image(item.digest)
            # The model blanks or crops its own margins; the dataset's serve only if it has none.
            image = image if preprocessor.margins else dataset.margins.apply_to(image)
            if mismatch := preprocessor.find_scale_mismatch(image):
                mismatches[item.file] = mismatch
            else:
                images.append(image)
        return model.pipeline.predict_scores(images) if images else None

    results = list(
        filter(None, map_in_threads(predict_batch, split_range(len(items), _BATCH_SIZE), progress))
    )
    if not results:
        raise PatchlensError(f"No image can be classified. {mismatches[items[0].file]}")
    offsets = np.cumsum([0, *(len(reasons) for _, reasons in results)])
    batches = [np.arange(start, stop) for start, stop in pairwise(offsets)]
    return (
        [item for item in items if item.file not in mismatches],
        MethodOutput.merge_outputs([output for output, _ in results], batches),
        [reason for _, reasons in results for reason in reasons],
    )
