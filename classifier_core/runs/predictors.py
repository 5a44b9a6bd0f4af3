"""Pass fitted predictors between steps, including those that have no storable form."""

from pathlib import Path

from classifier_core.inference.model import Model
from classifier_core.inference.model_file import save_model
from classifier_core.methods.base import Predictor
from classifier_core.plugins import PluginError
from classifier_core.progress import ignore_progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import fit_target
from classifier_core.serialization import serialize_value


def find_no_model_reason(predictor: Predictor) -> str | None:
    """Return why ``predictor`` cannot be stored, or None if it can."""
    try:
        serialize_value(predictor, [])
    except TypeError:
        name = getattr(predictor, "unstorable_step", type(predictor).__name__)
        return (
            f"No model was stored: {name} cannot be saved as plain arrays, and model files "
            "contain no pickle. The library documentation lists the estimators that can be."
        )
    return None


def try_save_model(model: Model, path: Path) -> str | None:
    """Save ``model``, or return the reason if a user's code fails on the self-check image."""
    try:
        save_model(model, path)
    except PluginError as error:
        return (
            "No model was stored: a model must accept images of any size, grey or colour, and "
            f"the self-check image failed. {error}"
        )
    return None


def filter_storable(predictor: Predictor) -> Predictor | None:
    return None if find_no_model_reason(predictor) else predictor


def restore_predictor(
    run: RunDirectory, stored: Predictor | None, without_fold: int | None = None
) -> Predictor:
    """Return ``stored``, or refit it from the same rows and seed if it could not be stored."""
    if stored is None:
        rows = run.select_fitting_rows(without_fold)
        stored = fit_target(run, rows, ignore_progress).predictor
        assert stored
    return stored
