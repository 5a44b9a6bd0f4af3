import pytest

from tests.system.sites import is_alive, wait_until

pytestmark = pytest.mark.server


def test_idle_workers_exit_start_on_demand_and_do_not_outlive_a_killed_launcher(new_site, example):
    new_site.environment["PATCHLENS_WORKER_IDLE_SECONDS"] = "1"
    launcher = new_site.start_site()
    user = new_site.add_user("researcher")
    wait_until(lambda: len(new_site.list_processes()) == 3)  # `up`, web and predict
    assert new_site.send_request("/healthz")[0] == 200
    new_site.create_and_wait(user, "datasets", form={"file": example.archive})
    wait_until(lambda: len(new_site.list_processes()) == 3)
    new_site.create_and_wait(user, "runs", {"dataset": 1, "method": "fusion", "folds": 2})
    assert "WARNING" not in new_site.read_log()

    processes = new_site.list_processes()
    launcher.kill()
    wait_until(lambda: not any(map(is_alive, processes)))
