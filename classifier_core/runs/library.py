"""Execute a whole run in one call, for scripts and for the commands."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from classifier_core.datasets.choices import Choices
from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.paths import ARCHIVE_EXTENSION
from classifier_core.datasets.pixels.store import PixelStore
from classifier_core.datasets.reading import read_dataset
from classifier_core.errors import PatchlensError
from classifier_core.features.function import FeatureFunction
from classifier_core.progress import StageProgress, ignore_stage_progress
from classifier_core.reporting.experiment_report import REPORT_FILE as EXPERIMENT_FILE
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import RunOrigin
from classifier_core.runs.combining import combine_datasets
from classifier_core.runs.config import RunConfig
from classifier_core.runs.dataset_options import DATASET_OPTION_NAMES, DatasetOptions
from classifier_core.runs.formats import BaseModelFile
from classifier_core.runs.plan import check_trainable
from classifier_core.runs.run import Run
from classifier_core.runs.settings import InvalidSettingError, RunSettings
from classifier_core.runs.targets import ORIGINAL_COLUMN


@contextmanager
def open_dataset(
    source: Path | str,
    labels: Path | str | None = None,
    choices: Choices | None = None,
    watch: StageProgress = ignore_stage_progress,
) -> Iterator[Dataset]:
    """Read a directory or archive. Its decoded pixels are deleted at the end of the block."""
    with TemporaryDirectory(prefix="patchlens-") as temporary_directory:
        yield read_dataset(
            Path(source),
            PixelStore(Path(temporary_directory)),
            labels=None if labels is None else Path(labels),
            choices=choices or Choices(),
            progress=partial(watch, "Reading images"),
        )


@contextmanager
def execute_temporary_run(
    dataset: Dataset,
    settings: RunSettings,
    cache: Path | None = None,
    watch: StageProgress = ignore_stage_progress,
    base: BaseModelFile | None = None,
) -> Iterator[Run]:
    """Execute a run in a temporary directory that is deleted at the end of the block."""
    with TemporaryDirectory(prefix="patchlens-") as temporary_directory:
        run = Run.create(
            Path(temporary_directory, "run"),
            dataset,
            settings,
            cache or Path(temporary_directory, "cache"),
            base=base,
        )
        # run.json cannot hold a script's estimator or feature function.
        run.settings = settings.with_explicit_options()
        run.execute_pending_steps(watch)
        yield run


def save_result(
    run: Run,
    output_directory: Path,
    *,
    png: bool = False,
    features: bool = False,
    name: str = "",
    dataset_name: str = "",
) -> None:
    """Write the result and the model to ``output_directory``, replacing an earlier run's."""
    from classifier_core.runs.export import export_features, write_result

    # Delete the files that the previous result listed. Other files are the user's.
    manifest_path = output_directory / ".written"
    for entry in manifest_path.read_text().splitlines() if manifest_path.exists() else ():
        if (output_directory / entry).resolve().is_relative_to(output_directory.resolve()):
            (output_directory / entry).unlink(missing_ok=True)
    staging_directory = run.directory / "saved"
    write_result(
        run, staging_directory, png=png, origin=RunOrigin(dataset_name=dataset_name, run_name=name)
    )
    if features:
        export_features(run, staging_directory / "features.csv")
    manifest_path.write_text(
        "\n".join(
            str(path.relative_to(staging_directory)) for path in staging_directory.rglob("*.*")
        )
    )
    shutil.copytree(
        staging_directory, output_directory, dirs_exist_ok=True, copy_function=shutil.move
    )
    if (model_path := run.results_directory / "model.zip").exists():
        shutil.copy(model_path, output_directory)
    else:
        # An earlier run's model must not appear to belong to this report.
        (output_directory / "model.zip").unlink(missing_ok=True)


def check_output_directory(out: Path | str) -> None:
    if Path(out, EXPERIMENT_FILE).exists():
        raise PatchlensError(
            f"{out} holds the results of an experiment, whose report.html and predictions.csv "
            "would be overwritten. Choose another output directory."
        )


def hide_progress() -> AbstractContextManager[StageProgress]:
    return nullcontext(ignore_stage_progress)


