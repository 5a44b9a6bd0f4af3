"""Load model files, with an in-process cache."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from classifier_core.errors import ModelFileError
from webapp.registry.models import ModelVersion

if TYPE_CHECKING:
    from classifier_core.images.margins import Margins
    from classifier_core.inference import Model
    from classifier_core.inference.calibration import Calibrator

logger = logging.getLogger(__name__)
MODEL_CACHE_SIZE = 6


def load_version(version: ModelVersion) -> Model:
    """Return the version's model, with its deployed card. Raises ModelFileError."""
    with _translate_file_errors(version):
        return replace(_load_cached_model(version.path), card=version.card)


def load_version_calibrator(version: ModelVersion) -> Calibrator:
    """Read the calibrator alone, so that the web process loads no kernel or backbone."""
    from classifier_core.inference.model_file import load_calibrator

    with _translate_file_errors(version):
        return load_calibrator(version.path)


def load_version_margins(version: ModelVersion) -> Margins:
    """Return the margins that the model removes from each image, without loading the model."""
    with _translate_file_errors(version):
        return _load_cached_margins(version.path)


def verify_model_file(version: ModelVersion) -> None:
    """Read the file from disk, bypassing the cache. Raises ModelFileError if it is not intact."""
    with _translate_file_errors(version):
        _load_cached_model.__wrapped__(version.path)


@contextmanager
def _translate_file_errors(version: ModelVersion) -> Iterator[None]:
    # Without the model's name: these errors are logged, and stored with the job that failed.
    subject = f"The model file models/{version.file_name}"
    try:
        yield
    except FileNotFoundError as error:
        raise ModelFileError(f"{subject} is missing. Restore it from a backup.") from error
    except (OSError, ModelFileError) as error:
        reason = f"{error.strerror}." if isinstance(error, OSError) else error
        raise ModelFileError(f"{subject} cannot be loaded. {reason}") from error


def preload_approved_models() -> None:
    """Load the approved models, so that the first case is as fast as later ones."""
    for version in ModelVersion.objects.filter_approved().order_by("-approved_at")[
        :MODEL_CACHE_SIZE
    ]:
        try:
            load_version(version)
        except ModelFileError:
            logger.exception("Could not load model version %s", version.pk)


@lru_cache
def _load_cached_margins(path: Path) -> Margins:
    from classifier_core.inference.model_file import load_training_signature

    return load_training_signature(path)[1]


@lru_cache(MODEL_CACHE_SIZE)
def _load_cached_model(path: Path) -> Model:
    """Caching by ``path`` is safe: a version's file never changes, and paths are never reused."""
    from classifier_core.inference import load_model

    return load_model(path)
