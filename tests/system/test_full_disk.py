"""A full disk on SQLite, which shares it and must still record the failure."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.system.deployments import Deployment
from tests.system.fault_harness import SHORT_WORKER_TIMEOUT, FaultHarness
from tests.system.sites import wait_until

pytestmark = pytest.mark.server

DISK_BYTES = 96 * 2**20


@pytest.fixture(scope="module")
def harness(tmp_path_factory, example):
    directory = tmp_path_factory.mktemp("small-disk")
    (mount_point := directory / "data").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", mount_point]
    if sys.platform != "linux" or subprocess.call(mount, stderr=subprocess.DEVNULL) != 0:
        pytest.skip("mounting a small disk needs root on Linux")
    try:
        with Deployment(directory, **SHORT_WORKER_TIMEOUT) as site:
            yield FaultHarness(site, example)
    finally:
        subprocess.check_call(["umount", "--lazy", mount_point])


@contextmanager
def fill_disk(site):
    filler = site.data_dir / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(DISK_BYTES))
    try:
        yield
    finally:
        filler.unlink()


def test_a_full_disk_fails_the_run_with_a_reason_and_retry_finishes_it(harness):
    worker = harness.suspend_mid_fold()
    with fill_disk(harness.site):
        worker.resume()
        wait_until(lambda: not harness.query_steps("state IN ('ready', 'running')"))
        run = harness.wait_for_run(harness.run)
        assert (run["status"], "disk is full" in run["error"]) == ("failed", True)
    harness.submit_job_action("retry")
    harness.assert_result_matches_baseline()


def test_up_starts_on_a_full_disk_and_recovers_when_space_is_freed(harness):
    site = harness.site
    site.kill_processes()
    (site.data_dir / "reserve").unlink(missing_ok=True)
    with fill_disk(site):
        site.start_site()
        assert "is full. New work is refused" in site.read_log()
    site.wait_until_healthy()
