"""``patchlens experiment``: validate variants of a method with several seeds, and compare them."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from classifier_core.commands.dataset_arguments import (
    add_dataset_arguments,
    open_dataset_argument,
    print_dataset_warnings,
)
from classifier_core.commands.flags import get_supplied_values
from classifier_core.commands.settings_arguments import add_settings_arguments, build_settings
from classifier_core.commands.terminal import print_line, print_table, show_progress
from classifier_core.errors import PatchlensError
from classifier_core.methods import METHODS
from classifier_core.runs.experiments.design import Design
from classifier_core.runs.experiments.experiment import Experiment, check_design
from classifier_core.runs.experiments.export import check_output_directory, save_results
from classifier_core.runs.experiments.presets import ALL_METHODS
from classifier_core.runs.experiments.settings import ExperimentSettings
from classifier_core.runs.settings import RunSettings


def add_arguments(parser: ArgumentParser) -> None:
    add_dataset_arguments(parser)
    add = parser.add_argument
    add("--preset", choices=[*METHODS, ALL_METHODS], default=SUPPRESS,
        help="the ablations of this method's paper, or all methods")  # fmt: skip
    add("--vary", action="append", default=[], nargs="+", metavar=("SETTING", "VALUE"),
        help="try these values, such as `descriptors hog lbp,hog`; repeatable")  # fmt: skip
    add("--seeds", default=SUPPRESS, metavar="N", help="how many seeds to use; by default, 3")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--cache", type=Path, metavar="DIR", help="keep extracted features here, for later runs")
    add_settings_arguments(parser)


def run(arguments: Namespace) -> None:
    design = _build_design(arguments)
    check_output_directory(arguments.out)
    with (
        open_dataset_argument(arguments, design.reference.test_column) as dataset,
        TemporaryDirectory(prefix="patchlens-") as directory,
    ):
        check_design(dataset, design)
        arguments.out.mkdir(parents=True, exist_ok=True)
        print_dataset_warnings(dataset)
        cache_directory = arguments.cache or Path(directory, "cache")
        experiment = Experiment.from_design(
            Path(directory, "experiment"), dataset, design, cache_directory
        )
        with show_progress() as watch:
            experiment.execute_pending_steps(watch)
        save_results(experiment, arguments.out)
        report = experiment.load_summary()
    print_line(f"{report.title}. {report.describe_protocol()}")
    scores, differences = report.build_score_table(), report.build_difference_table()
    print_table(scores.columns, scores.rows)
    if report.differences:
        print_line(report.describe_correction())
        print_table(differences.columns, differences.rows)
    print_line(f"The report is {arguments.out / 'report.html'}.")


def _build_design(arguments: Namespace) -> Design:
    values = get_supplied_values(arguments, ["preset", "seeds"])
    base = (
        RunSettings(method=arguments.preset) if values.get("preset") in METHODS else RunSettings()
    )
    values |= {"settings": build_settings(arguments, base), "vary": {}}
    for setting, *setting_values in arguments.vary:
        values["vary"].setdefault(setting.replace("-", "_"), []).extend(setting_values)
    try:
        return ExperimentSettings.model_validate(values).build_design()
    except ValidationError as error:
        problem = error.errors()[0]
        flag = f"--{problem['loc'][0]}: " if problem["loc"] else ""
        raise PatchlensError(flag + problem["msg"].removeprefix("Value error, ")) from error
