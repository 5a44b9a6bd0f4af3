import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from classifier_core.datasets import PixelStore, example

SHARED = Path(__file__).parents[2] / "shared"
#: The unit tests. Other directories start real processes or train whole runs.
FAST_DIRECTORIES = tuple(
    f"tests/{name}/"
    for name in (
        *("core/annotations", "core/classifiers", "core/datasets", "core/evaluation"),
        *("core/features", "core/images", "core/methods", "core/selection"),
        *("web/accounts", "web/audit", "web/jobs", "web/uploads"),
    )
)
SLOW_MARKERS = {"shared_data", "browser", "server", "services", "packaging", "pretrained"}

# With the default of 700 allocations, cycle collection takes a tenth of the tests' time.
gc.set_threshold(20_000)

USER_ENVIRONMENT = dict(os.environ)
# No test finds or downloads the backbone unless it has the `pretrained` marker. Sites and
# commands that tests start inherit these variables.
os.environ["PATCHLENS_BACKBONE"] = "tests/no-backbone"
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(Path(__file__).with_name("no-hub-cache")))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        marker_names = {marker.name for marker in item.iter_markers()}
        is_unit_test = item.nodeid.startswith(FAST_DIRECTORIES) and item.path.name != "test_runs.py"
        if is_unit_test and not marker_names & SLOW_MARKERS:
            item.add_marker(pytest.mark.fast)


@pytest.fixture(scope="session")
def backbone_directory():
    """The directory of DINOv2-small's files, which are downloaded if necessary."""
    code = (
        "from classifier_core.features.backbones.weights import obtain_weights;"
        "print(obtain_weights().directory)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], env=USER_ENVIRONMENT, capture_output=True, text=True
    )
    if result.returncode:
        pytest.skip(f"The backbone is unavailable: {result.stderr.splitlines()[-1]}")
    return Path(result.stdout.strip())


@pytest.fixture(autouse=True)
def _enable_backbone_if_marked(request, monkeypatch):
    # A MonkeyPatch of its own could be undone before the test's, which would restore this value.
    if request.node.get_closest_marker("pretrained"):
        directory = request.getfixturevalue("backbone_directory")
        monkeypatch.setenv("PATCHLENS_BACKBONE", str(directory))


@pytest.fixture(scope="session")
def shared():
    """The directory of real datasets, which belong to other people and are not committed."""
    if not (SHARED / "data").is_dir():
        pytest.skip("The real datasets are not in ../shared.")
    return SHARED


@pytest.fixture(scope="session")
def example_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("example")
    example.write_example(directory, specimens_per_class=4, cells_per_specimen=6)
    return directory


@pytest.fixture(scope="session")
def example_dataset(example_directory, tmp_path_factory):
    from classifier_core.datasets import read_dataset

    return read_dataset(example_directory, PixelStore(tmp_path_factory.mktemp("pixels")))


@pytest.fixture(scope="session")
def example_run(example_dataset, tmp_path_factory):
    from classifier_core.runs import Run, RunSettings

    directory = tmp_path_factory.mktemp("run")
    settings = RunSettings(folds=4, paper_folds=3)
    run = Run.create(directory / "run", example_dataset, settings, directory / "cache")
    run.execute_pending_steps()
    return run
