"""Request and load the feature matrix of a dataset."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

from django.db import transaction

from classifier_core import datasets as core
from classifier_core.arrays import Array
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.datasets.services.labels import read_label_state
from webapp.jobs import lifecycle
from webapp.jobs.models import Job, Status
from webapp.labelling.models import FeatureMatrix

if TYPE_CHECKING:
    from classifier_core.labelling.embedding import DatasetEmbedding


def get_labelling_directory(dataset: Dataset) -> Path:
    """Return a cache directory, which an erasure deletes and a backup omits."""
    return dataset.cache_directory / "labelling"


def get_matrix_path(dataset: Dataset) -> Path:
    """Return the path for the dataset's current margins, on which the features depend."""
    key = hashlib.sha256(json.dumps(dataset.margins, sort_keys=True).encode()).hexdigest()[:16]
    return get_labelling_directory(dataset) / f"matrix-{key}.npz"


def load_embedding(dataset: Dataset, items: Sequence[core.Item]) -> DatasetEmbedding | None:
    """Return the stored matrix, or None if it is missing, corrupt or lacks one of ``items``."""
    path = get_matrix_path(dataset)
    try:
        embedding = _read_embedding(path, path.stat().st_mtime_ns)
    except (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
        return None
    return embedding if embedding.contains_digests([item.digest for item in items]) else None


@lru_cache(maxsize=2)
def _read_embedding(path: Path, modified_at_ns: int) -> DatasetEmbedding:
    """``modified_at_ns`` is only a memoization key."""
    # Imported here, since it loads the extractors and would slow the site's start-up.
    from classifier_core.labelling.embedding import DatasetEmbedding

    return DatasetEmbedding.load(path)


def load_features(dataset: Dataset, items: Sequence[core.Item]) -> Array | None:
    """Return a float32 array with one row for each of ``items``, or None if it is not ready."""
    embedding = load_embedding(dataset, items)
    return embedding.select_points([item.digest for item in items]) if embedding else None


def request_features(user: User, dataset: Dataset) -> Job | None:
    """Return None if the matrix is current, and otherwise its job, which is enqueued if needed.

    A failed or cancelled job is returned as it is, for the user to retry. None is also returned
    while the dataset has an active job, which may be an erasure.
    """
    items = read_label_state(dataset).items
    if not items or load_embedding(dataset, items):
        return None
    with transaction.atomic():
        latest = Dataset.objects.select_for_update().get(pk=dataset.pk)
        row, _ = FeatureMatrix.objects.get_or_create(dataset=latest)
        if row.job and row.job.status != Status.DONE:
            return row.job
        # A job may have finished since the first check.
        if (latest.job and latest.job.active) or load_embedding(dataset, items):
            return None
        return lifecycle.enqueue_job("features", row, user)
