"""Execute independent steps at once, so that one uses the cores during another's serial phases."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextvars import copy_context

from classifier_core.parallel import limit_blas_threads
from classifier_core.progress import Progress, StageProgress
from classifier_core.runs.stages import Step


def execute_steps(
    execute: Callable[[Step, Progress], None],
    steps: Sequence[Step],
    watch: StageProgress,
    concurrency: int,
) -> None:
    """Call ``execute`` for each of ``steps``, in order and at most ``concurrency`` at a time.

    ``watch`` receives the first unfinished step's title and the weighted fraction of all ``steps``.
    After an error, the other steps are cancelled at their next progress report.
    """
    fractions, unfinished = dict.fromkeys(steps, 0.0), list(steps)
    total_weight = sum(step.weight for step in steps)
    lock, is_cancelled = threading.Lock(), threading.Event()

    def execute_step(step: Step) -> None:
        def report_progress(fraction: float) -> None:
            if is_cancelled.is_set():
                raise CancelledError
            with lock:
                fractions[step] = fraction
                done = sum(each.weight * fractions[each] for each in steps)
                watch(unfinished[0].title, done / total_weight)

        report_progress(0)
        execute(step, report_progress)
        with lock:
            fractions[step] = 1
            unfinished.remove(step)

    if concurrency == 1:
        for step in steps:
            execute_step(step)
        return
    # Without the outer limit, the first step to finish would lift it for the others.
    with limit_blas_threads(), ThreadPoolExecutor(concurrency) as pool:
        try:
            futures = [pool.submit(copy_context().run, execute_step, step) for step in steps]
            for future in as_completed(futures):
                future.result()
        finally:
            is_cancelled.set()
