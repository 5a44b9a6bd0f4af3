"""The tasks of the `import` queue, which write datasets."""

from tasks.base import step_task
from webapp.jobs.runner import run_step


@step_task
def import_dataset(step_id: int) -> None:
    """Decode and check an upload, and publish it as a revision of its dataset."""
    run_step(step_id)


@step_task
def import_example(step_id: int) -> None:
    """Generate and import the synthetic example, and enqueue a run on it."""
    run_step(step_id)


@step_task
def edit_dataset(step_id: int) -> None:
    """Apply an edit to a large dataset."""
    run_step(step_id)


@step_task
def apply_contributions(step_id: int) -> None:
    """Copy contributed cases into a dataset, and update the labels of earlier ones."""
    run_step(step_id)


@step_task
def erase_dataset_data(step_id: int) -> None:
    """Erase a patient, or the images' margins, from a dataset and its runs."""
    run_step(step_id)
