"""The job kind that executes an experiment's steps."""

from pathlib import Path

from classifier_core.progress import Progress
from classifier_core.reporting.archives import write_result_archive
from classifier_core.runs.stages import REPORT
from webapp import storage
from webapp.experiments.models import ARCHIVE_NAME, Experiment
from webapp.jobs.kinds import JobKind, Stages


class ExperimentWork(JobKind[Experiment]):
    kind = "experiment"
    model = Experiment
    task_name = "tasks.training.run_experiment_step"

    def plan_stages(self, row: Experiment) -> Stages:
        return row.core_run.list_stages()

    def execute_step(
        self, row: Experiment, step: str, output_directory: Path, progress: Progress
    ) -> None:
        row.core_run.execute_step(step, output_directory, progress)
        if step == REPORT:
            results_directory = row.core_run.get_results_directory(output_directory)
            write_result_archive(output_directory / ARCHIVE_NAME, results_directory)

    def commit_step(self, row: Experiment, step: str, output_directory: Path, result: None) -> None:
        row.core_run.commit_step(step, output_directory)
        storage.sync_directory(row.directory / "steps")
