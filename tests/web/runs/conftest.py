import shutil

import pytest
from django.urls import reverse

from classifier_core.runs import Run as CoreRun
from tests.web.dataset_helpers import (
    client,  # noqa: F401
)
from webapp.runs.forms import RunForm
from webapp.runs.models import Run


@pytest.fixture(scope="session")
def step_cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("steps")


@pytest.fixture(autouse=True)
def cache_step_outputs(monkeypatch, step_cache_directory):
    """Execute each distinct step once per session, because many tests need the same run."""
    execute = CoreRun.execute_step

    def execute_once(run, name, output_directory, progress):
        # The first step rewrites run.json, which its cached output does not hold.
        run.resolve_options()
        inputs = (run.directory / file for file in ("run.json", "dataset.json"))
        cached_output = step_cache_directory / str(
            hash((name, *(path.read_bytes() for path in inputs)))
        )
        if not cached_output.exists():
            execute(run, name, output_directory, progress)
            shutil.copytree(output_directory, cached_output)
        shutil.copytree(cached_output, output_directory, dirs_exist_ok=True)

    monkeypatch.setattr(CoreRun, "execute_step", execute_once)


@pytest.fixture
def customise(client):  # noqa: F811
    """Submit the Customise form with its initial values, two folds and ``overrides``."""

    def submit_form(dataset, method="fusion", **overrides):
        initial = {field.name: field.value() for field in RunForm(dataset, method)}
        values = initial | {"folds": 2, "paper_folds": 2} | overrides
        url = reverse("runs:customise", args=[dataset.pk], query={"method": method})
        return client.post(
            url, {name: value for name, value in values.items() if value is not None}
        )

    return submit_form


@pytest.fixture
def train(customise, run_jobs):
    def train_model(dataset, method="fusion", **overrides):
        response = customise(dataset, method, **overrides)
        assert response.status_code == 302, response.context["form"].errors
        run_jobs()
        run = Run.objects.latest("pk")
        assert run.done, run.job.error
        return run

    return train_model


@pytest.fixture
def run(train, dataset):
    return train(dataset)
