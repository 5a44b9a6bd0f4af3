"""Start runs on a deployment, interrupt them, and compare them with an undisturbed one."""

from tests.system.sites import wait_until

SHORT_WORKER_TIMEOUT = {"PATCHLENS_WORKER_TIMEOUT_SECONDS": "3"}


class FaultHarness:
    """A deployment, a researcher, a dataset, and the result of a run without faults."""

    def __init__(self, site, example):
        self.site, self.image = site, example.image
        self.user = site.add_user("researcher")
        site.start_missing_services()
        self.dataset = site.create_and_wait(self.user, "datasets", form={"file": example.archive})[
            "id"
        ]
        self.baseline_run = self.wait_for_run(self.start_run())
        assert self.baseline_run["status"] == "done", self.baseline_run

    def start_run(self):
        """Start a run. The methods below refer to the latest run."""
        settings = {"dataset": self.dataset, "method": "fusion"}
        self.run = self.site.call_api(self.user, "runs", settings)["id"]
        ((self.job,),) = self.site.execute_query(
            f"SELECT job_id FROM runs_run WHERE id = {self.run}"
        )
        return self.run

    def wait_for_run(self, run):
        return self.site.wait_for_result(self.user, f"runs/{run}")

    def query_steps(self, condition):
        rows = self.site.execute_query(
            f"SELECT name, attempt FROM jobs_step WHERE job_id = {self.job} AND {condition}"
        )
        return dict(rows)

    def find_running_fold(self):
        return self.query_steps("state = 'running' AND name LIKE 'fold%'")

    def suspend_mid_fold(self):
        """Start a run, and suspend the worker inside a fold, at a moment when it holds no lock."""
        worker = self.site.service_processes["train"]

        def suspend_if_in_fold():
            if not self.query_steps("state <> 'done'"):
                self.start_run()
            if not self.find_running_fold():
                return False
            worker.suspend()
            wait_until(lambda: worker.status() == "stopped", interval_seconds=0)
            if self.site.can_lock_jobs() and self.find_running_fold():
                return True
            worker.resume()
            return False

        self.start_run()
        wait_until(suspend_if_in_fold, interval_seconds=0.03)
        self.finished_steps = self.query_steps("state = 'done'")
        return worker

    def assert_result_matches_baseline(self):
        run = self.wait_for_run(self.run)
        assert run["status"] == "done", run
        for score in ("validation", "paper_protocol"):
            assert run["report"][score] == self.baseline_run["report"][score]
        assert self.query_steps("state = 'done'").items() >= self.finished_steps.items()
        versions = f"SELECT id FROM registry_modelversion WHERE run_id = {self.run}"
        assert self.site.execute_query(versions) == [(run["model"],)]
        assert self.predict_image(run["model"]) == self.predict_image(self.baseline_run["model"])

    def submit_case(self, model=None):
        form = {"model": model or self.baseline_run["model"], "image": self.image}
        return f"predictions/{self.site.call_api(self.user, 'predictions', form=form)['id']}"

    def predict_image(self, model):
        case = self.site.wait_for_result(self.user, self.submit_case(model))
        assert case["status"] == "done", case
        return case["outcome"], case["probabilities"]

    def submit_job_action(self, action):
        self.site.submit_form(self.site.open_session(self.user), f"/jobs/{self.job}/{action}/")
