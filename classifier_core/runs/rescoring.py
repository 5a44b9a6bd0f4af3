"""The parts of a report that follow from a run's snapshot and its held-out predictions.

New reports, format-1 reports and reports at another target error all get them from here.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress

import numpy as np

from classifier_core.arrays import Array
from classifier_core.atomic_write import write_atomically
from classifier_core.datasets.dataset import Item, sort_naturally
from classifier_core.datasets.patient_ids import count_patient_ids, has_patient_ids
from classifier_core.evaluation import scoring
from classifier_core.evaluation.abstention import Abstention
from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.performance import select_rows
from classifier_core.evaluation.verdict_validation import validate_verdicts
from classifier_core.evaluation.verdicts import NO_LABEL
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.inference.calibration import Calibrator
from classifier_core.inference.provenance import Cohort
from classifier_core.reporting.report import Report
from classifier_core.reporting.scored_images import ScoredImages
from classifier_core.runs.analysis.run_analyses import add_analyses, build_scored_images
from classifier_core.runs.analysis_columns import check_headings
from classifier_core.runs.columns import collect_columns
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.pooling import PooledFolds
from classifier_core.runs.stages import FINAL, PAPER

#: In a run's directory: the analyses that were chosen after the run.
ANALYSES_FILE = "analyses.json"
#: If at most this fraction of patients have several classes, verdicts are validated on the rest.
MAX_MIXED_PATIENT_FRACTION = 0.05


class _SavedAnalyses(Analyses):
    test_analyses: Analyses | None = None


_SAVED_FIELDS = set(_SavedAnalyses.model_fields)


def describe_cohort(run: RunDirectory) -> Cohort:
    """Return the edits that produced the run's images and classes."""
    dataset, classes = run.snapshot, run.partition.classes
    excluded_labels = {item.label for item in dataset.excluded_items if item.label}
    excluded_classes = excluded_labels - set(dataset.classes)
    class_sources = dataset.import_report.class_sources
    return Cohort(
        margins=asdict(dataset.margins) if dataset.margins else None,
        class_sources={name: class_sources[name] for name in classes if name in class_sources},
        excluded_classes=sort_naturally(excluded_classes),
        excluded_class_image_count=sum(
            item.label in excluded_classes for item in dataset.excluded_items
        ),
        relabelled_count=dataset.import_report.relabelled_count,
        has_dicom_studies=any(item.study is not None for item in run.get_training_items()),
    )


def score_deployed_rule(
    report: Report, items: Sequence[Item], held_out: HeldOutPredictions, labels: Array
) -> None:
    """Set ``report.abstention``, ``verdicts``, ``per_group`` and ``groups_without_verdict``.

    ``labels`` are the stored model's decisions for ``held_out``, before any abstention.
    """
    abstention = Abstention.from_held_out(held_out, labels, report.settings["target_error"])
    if report.abstention.counts is None:
        # The stored model has one threshold for all labels.
        abstention.counts = None
    report.abstention = abstention
    is_accepted = abstention.find_answered_rows(held_out, labels) | bool(report.screening)
    report.no_verdict_reason, is_mixed = _find_verdict_obstacle(items, held_out.truth)
    validated = None
    if report.no_verdict_reason is None:
        rows = np.flatnonzero(~is_mixed)
        unmixed_items = list(compress(items, ~is_mixed))
        aggregation = report.settings.get("aggregation", "mean")
        positive_classes = report.screening.positive_classes if report.screening else []
        if aggregation == "max" and report.binary:
            positive_classes = [report.binary.positive_class]
        validated = validate_verdicts(
            select_rows(held_out, rows),
            np.where(is_accepted, labels, NO_LABEL)[rows],
            [item.group for item in unmixed_items],
            [item.digest for item in unmixed_items],
            abstention.target_error,
            aggregation,
            positive_classes,
        )
        report.mixed_group_count = len({item.group for item in compress(items, is_mixed)})
    report.verdicts, per_group = validated or (None, None)
    report.per_group = per_group
    report.groups_without_verdict = (
        per_group.images - sum(map(sum, per_group.confusion)) if per_group else None
    )


