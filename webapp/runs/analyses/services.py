"""Read and change the analyses of a run or an external validation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.db import transaction

from classifier_core.errors import PatchlensError
from classifier_core.evaluation.analysis_settings import AnalysisRequest
from webapp.accounts.models import User
from webapp.runs.external_validation.files import save_result
from webapp.runs.external_validation.results import ValidationResult, serialize_report
from webapp.runs.models import Evaluation, Run
from webapp.runs.services import downloads

if TYPE_CHECKING:
    from classifier_core.reporting.report import Report
    from classifier_core.reporting.scored_images import ScoredImages


def load_run_images(run: Run) -> ScoredImages:
    from classifier_core.runs.rescoring import load_scored_images

    return load_scored_images(run.core_run, run.read_report())


def read_analysed_report(run: Run) -> Report:
    """Return the run's report. One from before analyses existed gets the default ones."""
    report = run.read_report()
    if report.overall is None:
        from classifier_core.runs.rescoring import analyse_run

        return analyse_run(run.core_run, report, AnalysisRequest())
    return report


def update_run_analyses(run: Run, request: AnalysisRequest) -> None:
    """Replace the run's analyses, on its pages and in its downloads. Raises ``AnalysisError``."""
    from classifier_core.runs.rescoring import analyse_run, save_analyses

    core_run = run.core_run
    save_analyses(core_run, analyse_run(core_run, run.read_report(), request))
    downloads.delete_result_downloads(run)


def update_validation_analyses(
    user: User, validation: Evaluation, request: AnalysisRequest
) -> None:
    """Replace the analyses of an external validation. Raises ``PatchlensError``."""
    from classifier_core.runs.analysis.computation import compute_analyses
    from classifier_core.runs.analysis_columns import check_headings

    report = ValidationResult(validation, user).report
    if report is None or report.scored_images is None:
        raise PatchlensError("This validation has no stored predictions. Test the model again.")
    check_headings(report.scored_images.columns, request)
    analyses = compute_analyses(report.scored_images, request).get_analysis_fields()
    result = serialize_report(report.model_copy(update=analyses))
    with transaction.atomic():
        # An erasure during the computation must not be undone by storing its values again.
        rows = Evaluation.objects.select_for_update()
        if not (row := rows.filter(pk=validation.pk, details_name=validation.details_name).first()):
            raise PatchlensError("The validation changed in the meantime. Reload, and try again.")
        save_result(row, row.report | result)
