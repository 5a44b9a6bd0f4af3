"""Load and compile the kernels ahead of time, so that the first real job does not wait."""

from collections.abc import Container
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.backbones.checkpoint import Architecture, Checkpoint
from classifier_core.features.fusion.extractor import FusionExtractor
from classifier_core.features.table import Features
from classifier_core.images.picture import Picture
from classifier_core.inference.model_file import build_probe_image
from classifier_core.inference.ood import OodExtractor
from classifier_core.inference.pipeline import list_extractors
from classifier_core.methods import BUILT_IN_METHODS, METHODS

_HIDDEN_SIZE = 8
#: Enough for the SVM to use working sets, and a Gram matrix of several tiles.
_LARGE_ROW_COUNT = 1100


def warm_prediction(method_names: Container[str] = BUILT_IN_METHODS) -> None:
    """Run the extractors of the built-in methods among ``method_names``."""
    for name in BUILT_IN_METHODS:
        if name in method_names:
            Features.from_images(list_extractors(METHODS[name]()), [build_probe_image().pixels])


def compile_default_kernels() -> None:
    """Compile the kernels of an import and of the default method. It needs no weights."""
    from classifier_core.datasets.duplicates.phase_correlation import compute_phase_correlation
    from classifier_core.datasets.duplicates.spectra import Thumbnail
    from classifier_core.features.backbones.integer_kernels import quantize_rows
    from classifier_core.features.backbones.integer_layers import IntegerLayer

    Features.from_images([FusionExtractor(), OodExtractor()], [_generate_noise(np.uint8)])
    thumbnail = Thumbnail.from_image(Picture(_generate_noise(np.uint8)))
    compute_phase_correlation(thumbnail, thumbnail, 0.25, 8)
    if find_spec("onnxruntime"):
        architecture = Architecture(hidden_size=_HIDDEN_SIZE, num_attention_heads=2)
        layer = IntegerLayer(_ConstantCheckpoint(Path(), "", architecture), 0)
        layer(np.ones((1, 2, _HIDDEN_SIZE), np.float32))
        quantize_rows(np.ones((2, _HIDDEN_SIZE), np.float32))
    # On its first import, matplotlib indexes the system's fonts.
    import_module("matplotlib.font_manager")


def compile_paper_kernels() -> None:
    """Compile the kernels of the published methods, for each dtype that can reach them."""
    _compile_extractors()
    _compile_classifiers()
    _compile_selectors()


class _ConstantCheckpoint(Checkpoint):
    """The weights of a layer whose matrices are all square, without a file."""

    def read_tensor(self, name: str) -> Array:
        is_matrix = name.endswith("weight") and ".norm" not in name
        return np.ones((_HIDDEN_SIZE,) * (1 + is_matrix), np.float32)


def _generate_noise(dtype: type, shape: tuple[int, ...] = (40, 40, 3)) -> Array:
    return np.random.default_rng(0).integers(0, 200, shape).astype(dtype)


def _compile_extractors() -> None:
    images = [_generate_noise(np.uint8), _generate_noise(np.float32)]
    for name in BUILT_IN_METHODS:
        Features.from_images(METHODS[name]().build_extractors(), images)


def _compile_classifiers() -> None:
    from classifier_core.classifiers.base import Problem
    from classifier_core.classifiers.catalogue import PAPER_SETTINGS
    from classifier_core.classifiers.knn import Knn

    learners = [*PAPER_SETTINGS["pfp-lhcinca"].values()]
    learners += [Knn(distance="cityblock"), Knn(distance="spearman")]
    large_learners = [PAPER_SETTINGS["mscs"]["svm"]]
    for row_count, selected in ((30, learners), (_LARGE_ROW_COUNT, large_learners)):
        rows = np.arange(row_count)
        problem = Problem(_generate_noise(np.float32, (row_count, 4)), rows % 2, 2, rows % 3)
        for learner in selected:
            learner.cross_validate(problem)
    # Tuning evaluates a kernel once for all machines, as does a fit on very many rows.
    PAPER_SETTINGS["pfp-lhcinca"]["svm"].cross_validate(replace(problem, cache={}))


def _compile_selectors() -> None:
    from classifier_core.selection.chi_square import compute_chi_square
    from classifier_core.selection.inca import sweep_sizes
    from classifier_core.selection.nca import fit_nca_weights

    rows = np.arange(12)
    X, labels = _generate_noise(np.float32, (len(rows), 4)), rows % 2
    fit_nca_weights(X / 200, labels)
    sweep_sizes(X, labels, rows % 3)
    for dtype in (np.uint8, np.float32):
        compute_chi_square(X.astype(dtype), labels)
