"""Analyse a run's held-out predictions, during the run or after it."""

from collections.abc import Mapping

from classifier_core.arrays import Array
from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.analysis_settings import AnalysisRequest, AnalysisSettings
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.reporting.report import Report
from classifier_core.reporting.scored_images import ScoredImages
from classifier_core.runs.analysis.computation import compute_analyses
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.stages import REPORT


def build_scored_images(
    run: RunDirectory,
    report: Report,
    held_out: HeldOutPredictions,
    deployed: Array,
    findings: Mapping[str, Mapping[str, Array]] | None = None,
) -> ScoredImages:
    """Describe the validation or test rows ``held_out``, with the stored model's decisions.

    ``findings`` is the result of ``add_target_results``. By default, the stored one is loaded.
    """
    if findings is None:
        findings = run.load_output(REPORT)["findings"] if report.findings else {}
    is_test = held_out.folds is None
    if is_test:
        rule = report.to_card().build_decision_rule()
        predictions = map(rule.build_prediction, deployed, held_out.probabilities)
        has_label = [prediction.outcome == "answered" for prediction in predictions]
    else:
        has_label = (
            report.abstention.find_answered_rows(held_out, deployed) | bool(report.screening)
        ).tolist()
    binary = report.binary
    scored = ScoredImages.from_items(
        run.dataset,
        run.get_scored_items(is_test),
        held_out,
        deployed,
        report.target,
        positive_classes=[binary.positive_class] if binary else [],
        has_target_sensitivity=bool(binary and binary.cut_off is not None),
        outcomes=["answered" if flag else "unsure" for flag in has_label],
        aggregation=report.verdicts.rule.aggregation if report.verdicts else None,
    )
    if probabilities := findings.get("test" if is_test else "validation"):
        rows = run.partition.test if is_test else run.partition.training
        scored.set_findings(run.finding_states[rows], probabilities)
    return scored


def build_request(settings: AnalysisSettings) -> AnalysisRequest:
    """Return the analyses that a run's ``settings`` ask for."""
    return AnalysisRequest(**{n: getattr(settings, n) for n in AnalysisSettings.model_fields})


def add_analyses(
    report: Report, request: AnalysisRequest, scored: ScoredImages, test: ScoredImages | None
) -> Report:
    """Return ``report`` with the analyses of ``request``, and with its own learning curve."""
    analyses: Analyses = compute_analyses(scored, request)
    analyses.learning_curve = report.learning_curve
    test_analyses = test and compute_analyses(test, request)
    return report.model_copy(
        update=analyses.get_analysis_fields() | {"test_analyses": test_analyses}
    )
