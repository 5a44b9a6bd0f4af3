"""Adapt a stored model in one call, for scripts and for ``patchlens adapt``."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from classifier_core.datasets.dataset import Dataset
from classifier_core.errors import PatchlensError
from classifier_core.inference.model_file import load_model
from classifier_core.progress import StageProgress
from classifier_core.reporting.report import Report
from classifier_core.runs.adaptation.plan import plan_adaptation
from classifier_core.runs.dataset_options import DatasetOptions
from classifier_core.runs.library import (
    check_output_directory,
    execute_temporary_run,
    hide_progress,
    open_dataset,
    save_result,
)
from classifier_core.runs.plan import check_trainable


def adapt_model(
    model: Path | str,
    source: Path | str,
    out: Path | str,
    *,
    labels: Path | str | None = None,
    pretrained: bool | None = None,
    seed: int = 0,
    cache: Path | str | None = None,
    png: bool = False,
    show_progress: Callable[[], AbstractContextManager[StageProgress]] = hide_progress,
    on_dataset: Callable[[Dataset], None] | None = None,
    **dataset_options: Any,
) -> Report:
    """Adapt the model file ``model`` to the images of ``source``, of which a few have labels.

    It writes what ``train`` writes, and the other parameters are those of ``train``:
    ``dataset_options`` are the fields of ``DatasetOptions``.
    ``Report.adaptation`` compares both models on the labelled images.

    Raises
    ------
    PatchlensError
        If the model or the dataset cannot be read, or the labels are too few.
    """
    model, source, out = Path(model), Path(source), Path(out)
    check_output_directory(out)
    if model.resolve() == (out / "model.zip").resolve():
        raise PatchlensError(f"The result would overwrite {model}. Choose another directory.")
    options = DatasetOptions(**dataset_options)
    choices = options.build_choices()
    card = load_model(model).card
    with ExitStack() as stack:
        with show_progress() as watch:
            dataset = stack.enter_context(open_dataset(source, labels, choices, watch))
        plan = plan_adaptation(model, card, dataset, pretrained=pretrained, seed=seed)
        settings = plan.settings.override({"by": options.subgroup_columns})
        check_trainable(plan.dataset, settings)
        out.mkdir(parents=True, exist_ok=True)
        if on_dataset:
            on_dataset(dataset)
        watch = stack.enter_context(show_progress())
        cache_directory = Path(cache) if cache else None
        run = stack.enter_context(
            execute_temporary_run(plan.dataset, settings, cache_directory, watch, plan.base)
        )
        save_result(run, out, png=png, dataset_name=source.resolve().name)
        return run.load_report()