def _find_verdict_obstacle(items: Sequence[Item], truth: Array) -> tuple[str | None, Array]:
    """Return why no verdict can be validated, and a mask of the patients with several classes."""
    classes_by_patient = defaultdict(set)
    for item, label in zip(items, truth.tolist(), strict=True):
        classes_by_patient[item.group].add(label)
    is_mixed = np.array([len(classes_by_patient[item.group]) > 1 for item in items])
    if missing_count := len(items) - count_patient_ids(items):
        reason = f"{missing_count:,} of {len(items):,} images have no patient or specimen id"
        return f"There is none, because {reason}.", is_mixed
    mixed_count = sum(len(classes) > 1 for classes in classes_by_patient.values())
    loses_class = len(np.unique(truth[~is_mixed])) < len(np.unique(truth))
    if loses_class or mixed_count > MAX_MIXED_PATIENT_FRACTION * len(classes_by_patient):
        return (
            f"There is none, because {mixed_count:,} of {len(classes_by_patient):,} patients or "
            "specimens have images of several classes, so one class does not describe them.",
            is_mixed,
        )
    return None, is_mixed


def load_scored_images(run: RunDirectory, report: Report, test: bool = False) -> ScoredImages:
    """Return a finished run's validation or test predictions, as ``report`` scores them."""
    held_out = run.load_held_out(test)
    if not test:
        labels = _predict_deployed_labels(run, report, held_out)
    elif calibrator := _rebuild_calibrator(run, report):
        run.settings.build_method()  # registers the predictor's storable classes
        labels = calibrator.predict_labels(run.load_output(FINAL)["test"]).labels
    else:
        labels = held_out.predicted
    return build_scored_images(run, report, held_out, labels)


def analyse_run(run: RunDirectory, report: Report, request: AnalysisRequest) -> Report:
    """Return ``report`` with the analyses of ``request``. Raises ``AnalysisError``."""
    scored = load_scored_images(run, report)
    test = load_scored_images(run, report, test=True) if report.test else None
    check_headings({*scored.columns, *(test.columns if test else ())}, request)
    return add_analyses(report, request, scored, test)


def save_analyses(run: RunDirectory, report: Report) -> None:
    """Store the analyses of ``report``. They replace the run's own in every later report."""
    content = report.model_dump_json(include=_SAVED_FIELDS)
    write_atomically(run.directory / ANALYSES_FILE, content.encode())


def update_report(run: RunDirectory, stored: Report, target_error: float | None) -> Report:
    """Return ``stored`` as the present format scores it, at ``target_error`` if one is given."""
    if (path := run.directory / ANALYSES_FILE).exists():
        saved = _SavedAnalyses.model_validate_json(path.read_bytes())
        stored = stored.model_copy(update=dict(saved))
    is_retargeted = target_error not in (None, stored.abstention.target_error)
    if stored.format_version == FORMAT_VERSION and not is_retargeted:
        return stored
    report, held_out = stored.model_copy(), run.load_held_out()
    labels = _predict_deployed_labels(run, stored, held_out)
    if stored.format_version < FORMAT_VERSION:
        _rescore_format_1(run, report, held_out, labels)
    if is_retargeted:
        report.settings = stored.settings | {"target_error": target_error}
        report.training_target_error = stored.abstention.target_error
    score_deployed_rule(report, run.get_training_items(), held_out, labels)
    return report


def _predict_deployed_labels(
    run: RunDirectory, report: Report, held_out: HeldOutPredictions
) -> Array:
    """Apply the stored model's decision rule to the out-of-fold scores."""
    calibrator = _rebuild_calibrator(run, report)
    if calibrator is None:
        return held_out.predicted
    return calibrator.predict_labels(PooledFolds(run).output).labels


def _rebuild_calibrator(run: RunDirectory, report: Report) -> Calibrator | None:
    """Return the stored model's calibrator, or None if it has no cut-off and changes no label."""
    if report.binary is None or report.binary.cut_off is None:
        return None
    return replace(
        PooledFolds(run).fit_calibrator(),
        cut_off=report.binary.cut_off,
        keeps_default_positives=report.format_version > 1,
    )


def _rescore_format_1(
    run: RunDirectory, report: Report, held_out: HeldOutPredictions, labels: Array
) -> None:
    """Recompute the claims and intervals that format 1 overstated. No prediction changes."""
    items = run.get_training_items()
    report.grouped = has_patient_ids(items)
    report.images_with_patient_id = count_patient_ids(items)
    report.cohort = describe_cohort(run)
    report.validation = scoring.score_held_out(held_out)
    report.breakdowns = scoring.score_subgroups(held_out, collect_columns(items))
    if report.test:
        report.test = scoring.score_held_out(run.load_held_out(test=True))
    if report.tables:
        method, paper = run.settings.build_method(), run.load_output(PAPER)["prediction"]
        report.tables = method.build_tables(held_out.truth, PooledFolds(run).output)
        report.paper_tables = method.build_tables(held_out.truth, paper)
    if binary := report.binary:
        report.binary = scoring.score_binary(
            held_out, binary.positive_class, binary.target_sensitivity, labels, binary.cut_off
        )
