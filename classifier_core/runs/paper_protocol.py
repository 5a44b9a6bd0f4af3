"""A run's results under the paper protocol.

They are derived on request from the ``paper`` step's output, which every format stores. So they
add nothing to a run's time, and no stored file holds a further copy of the image names.
"""

from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from classifier_core.arrays import Array
from classifier_core.evaluation.folds import assign_folds
from classifier_core.methods.base import FitDetails, MethodOutput, PaperLayout
from classifier_core.plugins import PluginError
from classifier_core.reporting.paper.files import FileRenderer, encode_csv, list_renderers
from classifier_core.reporting.paper.results import PaperResults
from classifier_core.reporting.paper.sections import build_paper_results, get_decision_scores
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import RunOrigin
from classifier_core.reporting.tables import format_file_name
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.stages import PAPER

PREDICTIONS_FILE = "predictions.csv"


class PaperProtocol:
    """The results and files of the finished ``run``, whose report is ``report``."""

    def __init__(self, run: RunDirectory, report: Report, origin: RunOrigin | None = None) -> None:
        step_output = run.load_output(PAPER)
        self._run, self._report, self._origin = run, report, origin
        self._output: MethodOutput = step_output["prediction"]
        self._details = FitDetails.model_validate(step_output["details"])
        self._truth = run.partition.labels[run.partition.training]

    @cached_property
    def results(self) -> PaperResults:
        try:
            layout = self._run.settings.build_method().get_paper_layout(self._output)
        except (PluginError, ValidationError):  # The method's plug-in was uninstalled.
            layout = PaperLayout({"part": list(self._output.parts)})
        return build_paper_results(self._report, layout, self._truth, self._output, self._details)

    def list_files(self, png: bool = True) -> dict[str, FileRenderer]:
        """Return a renderer for each file, by its path under ``paper-protocol/``."""
        renderers = list_renderers(self.results, png, self._origin)
        return {PREDICTIONS_FILE: self._render_predictions} | renderers

    def write_files(self, directory: Path, png: bool) -> None:
        for name, render in self.list_files(png).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(render())

    def _render_predictions(self) -> bytes:
        """Return a row per image: the method's prediction and scores, then those of each part."""
        items, settings, output = self._run.get_training_items(), self._run.settings, self._output
        folds = assign_folds(
            self._truth, np.arange(len(items)), settings.paper_folds, settings.seed
        )
        columns = [
            ("file", [item.file for item in items]),
            ("label", [item.label for item in items]),
            ("group", [item.group or item.source for item in items]),
            ("fold", (folds + 1).tolist()),
            *self._list_columns("", output.labels, get_decision_scores(output, self._details)),
            *((name, values.astype(int).tolist()) for name, values in output.extras.items()),
        ]
        for name, part in output.parts.items():
            columns += self._list_columns(f"{format_file_name(name)}.", part.labels, part.scores)
        columns.append(("image_id", [item.id for item in items]))
        header, values = zip(*columns, strict=True)
        return encode_csv(header, zip(*values, strict=True))

    def _list_columns(
        self, prefix: str, labels: Array, scores: Array | None
    ) -> list[tuple[str, list[object]]]:
        classes = self._report.classes
        columns: list[tuple[str, list[object]]] = [
            (f"{prefix}predicted", [classes[label] for label in labels])
        ]
        if scores is not None:
            # Unrounded, because rounding would create ties and change the AUCs.
            names = (f"{prefix}score_{name}" for name in classes)
            columns += zip(names, scores.T.tolist(), strict=True)
        return columns
