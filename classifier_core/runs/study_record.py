"""Collect what a manuscript needs from a finished run, beside its report."""

from classifier_core.datasets.labels.label_sources import describe_source
from classifier_core.evaluation.calibration_curve import CalibrationCurve
from classifier_core.evaluation.scoring import compute_roc_curves
from classifier_core.reporting.characteristics import MAX_CLASS_COLUMNS, build_characteristics_table
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import (
    CROSS_VALIDATION,
    TEST_SET,
    RunOrigin,
    ScoredSubset,
    Study,
)
from classifier_core.reporting.wording import get_unit_noun
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.flow import build_flow


def build_study(run: RunDirectory, report: Report, origin: RunOrigin) -> Study:
    dataset, partition = run.dataset, run.partition
    subsets = {CROSS_VALIDATION: partition.training.tolist()}
    if len(partition.classes) <= MAX_CLASS_COLUMNS:
        for index, name in enumerate(partition.classes):
            rows = partition.training[partition.labels[partition.training] == index]
            subsets[f"Of which {name}"] = rows.tolist()
    if report.test:
        subsets[TEST_SET] = partition.test.tolist()
    items = [*run.get_training_items(), *run.get_scored_items(test=True)]
    sizes = sorted({(item.width, item.height) for item in items}, key=lambda s: (s[0] * s[1], s))
    subgroup_columns = [name.partition(":")[0] for name in report.settings.get("by", ())]
    # A reader's calls are results, and the column of the classes is listed as "Class".
    omitted_columns = [*report.settings.get("readers", ())]
    if (
        (target := report.target)
        and target.column
        and not (target.merged_classes or target.findings)
    ):
        omitted_columns.append(target.column)

    def format_source_name(source: str) -> str:
        return "each dataset's own source" if report.cohort.datasets else describe_source(source)

    return Study(
        origin=origin,
        flow=report.cohort.flow or build_flow(run),
        characteristics=build_characteristics_table(
            dataset, subsets, get_unit_noun(report, plural=True), subgroup_columns, omitted_columns
        ),
        subsets=[
            _score_subset(run, report, test) for test in (False, True) if not test or report.test
        ],
        label_source=format_source_name(dataset.import_report.label_from),
        group_source=format_source_name(dataset.import_report.group_from),
        size_range=(sizes[0], sizes[-1]),
        audit_warnings=[issue.title for issue in dataset.audit_issues if issue.level == "warning"],
    )


def _score_subset(run: RunDirectory, report: Report, test: bool) -> ScoredSubset:
    held_out = run.load_held_out(test)
    curves = report.roc
    if test:
        curves = compute_roc_curves(held_out.classes, held_out.truth, held_out.probabilities)
    calibration = None
    if binary := report.test_binary if test else report.binary:
        positive = held_out.classes.index(binary.positive_class)
        curves = [curve for curve in curves if curve.name == binary.positive_class]
        calibration = CalibrationCurve.from_probabilities(
            held_out.truth == positive, held_out.probabilities[:, positive], held_out.groups
        )
    return ScoredSubset(
        title=TEST_SET if test else CROSS_VALIDATION, roc=curves, calibration=calibration
    )
