"""The ``report`` step: score the folds, and write the report, predictions and model."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from classifier_core.arrays import Array
from classifier_core.datasets.patient_ids import count_patient_ids, count_patients, has_patient_ids
from classifier_core.evaluation import scoring
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.prediction_sets import PredictionSets
from classifier_core.evaluation.scores import Binary
from classifier_core.evaluation.screening import ScreeningError
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.inference.calibration import Calibrator
from classifier_core.inference.model import Model
from classifier_core.inference.pipeline import InferencePipeline
from classifier_core.inference.provenance import Provenance
from classifier_core.methods import list_required_plugins
from classifier_core.methods.base import FitDetails, MethodOutput
from classifier_core.progress import Progress, scale_progress
from classifier_core.reporting.figures import write_figures
from classifier_core.reporting.predictions import write_predictions
from classifier_core.reporting.report import ExcludedImage, PartResult, Report
from classifier_core.runs.analysis.learning_curve import compute_learning_curve
from classifier_core.runs.analysis.run_analyses import (
    add_analyses,
    build_request,
    build_scored_images,
)
from classifier_core.runs.columns import collect_columns
from classifier_core.runs.config import compute_fingerprint
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.label_provenance import count_labels
from classifier_core.runs.pooling import PooledFolds
from classifier_core.runs.predictors import try_save_model
from classifier_core.runs.rescoring import describe_cohort, score_deployed_rule
from classifier_core.runs.stages import DETECTOR, FINAL, INDEX_IMAGES, PAPER, PREPARE
from classifier_core.runs.steps.adaptation import compare_with_base
from classifier_core.runs.steps.fields import score_held_out_fields
from classifier_core.runs.target_results import add_target_results

_LIBRARIES = ("patchlens", "numpy", "scipy", "numba", "scikit-learn", "scikit-image", "pillow")


def write_results(run: RunDirectory, output_directory: Path, progress: Progress) -> dict[str, Any]:
    """Write the result files, and return the held-out predictions for ``Run.load_held_out``."""
    pooled, final = PooledFolds(run), run.load_output(FINAL)
    calibrator = pooled.fit_stored_calibrator()
    held_out = run.as_held_out(pooled.output.labels, pooled.decisions.probabilities)
    report = _build_report(run, pooled, held_out, FitDetails.model_validate(final["details"]))
    labels = calibrator.predict_labels(pooled.output).labels
    report.binary = _score_binary(run, held_out, labels, calibrator)
    report.prediction_sets = PredictionSets.from_held_out(held_out, labels)
    try:
        report.screening = pooled.fit_screening(calibrator)
    except ScreeningError as error:
        report.no_screening_reason = str(error)
    score_deployed_rule(report, run.get_training_items(), held_out, labels)
    output = {"validation": (held_out.predicted, held_out.probabilities)}

    if final["test"] is not None:
        decisions = calibrator.predict_labels(final["test"])
        test = run.as_held_out(final["test"].labels, decisions.probabilities, test=True)
        report.test = scoring.score_held_out(test)
        report.test_binary = _score_binary(run, test, decisions.labels, calibrator)
        output["test"] = (test.predicted, test.probabilities)
    findings = add_target_results(run, report, pooled, final, output_directory)

    scored, scored_test = build_scored_images(run, report, held_out, labels, findings), None
    write_predictions(output_directory, scored)
    if report.test:
        scored_test = build_scored_images(run, report, test, decisions.labels, findings)
        write_predictions(output_directory, scored_test, "test-")
    figures_start = 0.3
    if run.settings.learning_curve:
        figures_start, curve_progress = 0.85, scale_progress(progress, 0.05, 0.85)
        report.learning_curve = compute_learning_curve(run, held_out.predicted, curve_progress)
    report = add_analyses(report, build_request(run.settings), scored, scored_test)

    if run.adaptation:
        report.adaptation = compare_with_base(run, held_out)
        report.target = run.adaptation.target or report.target

    progress(figures_start)
    report.figures = write_figures(
        report, output_directory / "figures", scale_progress(progress, figures_start, 0.9)
    )
    report.no_model_reason = final.get("no_model_reason") or try_save_model(
        _build_model(run, report, final, calibrator), output_directory / "model.zip"
    )
    (output_directory / "report.json").write_text(report.model_dump_json(), encoding="utf-8")
    return {**output, "findings": findings} if findings else output


def _build_model(
    run: RunDirectory, report: Report, final: dict[str, Any], calibrator: Calibrator
) -> Model:
    image_index = run.load_output(INDEX_IMAGES)
    pipeline = InferencePipeline(
        run.settings.build_method(),
        report.classes,
        run.load_output(PREPARE),
        final["predictor"],
        calibrator,
        image_index["ood_detector"],
    )
    detector = run.load_output(DETECTOR) if len(run.partition.training_fields) else None
    card = report.to_card()
    if run.adaptation:
        card.intended_use = run.adaptation.intended_use
    return Model(card, pipeline, image_index["framing"], image_index["fingerprints"], detector)


def _score_binary(
    run: RunDirectory, held_out: HeldOutPredictions, labels: Array, calibrator: Calibrator
) -> Binary | None:
    positive, target = run.positive_class, run.settings.target_sensitivity
    return scoring.score_binary(held_out, positive, target, labels, calibrator.cut_off)


def _build_report(
    run: RunDirectory, pooled: PooledFolds, held_out: HeldOutPredictions, details: FitDetails
) -> Report:
    method, paper_output = run.settings.build_method(), run.load_output(PAPER)
    paper: MethodOutput = paper_output["prediction"]
    classes, truth, items = held_out.classes, held_out.truth, run.get_training_items()
    return Report(
        format_version=FORMAT_VERSION,
        method=method.name,
        title=method.title,
        classes=classes,
        settings=run.settings.model_dump(mode="json"),
        grouped=has_patient_ids(items),
        images_with_patient_id=count_patient_ids(items),
        synthetic=run.synthetic,
        pretrained=bool(run.settings.options.get("pretrained")),
        fallback_notice=run.fallback_notice,
        cohort=describe_cohort(run),
        group_from=run.dataset.import_report.group_from,
        folds=len(pooled.details),
        paper_folds=min(run.settings.paper_folds, len(truth)),
        validation=scoring.score_held_out(held_out),
        paper_protocol=scoring.compute_score(classes, truth, paper.labels, held_out.groups),
        parts=_score_parts(held_out, pooled.output, paper, details),
        roc=scoring.compute_roc_curves(classes, truth, held_out.probabilities),
        reliability=scoring.compute_reliability(truth, held_out.probabilities),
        abstention=pooled.measure_abstention(),
        breakdowns=scoring.score_subgroups(held_out, collect_columns(items)),
        fields=score_held_out_fields(run),
        details=details,
        paper_choice=paper_output["details"]["chosen"],
        paper_unconverged=paper_output["details"].get("unconverged", []),
        inca=details.inca,
        fold_inca=[fold.inca for fold in pooled.details if fold.inca],
        tables=method.build_tables(truth, pooled.output),
        paper_tables=method.build_tables(truth, paper),
        left_out=[
            ExcludedImage(file=run.dataset.items[int(row)].file, reason=reason)
            for row, reason in run.partition.left_out.items()
        ],
        provenance=_build_provenance(run),
        seconds=run.sum_step_seconds(),
    )


def _score_parts(
    held_out: HeldOutPredictions, nested: MethodOutput, paper: MethodOutput, details: FitDetails
) -> list[PartResult]:
    classes, truth, groups = held_out.classes, held_out.truth, held_out.groups
    parts = []
    for index, (name, part_output) in enumerate(nested.parts.items()):
        scores, paper_output = part_output.scores, paper.parts[name]
        roc = [] if scores is None else scoring.compute_roc_curves(classes, truth, scores)
        part = PartResult(
            name=name,
            validation=scoring.compute_score(classes, truth, part_output.labels, groups, scores),
            paper_protocol=scoring.compute_score(
                classes, truth, paper_output.labels, groups, paper_output.scores
            ),
            tuning=details.tuning.get(name),
            roc=roc,
            figure=f"roc-{index}" if roc and len(nested.parts) > 1 else None,
        )
        parts.append(part)
    return parts


def _build_provenance(run: RunDirectory) -> Provenance:
    plugins = list_required_plugins(run.settings.build_method())
    return Provenance(
        fingerprint=compute_fingerprint(run.dataset),
        versions={"python": platform.python_version()}
        | {name: version(name) for name in _LIBRARIES}
        | {plugin.package: plugin.version for plugin in plugins},
        history=run.history,
        labels=count_labels(run.dataset, run.target, run.partition),
        patient_count=count_patients(run.get_training_items()) or None,
    )
