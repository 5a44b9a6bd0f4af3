import numpy as np
import pytest

from classifier_core.datasets import Picture, PixelStore
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.pixels.store import PackWriter
from classifier_core.runs import Run, RunSettings
from tests.memoization import memoize_run_functions  # noqa: F401

#: Small versions of the methods, which go through the same code as the full ones.
SMALL_OPTIONS = {
    "fusion": {},
    "swin-lbp": {"image_size": 48, "patch_sizes": [12, 16, 24]},
    "pfp-lhcinca": {
        "image_size": 64,
        "pyramid_levels": 3,
        "max_features": 200,
        "min_features": 20,
        "tuning_evaluations": 3,
    },
    "mscs": {},
}


@pytest.fixture(params=SMALL_OPTIONS)
def method(request):
    return request.param


@pytest.fixture
def build_dataset(tmp_path):
    """Make a dataset from pixel arrays, labels and further fields of each item."""

    def build_instance(images, labels, **fields):
        store, items = PixelStore(tmp_path / "pixels"), []
        with PackWriter(store) as pack:
            for n, (image, label) in enumerate(zip(images, labels, strict=True)):
                pack.add_image(
                    decoded := Picture.from_array(np.clip(image, 0, 255).astype(np.uint8))
                )
                extra = {name: values[n] for name, values in fields.items()}
                name, size = f"{n}.png", image.shape[::-1]
                items.append(Item(name, decoded.digest, name, *size, label, **extra))
            pack.commit({item.digest for item in items})
        return Dataset(store, sorted(items, key=lambda item: item.digest))

    return build_instance


@pytest.fixture
def create_run(tmp_path_factory, tmp_path):
    def build_instance(dataset, method="swin-lbp", **settings):
        settings = {"folds": 3, "paper_folds": 3, "options": SMALL_OPTIONS[method]} | settings
        directory = tmp_path_factory.mktemp("run")
        return Run.create(
            directory, dataset, RunSettings(method=method, **settings), tmp_path / "cache"
        )

    return build_instance


@pytest.fixture
def train_run(create_run, monkeypatch):
    """A finished run, without its figures, which take longer than these small fits."""
    monkeypatch.setattr("classifier_core.runs.steps.report.write_figures", lambda *_: {})

    def finish_run(*args, **settings):
        run = create_run(*args, **settings)
        run.execute_pending_steps()
        return run

    return finish_run
