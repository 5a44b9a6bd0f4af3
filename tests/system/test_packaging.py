"""Installing as users do. It downloads every dependency, so it runs only when asked to."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.system.sites import Site

pytestmark = [
    pytest.mark.packaging,
    pytest.mark.skipif(not os.environ.get("TEST_PACKAGING"), reason="set TEST_PACKAGING=1"),
]

ROOT = Path(__file__).parents[2]


def test_a_directory_of_wheels_installs_with_no_index_and_works_from_any_directory(
    tmp_path, example
):
    wheels, environment = tmp_path / "wheels", tmp_path / "environment"
    pip = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.check_call([sys.executable, *pip, "wheel", "--prefer-binary", "-w", wheels, ROOT])
    subprocess.check_call([sys.executable, "-m", "venv", environment])
    offline = ["install", "--no-compile", "--no-index", "--find-links", wheels, "patchlens"]
    subprocess.check_call([environment / "bin/python", *pip, "--isolated", *offline])

    command = [environment / "bin/patchlens"]
    with Site(tmp_path / "elsewhere", command, NUMBA_CACHE_DIR=str(tmp_path / "numba")) as site:
        (site.directory / "tasks.py").write_text(
            "raise SystemExit('an unrelated tasks.py was imported')"
        )
        site.start_site()
        assert b"Sign in" in site.send_request("/accounts/sign-in/")[1]
        assert site.send_request("/static/css/site.css")[0] == 200
        user = site.add_user("researcher")
        dataset = site.create_and_wait(user, "datasets", form={"file": example.archive})
        run = site.create_and_wait(user, "runs", {"dataset": dataset["id"], "method": "fusion"})
        case = site.create_and_wait(
            user, "predictions", form={"model": run["model"], "image": example.image}
        )
        assert case["outcome"] in ("answered", "unsure")


@pytest.mark.parametrize(
    "platform", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-apple-darwin"]
)
def test_every_dependency_has_a_wheel_for(platform):
    resolve = ["pip", "compile", ROOT / "pyproject.toml", "--only-binary", ":all:"]
    target = ["--python-platform", platform, "--python-version", "3.11"]
    pins = subprocess.check_output([sys.executable, "-m", "uv", *resolve, *target], text=True)
    assert "numba==" in pins
