import threading

import pytest

from classifier_core.runs.overlap import execute_steps
from classifier_core.runs.stages import FOLD, Step

STEPS = [Step(FOLD, f"Title {index}", weight, index) for index, weight in enumerate((2, 1, 1, 4))]
TIMEOUT_SECONDS = 20


def test_steps_run_in_pairs_and_progress_never_decreases():
    barrier, executed, reports = threading.Barrier(2, timeout=TIMEOUT_SECONDS), [], []

    def execute_step(step, progress):
        barrier.wait()
        progress(1)
        executed.append(step)

    execute_steps(execute_step, STEPS, lambda *report: reports.append(report), 2)
    titles, fractions = map(list, zip(*reports, strict=True))
    assert sorted(step.index for step in executed) == [0, 1, 2, 3]
    assert (titles, fractions) == (sorted(titles), sorted(fractions))
    assert (fractions[0], fractions[-1]) == (0, 1)


def test_a_failed_step_cancels_the_others_and_its_error_is_raised():
    is_first_started, finished = threading.Event(), []

    def execute_step(step, progress):
        if step.index == 1:
            is_first_started.wait(TIMEOUT_SECONDS)
            raise ValueError("fold 1 failed")
        is_first_started.set()
        for _ in range(100 * TIMEOUT_SECONDS):
            progress(0.5)
            threading.Event().wait(0.01)
        finished.append(step)

    with pytest.raises(ValueError, match="fold 1 failed"):
        execute_steps(execute_step, STEPS, lambda *report: None, 2)
    assert not finished
