"""The flags of the analyses, and their summary in the terminal."""

from argparse import ArgumentParser, Namespace
from collections.abc import Collection
from typing import Any

from classifier_core.commands.flags import add_flags, get_supplied_values
from classifier_core.commands.terminal import print_line
from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.reporting.analyses.sections import list_report_sections


def add_analysis_arguments(parser: ArgumentParser, omit: Collection[str] = ()) -> None:
    fields = {k: field for k, field in AnalysisRequest.model_fields.items() if k not in omit}
    add_flags(parser.add_argument_group("analyses"), fields)


def get_supplied_analyses(arguments: Namespace) -> dict[str, Any]:
    return get_supplied_values(arguments, AnalysisRequest.model_fields)


def print_analyses(analyses: Analyses) -> None:
    """Print the results of the analyses that were asked for, and why any was not computed."""
    for section in list_report_sections(analyses):
        if section.is_requested and section.result:
            print_line(section.result)
    for notes in analyses.analysis_notes.values():
        for note in notes:
            print_line(note)
