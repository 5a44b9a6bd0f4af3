"""Group commit: concurrent requests share one transaction, and so one lock and one fsync."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from django.db import InterfaceError, OperationalError

Item = TypeVar("Item")


class GroupCommit(Generic[Item]):
    """Passes the items that arrive during one call of ``write_items`` to its next call.

    ``write_items`` must write all of its items or none, and accept an item again after a rollback.
    """

    def __init__(self, write_items: Callable[[Sequence[Item]], None]) -> None:
        self._write_items = write_items
        self._condition = threading.Condition()
        self._pending: list[tuple[Item, Future[None]]] = []
        self._is_writing = False

    def commit_item(self, item: Item) -> None:
        """Return once ``item`` is committed. A single item is written without delay."""
        result: Future[None] = Future()
        with self._condition:
            self._pending.append((item, result))
            self._condition.wait_for(lambda: result.done() or not self._is_writing)
            if result.done():
                return result.result()
            group, self._pending, self._is_writing = self._pending, [], True
        try:
            self._write_group(group)
        finally:
            with self._condition:
                self._is_writing = False
                self._condition.notify_all()
        return result.result()

    def _write_group(self, group: Sequence[tuple[Item, Future[None]]]) -> None:
        try:
            self._write_items([item for item, _ in group])
        except Exception as error:
            # After a connection error the commit may have succeeded, so it must not be repeated.
            if len(group) == 1 or isinstance(error, OperationalError | InterfaceError):
                for _, result in group:
                    result.set_exception(error)
            else:
                for entry in group:
                    self._write_group([entry])
        else:
            for _, result in group:
                result.set_result(None)
