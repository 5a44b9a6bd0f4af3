"""Read a run's directory: its settings, dataset snapshot, partition and step outputs."""

import json
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from classifier_core.archive import read_archive
from classifier_core.arrays import Array
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.pixels.store import PixelStore
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.features.extractor import Extractor
from classifier_core.format_migrations.runs import list_previous_step_names, migrate_step_name
from classifier_core.inference.provenance import History
from classifier_core.inference.target import Target
from classifier_core.runs.formats import AdaptationRequest, RunPlan, RunRequest, check_step_output
from classifier_core.runs.outer_folds import select_fitting_rows
from classifier_core.runs.partition import RunPartition
from classifier_core.runs.plan import get_positive_class
from classifier_core.runs.settings import RunSettings
from classifier_core.runs.stages import REPORT, Step, plan_steps
from classifier_core.runs.targets import read_findings, restore_labels
from classifier_core.serialization import check_keys

OUTPUT_FILE = "output.zip"
#: More would cost extraction time, and change an adaptation little.
MAX_UNLABELLED_IMAGES = 1000


class RunDirectory:
    """Read-only access to a run, which is all that its steps need. ``Run`` adds execution."""

    #: ``TrainingSet.cache`` for this run's fits. Only an experiment's variants have one.
    fit_cache: dict[Hashable, Any] | None = None

    def __init__(self, directory: Path, store: PixelStore, cache_directory: Path) -> None:
        self.directory = Path(directory)
        self.store = store
        self.cache_directory = Path(cache_directory)

    @cached_property
    def _request(self) -> RunRequest:
        return RunRequest.from_stored(json.loads((self.directory / "run.json").read_bytes()))

    @cached_property
    def _plan(self) -> RunPlan:
        plan: RunPlan = read_archive(self.directory / "plan.zip")
        check_keys("The run's plan", plan, RunPlan)
        return plan

    @cached_property
    def settings(self) -> RunSettings:
        return self._request.settings

    @property
    def history(self) -> History:
        return self._request.history

    @property
    def synthetic(self) -> bool:
        return self._request.synthetic

    @property
    def fallback_notice(self) -> str | None:
        return self._request.fallback_notice

    @property
    def target(self) -> Target | None:
        return self._request.target

    @property
    def adaptation(self) -> AdaptationRequest | None:
        return self._request.adaptation

    @property
    def base_model_path(self) -> Path:
        """An adaptation's copy of its base model, which only its steps read."""
        return self.directory / "base-model.zip"

    @property
    def positive_class(self) -> str | None:
        """The positive one of ``partition.classes``, if the run has one."""
        return get_positive_class(self.target, self.settings)

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset as the run started with it, labelled by ``target``."""
        return Dataset.load(self.directory / "dataset.json", self.store)

    @cached_property
    def snapshot(self) -> Dataset:
        """``dataset`` with its own labels."""
        return restore_labels(self.dataset, self.target)

    @cached_property
    def finding_states(self) -> Array:
        """``read_findings`` for every item of a multi-label run."""
        assert self.target
        return read_findings(self.snapshot, self.target)

    @property
    def partition(self) -> RunPartition:
        return self._plan["split"]

    @property
    def folds(self) -> Array:
        """The validation fold of each training row."""
        return self._plan["folds"]

    def select_fitting_rows(self, fold: int | None) -> Array:
        """Return the dataset's rows for the fit without ``fold``, or for the final fit."""
        if fold is None:
            return self.partition.training
        return select_fitting_rows(self.partition, self.folds, fold)

    def select_unlabelled_rows(self, fitting_rows: Array | None = None) -> Array:
        """Return the unlabelled rows that an adaptation may use beside ``fitting_rows``.

        They share no group with a labelled image that the fit holds out.
        """
        partition = self.partition
        groups = partition.groups[: len(partition.labels)]
        is_unlabelled = [item.label is None and item.split != "test" for item in self.dataset.items]
        # Items are in digest order, so the first ones are a random sample.
        rows = np.flatnonzero(is_unlabelled)[:MAX_UNLABELLED_IMAGES]
        fitting_rows = partition.training if fitting_rows is None else fitting_rows
        held_out = np.setdiff1d(np.append(partition.training, partition.test), fitting_rows)
        return rows[~np.isin(groups[rows], groups[held_out])]

    def list_extractors(self) -> list[Extractor]:
        """Return the extractors whose features this run's steps read."""
        # Imported here: planning and reading results must not load the compiled kernels.
        from classifier_core.inference.pipeline import list_extractors

        return list_extractors(self.settings.build_method())

    def get_items(self, rows: Array) -> list[Item]:
        return [self.dataset.items[row] for row in rows]

    def get_training_items(self) -> list[Item]:
        return self.get_items(self.partition.training)

    def get_scored_items(self, test: bool = False) -> list[Item]:
        """Return the images of ``load_held_out(test)``, in the same order."""
        return self.get_items(self.partition.test if test else self.partition.training)

    def list_stages(self) -> list[list[Step]]:
        return plan_steps(self.partition, int(self.folds.max()) + 1)

    @cached_property
    def steps(self) -> dict[str, Step]:
        """Every step by its name, in execution order."""
        return {step.name: step for stage in self.list_stages() for step in stage}

    def get_step_directory(self, name: str) -> Path:
        """Return the directory of the step ``name``. It exists once the step is committed."""
        name = migrate_step_name(name)
        for previous_name in list_previous_step_names(name):
            if (directory := self.directory / "steps" / previous_name).exists():
                return directory
        return self.directory / "steps" / name

    def load_output(self, name: str) -> Any:
        output = read_archive(self.get_step_directory(name) / OUTPUT_FILE)
        return check_step_output(self.steps[name], output)

    def sum_step_seconds(self) -> dict[str, float]:
        """Return the computing time of the finished steps, by stage title."""
        totals: dict[str, float] = {}
        for step in self.steps.values():
            if (path := self.get_step_directory(step.name) / "seconds").exists():
                totals[step.title] = round(totals.get(step.title, 0) + float(path.read_text()), 2)
        return totals

    @property
    def results_directory(self) -> Path:
        """The directory of report.json, predictions.csv, model.zip and figures/."""
        return self.get_step_directory(REPORT)

    def load_held_out(self, test: bool = False) -> HeldOutPredictions:
        """Load the out-of-fold predictions, or with ``test`` those for the test set."""
        predicted, probabilities = self.load_output(REPORT)["test" if test else "validation"]
        return self.as_held_out(predicted, probabilities, test)

    def as_held_out(
        self, predicted: Array, probabilities: Array, test: bool = False
    ) -> HeldOutPredictions:
        """Combine predictions for the training or test rows with their labels and groups."""
        partition = self.partition
        rows = partition.test if test else partition.training
        return HeldOutPredictions(
            classes=partition.classes,
            truth=partition.labels[rows],
            groups=partition.groups[rows],
            folds=None if test else self.folds,
            predicted=predicted,
            probabilities=probabilities,
            image_keys=[(item.id, item.digest) for item in self.get_items(rows)],
        )
