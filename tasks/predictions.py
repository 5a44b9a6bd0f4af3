"""The tasks of the `predict` queue."""

from tasks.base import step_task
from webapp.jobs.runner import run_step


@step_task
def predict_cases(step_id: int) -> None:
    """Classify the case of ``step_id`` together with the other pending cases."""
    run_step(step_id)


@step_task
def predict_batch_chunk(step_id: int) -> None:
    """Classify the next chunk of a batch upload."""
    run_step(step_id)
