"""A script that warms up, does what users do, and prints the signatures that it had to add.

It needs a fresh process, since a kernel keeps the signatures that earlier tests have loaded.
"""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import PIL.Image
from numba.core.dispatcher import Dispatcher

from classifier_core import load_model, train
from classifier_core.classifiers.base import Problem
from classifier_core.classifiers.training import train_classifiers
from classifier_core.datasets import Picture
from classifier_core.features.backbones.layers import list_layer_extractors
from classifier_core.features.backbones.weights import obtain_weights
from classifier_core.features.table import Features
from classifier_core.methods import METHODS
from classifier_core.runs.warmup import compile_default_kernels, compile_paper_kernels
from tests.tiny_backbone import write_tiny_backbone

SMALL_PATCHES = {"image_size": 32, "patch_sizes": (16, 32), "max_features": 20}
OPTIONS_BY_METHOD = {
    "swin-lbp": SMALL_PATCHES | {"descriptors": ("lbp", "lpq", "hog")},
    "pfp-lhcinca": SMALL_PATCHES
    | {"pyramid_levels": 1, "min_features": 5, "tuning_evaluations": 2},
    "mscs": {"tuning_evaluations": 2},
}


def list_kernels():
    return [each for each in gc.get_objects() if type(each).__mro__.count(Dispatcher)]


def list_signatures():
    return {
        f"{kernel.py_func.__module__}.{kernel.py_func.__name__}{signature}"
        for kernel in list_kernels()
        for signature in kernel.signatures
    }


def write_dataset(directory):
    """Write noisy images, one of which is a near copy, so that the import compares a pair."""
    rng = np.random.default_rng(0)
    for index in range(12):
        path = directory / ("dark", "light")[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        image = PIL.Image.fromarray(rng.integers(0, 100 + 100 * (index % 2), (12, 12, 3), np.uint8))
        image.resize((36, 30)).save(path)
    image.resize((42, 35)).save(path.with_name("copy.jpg"))


def extract_image_variants():
    rng = np.random.default_rng(0)
    images = [
        rng.integers(0, 255, shape).astype(dtype)
        for shape in ((64, 64), (20, 30), (300, 70, 3))
        for dtype in (np.uint8, np.float32)
    ]
    for pixels in images:
        pixels.flags.writeable = False
    extractors = list_layer_extractors(obtain_weights().sha256, 84)
    extractors += [each for name in METHODS for each in METHODS[name]().build_extractors()]
    Features.from_images(extractors, images)


def tune_classifiers():
    for row_count, names in ((30, ("knn", "svm", "naive-bayes", "tree")), (1100, ("svm",))):
        rows = np.arange(row_count)
        X = np.random.default_rng(0).random((row_count, 3), np.float32)
        problem = Problem(X, rows % 3, 3, rows % 2)
        train_classifiers(names, problem, paper="pfp-lhcinca", evaluations=6)


def main(directory):
    compile_default_kernels()
    compile_paper_kernels()
    warmed_signatures = list_signatures()
    assert warmed_signatures

    os.environ["PATCHLENS_BACKBONE"] = str(write_tiny_backbone(directory / "backbone"))
    write_dataset(directory / "images")
    for method, options in OPTIONS_BY_METHOD.items():
        output_directory = directory / method
        train(
            directory / "images", output_directory, method=method, folds=2, paper_folds=2, **options
        )
        model = load_model(output_directory / "model.zip")
        model.answer([Picture.from_array(np.eye(33, dtype=np.uint8))])
    extract_image_variants()
    tune_classifiers()
    print(*sorted(list_signatures() - warmed_signatures), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
