"""Training on many classes and on many rows."""

import json
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.checkouts import (
    BASELINE,
    CURRENT,
    TWO_FOLD_FLAGS,
    Checkout,
    ResourceUsage,
    compile_kernels,
)
from benchmarks.harness import (
    BASELINE_HEADINGS,
    Table,
    cache_result,
    choose_size,
    compare_times,
    format_duration,
    format_memory,
    measure_time,
)
from benchmarks.inputs import write_stripes
from benchmarks.training import FOLD_FLAGS
from classifier_core.features.backbones.checkpoint import CONFIG_FILENAME, WEIGHTS_FILENAME
from classifier_core.features.backbones.weights import obtain_weights
from classifier_core.features.extractor import run_extractors
from classifier_core.features.table import Features
from classifier_core.inference.ood import OodDetector
from classifier_core.inference.pipeline import list_extractors
from classifier_core.methods.base import TrainingSet
from classifier_core.methods.fusion.method import Fusion

CROP_COUNT, CROP_CLASS_COUNT = choose_size((10_000, 30), smoke=(40, 2))
ROW_COUNT, ROW_CLASS_COUNT = choose_size((100_000, 8), smoke=(120, 2))
#: Rows repeat after this many, as a run's blocks are memory-mapped files and not allocations.
DISTINCT_ROW_COUNT = min(4096, ROW_COUNT)


def measure_many_classes() -> Table:
    yield BASELINE_HEADINGS
    seconds, peak_bytes = time_many_classes(CURRENT)
    baseline_seconds = time_many_classes(BASELINE)[0] if BASELINE else None
    title = f"PFP-LHCINCA, {CROP_COUNT:,} crops of {CROP_CLASS_COUNT} classes"
    yield compare_times(title, seconds, baseline_seconds, format_memory(peak_bytes))


@cache_result
def time_many_classes(checkout: Checkout) -> ResourceUsage:
    compile_kernels(checkout, "pfp-lhcinca")
    archive = write_stripes(CROP_COUNT, CROP_CLASS_COUNT)
    return checkout.time_training(archive, "--method", "pfp-lhcinca", *FOLD_FLAGS)


def measure_many_rows() -> Table:
    yield "", "Time", "Peak allocation"
    method = Fusion(pretrained=True, backbone=obtain_weights().sha256)
    rows = np.arange(ROW_COUNT)
    features = _generate_features(method).select_rows(rows % DISTINCT_ROW_COUNT)
    labels, groups = rows % ROW_CLASS_COUNT, rows // 10
    training = TrainingSet(features, labels, ROW_CLASS_COUNT, groups, groups % 3, seed=0)
    steps = {
        "Fitting": lambda: method.fit(training),
        "Indexing": lambda: OodDetector.fit(features, groups, seed=0),
    }
    for title, execute_step in steps.items():
        tracemalloc.start()
        seconds, peak_bytes = measure_time(execute_step), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"{title}, {ROW_COUNT:,} images", format_duration(seconds), format_memory(peak_bytes)


def _generate_features(method: Fusion) -> Features:
    """Return random blocks with the widths and dtypes of those that a run extracts."""
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (64, 64, 3), np.uint8)
    return Features.from_chunks(
        {
            name: rng.random((DISTINCT_ROW_COUNT, block.shape[1]), np.float32).astype(block.dtype)
            for blocks in run_extractors(list_extractors(method), [image])
            for name, block in blocks.items()
        }
    )


def measure_large_run() -> Table:
    yield "", "Peak memory"
    archive = write_stripes(ROW_COUNT, ROW_CLASS_COUNT)
    with TemporaryDirectory() as directory:
        _write_one_layer_backbone(Path(directory))
        flags = ("--pretrained", *TWO_FOLD_FLAGS)
        usage = CURRENT.time_training(archive, *flags, PATCHLENS_BACKBONE=directory)
    yield f"Fusion with a one-layer backbone, {ROW_COUNT:,} crops", format_memory(usage.peak_bytes)


def _write_one_layer_backbone(directory: Path) -> None:
    """Keep the backbone's first layer, which yields blocks of the same widths as all twelve."""
    checkpoint = obtain_weights()
    tensors = {
        name: tensor
        for name, tensor in load_file(checkpoint.directory / WEIGHTS_FILENAME).items()
        if not name.startswith("encoder.") or name.startswith("encoder.layer.0.")
    }
    save_file(tensors, directory / WEIGHTS_FILENAME)
    config = {**checkpoint.architecture.model_dump(), "num_hidden_layers": 1}
    (directory / CONFIG_FILENAME).write_text(json.dumps(config))
