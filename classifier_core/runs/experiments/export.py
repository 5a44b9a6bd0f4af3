"""Copy a finished experiment's files to a user's directory."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from classifier_core.errors import PatchlensError
from classifier_core.reporting.experiment_report import REPORT_FILE
from classifier_core.runs.experiments.experiment import Experiment


def check_output_directory(directory: Path) -> None:
    """Refuse a run's result, whose report.html and predictions.csv would be overwritten."""
    if (directory / "report.json").exists():
        raise PatchlensError(f"{directory} holds the result of a run. Choose another folder.")


def save_results(experiment: Experiment, directory: Path) -> None:
    """Write the results to ``directory``, replacing an earlier experiment's."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        earlier_figures = json.loads((directory / REPORT_FILE).read_bytes())["figures"]
        for path in list(directory.glob("figures/*")):
            if path.stem in earlier_figures and path.suffix in (".svg", ".png"):
                path.unlink()
    shutil.copytree(experiment.results_directory, directory, dirs_exist_ok=True)
