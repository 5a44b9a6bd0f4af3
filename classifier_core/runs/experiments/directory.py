"""Read an experiment's directory: its design, its steps and their outputs."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from classifier_core.archive import read_archive
from classifier_core.arrays import Array
from classifier_core.format_migrations import check_format_version
from classifier_core.reporting.experiment_report import REPORT_FILE, ExperimentReport
from classifier_core.runs.directory import OUTPUT_FILE, RunDirectory
from classifier_core.runs.experiments.design import Design
from classifier_core.runs.outer_folds import assign_outer_folds
from classifier_core.runs.stages import (
    EXTRACT,
    FOLD,
    PAPER,
    PREPARE,
    REPORT,
    Step,
    split_extraction_rows,
)

DESIGN_FILE, _RESULTS = "design.json", "results"


@dataclass(frozen=True)
class FitGroup:
    """Variants that are fitted on the same rows in one step, and share feature selection."""

    seed: int
    #: The held-out validation fold; None for the paper protocol.
    fold: int | None
    variants: list[str]


class VariantOutput(TypedDict):
    """One variant's held-out class indices, as a fit step stores them."""

    labels: Array
    #: Those of each layer, classifier and vote, by name.
    parts: dict[str, Array]


def _read_document(path: Path) -> Any:
    document = json.loads(path.read_bytes())
    check_format_version(document["format_version"], "The experiment")
    return document


class ExperimentDirectory(RunDirectory):
    """Read-only access to an experiment. ``Experiment`` adds execution."""

    @cached_property
    def design(self) -> Design:
        document = _read_document(self.directory / DESIGN_FILE)
        return Design.model_validate(document, context={"stored": True})

    @property
    def results_directory(self) -> Path:
        """The directory of results.csv, report.html and the other files for the user."""
        return self.get_results_directory(self.get_step_directory(REPORT))

    @staticmethod
    def get_results_directory(report_step_directory: Path) -> Path:
        return report_step_directory / _RESULTS

    def load_summary(self) -> ExperimentReport:
        document = _read_document(self.results_directory / REPORT_FILE)
        return ExperimentReport.model_validate(document)

    def load_fit_output(self, step: Step) -> dict[str, VariantOutput]:
        """Return the output of one of ``fit_steps``, by variant."""
        output: dict[str, VariantOutput] = read_archive(
            self.get_step_directory(step.name) / OUTPUT_FILE
        )
        return output

    @cached_property
    def fit_steps(self) -> dict[Step, FitGroup]:
        """The paper-protocol steps come first: they are the longest."""
        by_method: dict[str, list[str]] = {}
        by_folds: dict[tuple[str, int, bool], list[str]] = {}
        for name, variant in self.design.variants.items():
            settings = variant.settings
            by_method.setdefault(settings.method, []).append(name)
            key = settings.method, settings.folds, settings.leave_one_group_out
            by_folds.setdefault(key, []).append(name)
        seeds = self.design.seeds
        groups = [FitGroup(seed, None, names) for names in by_method.values() for seed in seeds]
        for names in by_folds.values():
            # The number of folds does not depend on the seed.
            fold_count = self.assign_variant_folds(names[0], seeds[0]).max() + 1
            groups += [FitGroup(seed, fold, names) for seed in seeds for fold in range(fold_count)]
        return {
            Step(PAPER, "Running the paper protocol", 3, index)
            if group.fold is None
            else Step(FOLD, "Validating on held-out folds", 1, index): group
            for index, group in enumerate(groups)
        }

    def assign_variant_folds(self, name: str, seed: int) -> Array:
        settings = self.design.variants[name].settings.model_copy(update={"seed": seed})
        return assign_outer_folds(self.dataset, self.target, self.partition, settings)

    def list_stages(self) -> list[list[Step]]:
        chunk_count = len(split_extraction_rows(self.partition))
        return [
            [Step(PREPARE, "Preparing", 0.05)],
            [Step(EXTRACT, "Extracting features", 3 / chunk_count, n) for n in range(chunk_count)],
            list(self.fit_steps),
            [Step(REPORT, "Writing the report", 0.5)],
        ]
