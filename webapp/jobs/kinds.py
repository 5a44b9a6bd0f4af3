"""The registry of job kinds, which each app declares in its work.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from django.db import models
from django.utils.module_loading import autodiscover_modules

from classifier_core.progress import Progress
from webapp.jobs import broker
from webapp.jobs.models import Job

Row = TypeVar("Row", bound=models.Model)


class StepLike(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def weight(self) -> float: ...


@dataclass(frozen=True)
class StepPlan:
    name: str
    title: str
    weight: float = 1.0


#: Stages run in order. The steps of one stage may run at once, on different workers.
Stages = Sequence[Sequence[StepLike]]


class JobKind(Generic[Row]):
    """The behaviour of one kind of job. A subclass that defines ``kind`` registers itself."""

    kind: ClassVar[str]
    #: The Django model. It has a ``job`` foreign key, and its manager has ``visible_to(user)``.
    model: ClassVar[Any]
    #: The Celery task that runs its steps.
    task_name: ClassVar[str]
    #: Whether everyone who can see a row may cancel and retry its job, and not only its owner.
    is_controlled_by_viewers: ClassVar[bool] = False
    #: Above 1, each job has one step, and a task runs up to this many jobs with ``execute_batch``.
    max_batch_size: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            _kinds[cls.kind] = cls()

    @property
    def queue(self) -> str:
        return broker.get_task_queue(self.task_name)

    def get_task_name(self, step: str) -> str:
        """Return the Celery task that runs ``step``. It must be routed to ``self.queue``."""
        return self.task_name

    def get_rows(self, job_ids: Sequence[int]) -> models.QuerySet[Row]:
        return self.model._default_manager.filter(job__in=job_ids)

    def get_row(self, job: Job) -> Row | None:
        """Return the row that references ``job``, or None if it was deleted or has a newer job."""
        return self.get_rows([job.pk]).first()

    def plan_stages(self, row: Row) -> Stages:
        """Return the initial stages. It runs inside a request, so it must be fast."""
        raise NotImplementedError

    def execute_step(self, row: Row, step: str, output_directory: Path, progress: Progress) -> Any:
        """Run ``step`` in a worker, and return the result for ``commit_step``.

        It may run more than once, so it must write only to ``output_directory``.
        """
        raise NotImplementedError

    def commit_step(
        self, row: Row, step: str, output_directory: Path, result: Any
    ) -> Stages | None:
        """Store the result of ``step``, and return any additional stages.

        It runs in the transaction that marks the step done, so it must be fast. A crash rolls back
        the database but not the files, so it must tolerate the files of an earlier call.
        """
        return None

    def select_batch(self, job_ids: list[int]) -> list[int]:
        """Return at least one of the ready ``job_ids``, which are oldest first, to run together."""
        return job_ids

    def execute_batch(self, rows: list[Row]) -> Sequence[Exception | None]:
        """Process ``rows`` in memory. Return for each the exception that fails its job, or None."""
        raise NotImplementedError

    def commit_batch(self, rows: list[Row]) -> None:
        """Store ``rows``, in the transaction that marks their jobs as done."""
        raise NotImplementedError

    def finish_job(self, row: Row) -> None:
        """Complete the job, in the transaction of its last commit."""

    def clean_up(self, row: Row) -> None:
        """Delete partial output after a failure or cancellation. It must be idempotent."""

    def can_retry(self, row: Row) -> bool:
        """Return whether the inputs of a stopped job still exist."""
        return True

    def warm_up(self) -> None:
        """Preload resources. It runs once, when a worker of this queue starts."""


_kinds: dict[str, JobKind] = {}


@cache
def get_job_kinds() -> dict[str, JobKind]:
    autodiscover_modules("work")
    return _kinds
