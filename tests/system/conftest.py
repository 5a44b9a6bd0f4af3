"""Fixtures for real servers, workers and a browser. A missing program skips its tests."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.system.browsing import open_page, submit_sign_in
from tests.system.shared_site import SharedSite
from tests.system.sites import Site


def pytest_collection_modifyitems(items):
    """Run the tests of ``site`` last, because it polls from its start until the session ends."""
    items.sort(key=lambda item: "site" in item.fixturenames)


@pytest.fixture(scope="session", autouse=True)
def _reduce_process_startup_time():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("startup")), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A running ``patchlens up``, shared by the tests that do not disrupt it."""
    with SharedSite(tmp_path_factory.mktemp("site")) as site:
        site.start_site()
        site.create_accounts()
        yield site


@pytest.fixture
def new_site(tmp_path):
    """An empty installation, not yet started."""
    with Site(tmp_path / "site") as site:
        yield site


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A small synthetic dataset: its ``archive``, and one ``image`` from it."""
    from classifier_core.datasets.example import write_example

    directory = write_example(tmp_path_factory.mktemp("example") / "cells", 0, 4, 5)
    archive = Path(shutil.make_archive(directory, "zip", directory))
    return SimpleNamespace(archive=archive, image=min(directory.rglob("*.png")))


@pytest.fixture(scope="session")
def trained_model(site, example):
    """A researcher of ``site``, as ``user``, with the ``dataset`` and ``run`` of ``example``."""
    user = site.add_user("researcher")
    dataset = site.create_and_wait(user, "datasets", form={"file": example.archive})
    settings = {"dataset": dataset["id"], "folds": 4, "paper_folds": 2}
    run = site.create_and_wait(user, "runs", settings)
    return SimpleNamespace(user=user, dataset=dataset, run=run)


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        pytest.skip("Chromium is not on PATH")
    # Playwright runs an event loop in this thread, which Django mistakes for async code.
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, site):
    """A page of ``site``. The test fails if ``page.errors`` is not empty at its end."""
    with open_page(browser, site.url) as page:
        yield page


@pytest.fixture
def sign_in(page, site):
    """``sign_in(role)`` signs ``page`` in as a new user; ``sign_in(account)``, as that one."""

    def sign_in_user(role_or_account):
        account = (
            site.add_user(role_or_account) if isinstance(role_or_account, str) else role_or_account
        )
        page.context.clear_cookies()
        page.goto("/accounts/sign-in/")
        submit_sign_in(page, account)
        return account

    return sign_in_user
