"""The decorators that make a function a step task or a maintenance task."""

import logging
from collections.abc import Callable
from functools import wraps

from celery import Task
from django.db import connection

from webapp.celery import app
from webapp.jobs.runner import TaskFailedError

logger = logging.getLogger(__name__)

step_task = app.task(throws=(TaskFailedError,))


def maintenance_task(function: Callable[[], None]) -> Task:
    """Register ``function``, and keep the text of its exceptions out of Celery's log and events."""

    @wraps(function)
    def run_function() -> None:
        try:
            function()
        except Exception as error:
            logger.exception("The periodic task %s failed", function.__name__)
            connection.close()
            raise TaskFailedError(type(error).__name__) from None

    return app.task(run_function, throws=(TaskFailedError,))
