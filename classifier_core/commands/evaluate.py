"""``patchlens evaluate``: validate a stored model on another dataset."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from classifier_core.commands.analysis_arguments import (
    add_analysis_arguments,
    get_supplied_analyses,
    print_analyses,
)
from classifier_core.commands.dataset_arguments import (
    add_dataset_arguments,
    open_dataset_argument,
    print_dataset_warnings,
)
from classifier_core.commands.settings_arguments import translate_setting_errors
from classifier_core.commands.terminal import print_line, show_progress
from classifier_core.errors import PatchlensError
from classifier_core.inference.model_file import load_model
from classifier_core.reporting.analyses.files import list_section_files
from classifier_core.reporting.external_files import (
    describe_external_report,
    list_external_sections,
    write_external_result,
)
from classifier_core.reporting.external_report import ExternalReport
from classifier_core.runs.analysis.results import parse_request
from classifier_core.runs.external_validation import evaluate_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model.zip")
    add_dataset_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the results")
    parser.add_argument("--png", action="store_true", help="also write the figures as 300 dpi PNG")
    add_analysis_arguments(parser, omit=["by"])


def run(arguments: Namespace) -> None:
    with translate_setting_errors(arguments):
        request = parse_request(get_supplied_analyses(arguments))
    stale_paths = _list_previous_files(arguments.out)
    model = load_model(arguments.model)
    with open_dataset_argument(arguments) as dataset, show_progress() as watch:
        arguments.out.mkdir(parents=True, exist_ok=True)
        report = evaluate_model(model, dataset, partial(watch, "Scoring"), request=request)
        print_dataset_warnings(dataset)
    for path in stale_paths:
        path.unlink(missing_ok=True)
    title = f"{model.card.title}: external validation on {arguments.dataset.resolve().name}"
    write_external_result(report, arguments.out, title, arguments.png)
    for sentence in describe_external_report(report):
        print_line(sentence)
    print_analyses(report)
    print_line(f"The report is {arguments.out / 'report.html'}.")


def _list_previous_files(directory: Path) -> list[Path]:
    """Return the tables and figures of an earlier validation. Refuse any other result."""
    path = directory / "report.json"
    if not (path.exists() or (directory / "predictions.csv").exists()):
        return []
    try:
        previous = ExternalReport.model_validate(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        raise PatchlensError(
            f"{directory} holds a run's result, whose report.json would be lost. "
            "Give --out another folder."
        ) from None
    return [directory / name for name in list_section_files(list_external_sections(previous))]
