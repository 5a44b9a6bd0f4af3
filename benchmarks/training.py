"""The runs on the real datasets, whose features, models and scores the tables share."""

import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from benchmarks.checkouts import CURRENT, TWO_FOLD_FLAGS, ResourceUsage, compile_kernels
from benchmarks.harness import IS_SMOKE_TEST, WORK_DIRECTORY, cache_result, choose_size
from benchmarks.inputs import get_dataset_path
from classifier_core.arrays import Array
from classifier_core.datasets import Dataset, PixelStore, read_dataset
from classifier_core.datasets.dataset import Item
from classifier_core.evaluation.folds import assign_folds
from classifier_core.features.table import Features
from classifier_core.inference.model import Model
from classifier_core.inference.model_file import load_model
from classifier_core.labelling.embedding import load_dataset_features
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.fusion.method import Fusion
from classifier_core.reporting.report import Report
from classifier_core.runs.fitting import INNER_FOLDS
from classifier_core.runs.outer_folds import assign_outer_folds
from classifier_core.runs.plan import check_trainable
from classifier_core.runs.pooling import PooledFolds
from classifier_core.runs.run import Run
from classifier_core.runs.settings import RunSettings
from classifier_core.runs.stages import EXTRACT, FOLD, PREPARE

SEEDS: tuple[int, ...] = choose_size((0, 1, 2), smoke=(0, 1))
#: Only a smoke test overrides the default folds.
FOLD_FLAGS = TWO_FOLD_FLAGS if IS_SMOKE_TEST else ()
FOLD_SETTINGS = {"folds": 2, "paper_folds": 2} if IS_SMOKE_TEST else {}


def get_cache_directory(name: str, method: str) -> Path:
    return WORK_DIRECTORY / "runs" / name / method / "cache"


def get_result_directory(name: str, method: str) -> Path:
    return WORK_DIRECTORY / "runs" / name / method / "result"


def build_settings(method: str, seed: int = 0) -> RunSettings:
    """Return the defaults, except that Fusion fails without its backbone."""
    options = {"pretrained": True} if method == Fusion.name else {}
    return RunSettings(method=method, seed=seed).override({**options, **FOLD_SETTINGS})


def run_training_command(name: str, method: str) -> ResourceUsage:
    """Time ``patchlens train`` with ``build_settings``, on the shared feature cache."""
    return CURRENT.run_command(
        *("train", get_dataset_path(name), "--method", method, *FOLD_FLAGS),
        *(
            "--cache",
            get_cache_directory(name, method),
            "--out",
            get_result_directory(name, method),
        ),
        *(["--pretrained"] if method == Fusion.name else []),
    )


@cache_result
def time_default_run(name: str, method: str) -> ResourceUsage:
    """Return the seconds and peak bytes of a run with seed 0 and an empty feature cache."""
    compile_kernels(CURRENT)
    shutil.rmtree(get_cache_directory(name, method), ignore_errors=True)
    return run_training_command(name, method)


def load_default_report(name: str, method: str) -> Report:
    time_default_run(name, method)
    path = get_result_directory(name, method) / "report.json"
    return Report.model_validate_json(path.read_bytes())


def load_default_model(name: str) -> Model:
    time_default_run(name, Fusion.name)
    return load_model(get_result_directory(name, Fusion.name) / "model.zip")


@cache
def load_dataset(name: str) -> Dataset:
    """Import a dataset into the work directory, once."""
    directory = WORK_DIRECTORY / "datasets" / name
    path, store = directory / "dataset.json", PixelStore(directory / "pixels")
    if not path.exists():
        read_dataset(get_dataset_path(name), store).save(path)
    return Dataset.load(path, store)


def load_fusion_features(name: str, items: list[Item]) -> tuple[Features, Fusion]:
    """Return the default run's features of ``items``, and its resolved method."""
    cache_directory = get_cache_directory(name, Fusion.name)
    return load_dataset_features(load_dataset(name), items, cache_directory, pretrained=True)


def load_validation_split(name: str, seed: int) -> tuple[list[Item], Array, Array, Array]:
    """Return the training items of a run with ``seed``, and their labels, groups and folds."""
    settings = build_settings(Fusion.name, seed)
    study = check_trainable(load_dataset(name), settings)
    partition, rows = study.partition, study.partition.training
    folds = assign_outer_folds(study.dataset, study.target, partition, settings)
    items = [study.dataset.items[row] for row in rows]
    return items, partition.labels[rows], partition.groups[rows], folds


def build_training_set(features: Features, labels: Array, groups: Array) -> TrainingSet:
    groups = np.unique(groups, return_inverse=True)[1]
    folds = assign_folds(labels, groups, INNER_FOLDS, seed=0)
    return TrainingSet(features, labels, labels.max() + 1, groups, folds, seed=0)


@cache_result
def compute_validation_score(name: str, method: str, seed: int) -> float:
    """Return a run's balanced accuracy. Seeds other than 0 execute only the validation steps."""
    if seed == 0:
        return load_default_report(name, method).validation.balanced_accuracy
    time_default_run(name, method)
    return validate_method(name, method, seed)


def validate_method(name: str, method: str, seed: int) -> float:
    with TemporaryDirectory() as directory:
        settings, cache_directory = build_settings(method, seed), get_cache_directory(name, method)
        run = Run.create(Path(directory), load_dataset(name), settings, cache_directory)
        run.resolve_options()
        for step in run.steps.values():
            if step.kind in (PREPARE, EXTRACT, FOLD):
                attempt_directory = run.directory / f"attempt-{step.name}"
                run.execute_step(step.name, attempt_directory)
                run.commit_step(step.name, attempt_directory)
        pooled = PooledFolds(run)
        return float(balanced_accuracy_score(pooled.truth, pooled.output.labels))
