"""Beat's scheduler, with one log line for each outage of the broker."""

import logging
from typing import Any

from celery import beat

logger = logging.getLogger(__name__)


class QuietScheduler(beat.Scheduler):
    """Celery's own logs two stacks for each failed send, which is every two seconds."""

    is_failing = False

    def apply_entry(self, entry: beat.ScheduleEntry, producer: Any = None) -> None:
        try:
            self.apply_async(entry, producer=producer, advance=False)
        except beat.SchedulingError:
            if not self.is_failing:
                logger.warning("The broker refuses periodic tasks: it is down or its disk is full.")
            self.is_failing = True
        else:
            self.is_failing = False
