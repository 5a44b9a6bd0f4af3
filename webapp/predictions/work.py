"""The job kinds of cases and batches."""

from collections.abc import Sequence
from pathlib import Path

from django.db.models import QuerySet
from django.utils import timezone

from classifier_core.progress import Progress
from webapp.jobs.kinds import JobKind, Stages, StepPlan
from webapp.jobs.models import Step
from webapp.predictions.models import Batch, Case, build_specimen_change_fields
from webapp.predictions.services import batches
from webapp.predictions.services.cases import save_predictions
from webapp.predictions.services.inference import predict_cases, select_batch
from webapp.registry.services import loading


class CasePrediction(JobKind[Case]):
    kind = "case"
    task_name = "tasks.predictions.predict_cases"
    model = Case
    is_controlled_by_viewers = True
    max_batch_size = 32

    def plan_stages(self, row: Case) -> Stages:
        return [[StepPlan("answer", "Classifying")]]

    def select_batch(self, job_ids: list[int]) -> list[int]:
        return select_batch(job_ids)

    def get_rows(self, job_ids: Sequence[int]) -> QuerySet[Case]:
        # Prefetched and not joined, so that the version's card is parsed once.
        return Case.objects.filter(job__in=job_ids).prefetch_related("version__model")

    def execute_batch(self, rows: list[Case]) -> list[Exception | None]:
        return predict_cases(rows)

    def commit_batch(self, rows: list[Case]) -> None:
        save_predictions(rows)

    def can_retry(self, row: Case) -> bool:
        return row.model_in_use

    def warm_up(self) -> None:
        loading.preload_approved_models()


class BatchPrediction(JobKind[Batch]):
    """Each step predicts one chunk of the upload and queues the next step."""

    kind = "batch"
    task_name = "tasks.predictions.predict_batch_chunk"
    model = Batch
    is_controlled_by_viewers = True

    def plan_stages(self, row: Batch) -> Stages:
        title = f"Classifying: {row.files_done:,} files done" if row.files_done else "Classifying"
        return [[StepPlan(f"from-{row.files_done}", title, weight=1 - row.share_done)]]

    def execute_step(
        self, row: Batch, step: str, output_directory: Path, progress: Progress
    ) -> batches.Chunk:
        return batches.predict_chunk(row, output_directory, progress)

    def commit_step(
        self, row: Batch, step: str, output_directory: Path, result: batches.Chunk
    ) -> Stages | None:
        # The step was planned with the weight of all remaining files; now its size is known.
        weight = result.processed_fraction - row.share_done
        Step.objects.filter(job=row.job_id, name=step).update(weight=weight)
        batches.save_chunk(row, result)
        return None if result.is_last else self.plan_stages(row)

    def finish_job(self, row: Batch) -> None:
        row.cases.update(completed_at=timezone.now(), **build_specimen_change_fields())
        batches.delete_upload(row)

    def clean_up(self, row: Batch) -> None:
        batches.delete_upload(row)

    def can_retry(self, row: Batch) -> bool:
        return False
