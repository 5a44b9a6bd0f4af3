"""Analyse a written result again, with other settings, without training or predicting."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from classifier_core.errors import PatchlensError
from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.reporting.analyses.files import load_drawings, write_section_files
from classifier_core.reporting.analyses.sections import list_sections
from classifier_core.reporting.html import render_page
from classifier_core.reporting.scored_images import SCORED_FILE, ScoredImages
from classifier_core.runs.analysis.computation import compute_analyses
from classifier_core.runs.analysis_columns import check_headings
from classifier_core.runs.settings import InvalidSettingError


def parse_request(values: dict[str, Any]) -> AnalysisRequest:
    """Validate ``values``, in which one name may replace a list. Raises ``InvalidSettingError``."""
    lists = {k: [v] for k, v in values.items() if isinstance(v, str) and k != "prevalence"}
    try:
        return AnalysisRequest.model_validate(values | lists)
    except ValidationError as error:
        raise InvalidSettingError.from_validation_error(error) from error


def analyse_result(
    result: Path | str,
    out: Path | str | None = None,
    *,
    test: bool = False,
    png: bool = False,
    **settings: Any,
) -> Analyses:
    """Analyse the predictions in a result directory. ``patchlens analyse`` calls this.

    Parameters
    ----------
    result : path
        The output of ``train`` or ``evaluate``, or an unpacked result.zip.
    out : path, optional
        Another directory, for analyses.json, analyses.html, tables/ and figures/.
    test : bool
        Analyse the run's test set, and not its validation.
    png : bool
        Also write the figures as PNG.
    **settings
        ``by``, ``score_by``, ``readers``, ``baseline_columns``, ``prevalence`` and
        ``positive_class``, as the flags of the same names.
    """
    request, path = parse_request(settings), Path(result, f"{'test-' * test}{SCORED_FILE}")
    if out is not None and Path(out, "report.json").exists():
        raise PatchlensError(
            f"{out} holds a result, whose tables and figures would no longer match its report. "
            "Choose another output directory."
        )
    try:
        scored = ScoredImages.model_validate(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise PatchlensError(
            f"{result} has no readable {path.name}. Give the output directory of train or "
            f"evaluate{', for a run with a test set' * test}."
        ) from error
    check_headings(scored.columns, request)
    analyses = compute_analyses(scored, request)
    if out is not None:
        directory, sections = Path(out), list_sections(analyses)
        directory.mkdir(parents=True, exist_ok=True)
        write_section_files(sections, directory, png)
        drawings = load_drawings(sections, directory / "figures")
        page = render_page(
            "external.html", title="Analyses", sentences=[], sections=sections, drawings=drawings
        )
        (directory / "analyses.html").write_text(page, encoding="utf-8")
        (directory / "analyses.json").write_text(analyses.model_dump_json(), encoding="utf-8")
    return analyses