def train(
    source: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    estimator: Any = None,
    feature_function: FeatureFunction | None = None,
    labels: Path | str | None = None,
    settings: Path | str | None = None,
    cache: Path | str | None = None,
    png: bool = False,
    features: bool = False,
    name: str = "",
    show_progress: Callable[[], AbstractContextManager[StageProgress]] = hide_progress,
    on_dataset: Callable[[Dataset], None] | None = None,
    **overrides: Any,
) -> Report:
    """Validate a method on a dataset and store its model. ``patchlens train`` calls this.

    Parameters
    ----------
    source : path, or sequence of paths
        A directory or archive of images. Several are combined, each as a site.
    out : path
        The directory for report.json, report.html, predictions.csv, model.zip, figures/,
        tables/ and paper-protocol/.
    estimator : scikit-learn classifier, optional
        Replaces ``method``, and is cloned for each fit. Alone, it receives Fusion's features.
    feature_function : callable, optional
        Replaces ``method``, and maps an image array to numbers. Alone, its output is
        standardised and classified by logistic regression.
    labels, settings, cache, png, features, name
        As the flags of the same names.
    show_progress : callable
        Returns a context manager that yields a progress callback. It is entered for reading the
        dataset, and again for the run.
    on_dataset : callable, optional
        Receives the dataset before training starts.
    **overrides
        The other flags: the fields of ``DatasetOptions``, such as ``group_from`` and ``rename``,
        of ``RunSettings``, such as ``method``, ``where`` and ``seed``, and of the method.

    Raises
    ------
    PatchlensError
        If a setting is invalid, or the dataset cannot be read or trained on.
    """
    if not isinstance(features, int):
        raise InvalidSettingError(
            "features", "It must be True or False. Pass a function as feature_function."
        )
    check_output_directory(out)
    config = _read_config(Path(settings)) if settings else None
    sources = [Path(source)] if isinstance(source, str | PathLike) else list(map(Path, source))
    if not sources or (labels and len(sources) > 1):
        raise InvalidSettingError(
            None, "Give one dataset with a label table, or several that each hold their own."
        )
    options = DatasetOptions(
        **{name: overrides.pop(name) for name in DATASET_OPTION_NAMES if name in overrides}
    )
    if by := options.subgroup_columns:
        overrides["by"] = by
    run_settings = (config.settings if config else RunSettings()).override(overrides)
    if estimator is not None or feature_function is not None:
        from classifier_core.methods.estimator.custom import CustomMethod

        if "method" in overrides or run_settings.options != (
            config.settings.options if config else {}
        ):
            raise InvalidSettingError(
                None, "estimator and feature_function replace the method: omit it and its options."
            )
        run_settings = run_settings.with_method(
            CustomMethod.from_objects(estimator, feature_function)
        )

    def is_imported_column(name: str) -> bool:
        return len(sources) == 1 and name != ORIGINAL_COLUMN

    test_column = None if config else run_settings.test_column
    choices = replace(options, by=list(filter(is_imported_column, by))).build_choices(
        test_column if test_column and is_imported_column(test_column) else None
    )
    with ExitStack() as stack:
        with show_progress() as watch:
            datasets = [
                stack.enter_context(open_dataset(path, labels, choices, watch)) for path in sources
            ]
        names = [ARCHIVE_EXTENSION.sub("", path.resolve().name) for path in sources]
        imported = combine_datasets(list(zip(names, datasets, strict=True)))
        dataset = config.apply_to_dataset(imported) if config else imported
        check_trainable(dataset, run_settings)
        Path(out).mkdir(parents=True, exist_ok=True)
        if on_dataset:
            on_dataset(dataset)
        watch = stack.enter_context(show_progress())
        run = stack.enter_context(
            execute_temporary_run(dataset, run_settings, Path(cache) if cache else None, watch)
        )
        save_result(
            run,
            Path(out),
            png=png,
            features=features,
            name=name,
            dataset_name=", ".join(path.resolve().name for path in sources),
        )
        return run.load_report()


def _read_config(path: Path) -> RunConfig:
    try:
        return RunConfig.decode(path.read_bytes())
    except OSError as error:
        raise PatchlensError(f"Cannot read the settings file {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise PatchlensError(f"{path} is not the settings.json of a run's results.") from error
