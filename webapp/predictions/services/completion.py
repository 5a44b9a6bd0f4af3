"""Wake the requests that wait for a prediction. One thread per process watches the database."""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress

from django.db import connection
from django.http import Http404

from webapp.connection_pool import release_connection
from webapp.jobs.models import ACTIVE_STATUSES
from webapp.predictions.models import Case

#: The interval between the watcher's queries grows while no new request starts to wait.
MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 0.01, 0.25
#: Under load, fewer and larger queries leave more CPU time to the requests.
INTERVAL_SECONDS_PER_WAITER = 0.0005


class CompletionWatcher:
    """Resolves a future with its reloaded case once the job ends, or with None if it is deleted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._case_ids: dict[Future[Case | None], int] = {}
        self._has_new_waiter = threading.Event()
        self._thread: threading.Thread | None = None

    def wait_for_case(self, case_id: int, timeout_seconds: float) -> Case | None:
        """Return the result for ``case_id``, or raise TimeoutError after ``timeout_seconds``."""
        future: Future[Case | None] = Future()
        with self._lock:
            self._case_ids[future] = case_id
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch_cases, daemon=True)
                self._thread.start()
        self._has_new_waiter.set()
        try:
            return future.result(timeout_seconds)
        finally:
            with self._lock:
                del self._case_ids[future]

    def _watch_cases(self) -> None:
        backoff_seconds = 0.0
        while True:
            if self._has_new_waiter.wait(backoff_seconds if self._case_ids else None):
                self._has_new_waiter.clear()
                backoff_seconds = 0.0
            else:
                backoff_seconds = min(1.1 * backoff_seconds + 0.001, MAX_INTERVAL_SECONDS)
            load_seconds = INTERVAL_SECONDS_PER_WAITER * len(self._case_ids)
            time.sleep(max(MIN_INTERVAL_SECONDS, load_seconds))
            try:
                self._resolve_futures()
            except Exception:
                # The next query reconnects. If the fault lasts, each request reports it at its
                # timeout, when it reloads its own case.
                with suppress(Exception):
                    connection.close()

    def _resolve_futures(self) -> None:
        with self._lock:
            waiters = [entry for entry in self._case_ids.items() if not entry[0].done()]
        case_ids = {case_id for _, case_id in waiters}
        pending = Case.objects.filter(pk__in=case_ids, job__status__in=ACTIVE_STATUSES).order_by()
        if ended_ids := case_ids - set(pending.values_list("pk", flat=True)):
            cases = Case.objects.select_related("job").in_bulk(ended_ids)
            for future, case_id in waiters:
                if case_id in ended_ids:
                    future.set_result(cases.get(case_id))


_watcher = CompletionWatcher()


def wait_for_prediction(case: Case, timeout_seconds: float) -> Case:
    """Return ``case``, reloaded once its job has ended or ``timeout_seconds`` have elapsed."""
    if not (timeout_seconds and case.is_pending):
        return case
    try:
        with release_connection():
            reloaded = _watcher.wait_for_case(case.pk, timeout_seconds)
    except TimeoutError:
        reloaded = Case.objects.select_related("job").filter(pk=case.pk).first()
    if reloaded is None:
        raise Http404("The case was deleted meanwhile.")
    if Case.version.is_cached(case) and reloaded.version_id == case.version_id:
        reloaded.version = case.version
    return reloaded
