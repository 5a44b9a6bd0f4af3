"""The peer: what a researcher would write instead, with torch, transformers and scikit-learn."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from PIL import Image as Pillow
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import WORK_DIRECTORY, cache_result, choose_size, measure_time
from benchmarks.inputs import get_dataset_path, list_image_files
from benchmarks.training import load_validation_split
from classifier_core.arrays import Array
from classifier_core.atomic_write import replace_atomically

SIDE, BATCH_SIZE = 224, 16
MEANS, DEVIATIONS = np.array([0.485, 0.456, 0.406], "f4"), np.array([0.229, 0.224, 0.225], "f4")
#: Every image is resized to ``SIDE``, so a sample gives the time for each image.
TIMED_IMAGE_COUNT = choose_size(96, smoke=2)


@cache
def load_network() -> Any:
    from transformers import Dinov2Model

    return Dinov2Model.from_pretrained("facebook/dinov2-small")


def extract_features(dataset: Path, files: Sequence[str]) -> Array:
    """Return the last layer's class token and mean patch token for ``files`` in a zip."""
    import torch

    network, batches = load_network(), []
    with ZipFile(dataset) as archive, torch.inference_mode():
        for start in range(0, len(files), BATCH_SIZE):
            images = [
                np.asarray(Pillow.open(archive.open(file)).convert("RGB").resize((SIDE, SIDE)))
                for file in files[start : start + BATCH_SIZE]
            ]
            pixels = (np.array(images, "f4") / 255 - MEANS) / DEVIATIONS
            tokens = network(torch.from_numpy(pixels).permute(0, 3, 1, 2)).last_hidden_state.numpy()
            batches.append(np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)]))
    return np.concatenate(batches)


@cache_result
def time_notebook(name: str) -> float:
    """Return the seconds for a dataset's features, extrapolated from ``TIMED_IMAGE_COUNT``."""
    path = get_dataset_path(name)
    with ZipFile(path) as archive:
        files = list_image_files(archive)
    sample = files[:TIMED_IMAGE_COUNT]
    # The first batch loads the network and allocates its buffers.
    extract_features(path, sample[:BATCH_SIZE])
    # Each call reads the zip's directory, which a whole pass does only once.
    opening_seconds = measure_time(lambda: ZipFile(path).close())
    seconds = measure_time(lambda: extract_features(path, sample)) - opening_seconds
    return seconds * len(files) / len(sample)


def load_features(name: str, files: list[str]) -> Array:
    """Return the features of ``files``, which are stored in the work directory."""
    path = WORK_DIRECTORY / "notebook" / f"{name}.npz"
    if not path.exists():
        features = extract_features(get_dataset_path(name), files)
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as output:
            np.savez(output, files=files, features=features)
    with np.load(path) as arrays:
        rows = {file: row for row, file in enumerate(arrays["files"].tolist())}
        return arrays["features"][[rows[file] for file in files]].astype(np.float32)


@cache_result
def score_notebook(name: str, seed: int) -> float:
    """Return the balanced accuracy of a logistic regression on the folds of a run with ``seed``."""
    items, labels, _, folds = load_validation_split(name, seed)
    features = load_features(name, [item.file for item in items])
    model = make_pipeline(
        StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
    )
    predicted = cross_val_predict(model, features, labels, cv=PredefinedSplit(folds))
    return float(balanced_accuracy_score(labels, predicted))
