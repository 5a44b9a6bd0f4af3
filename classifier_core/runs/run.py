"""Create a run, execute its steps and read its report."""

from __future__ import annotations

import json
import shutil
import time
from functools import partial
from pathlib import Path

from classifier_core.archive import read_header, write_archive
from classifier_core.datasets.dataset import Dataset
from classifier_core.errors import UntrainableError
from classifier_core.features.backbones.weights import DOWNLOAD_TITLE
from classifier_core.features.extractor import check_extractor_versions, get_extractor_versions
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.format_migrations.reports import migrate_report
from classifier_core.format_migrations.runs import migrate_step_name
from classifier_core.inference.provenance import History
from classifier_core.methods import ADAPTED_METHOD, NO_BASE_MODEL
from classifier_core.parallel import count_cores, limit_blas_threads
from classifier_core.progress import (
    Progress,
    StageProgress,
    ignore_progress,
    ignore_stage_progress,
)
from classifier_core.reporting.report import Report
from classifier_core.runs.directory import OUTPUT_FILE, RunDirectory
from classifier_core.runs.formats import BaseModelFile, RunPlan, RunRequest, check_step_output
from classifier_core.runs.outer_folds import assign_outer_folds
from classifier_core.runs.overlap import execute_steps
from classifier_core.runs.plan import check_trainable
from classifier_core.runs.rescoring import update_report
from classifier_core.runs.resolution import OptionResolver, update_file
from classifier_core.runs.settings import RunSettings
from classifier_core.runs.stages import FOLD, PREPARE, Step

#: A fit that needs more memory runs alone. Its serial phases are a small part of its time.
_MAX_OVERLAP_BYTES = 10**9


class Run(RunDirectory):
    """Steps may execute in any process that sees the directory, in any order within a stage."""

    @classmethod
    def create(
        cls,
        directory: Path,
        dataset: Dataset,
        settings: RunSettings,
        cache_directory: Path,
        history: History | None = None,
        synthetic: bool = False,
        base: BaseModelFile | None = None,
    ) -> Run:
        """Snapshot the images, labels and folds in ``directory``.

        Later edits to the dataset do not affect the run. An adaptation needs ``base``.
        Raises ``UntrainableError``.
        """
        if settings.method == ADAPTED_METHOD and base is None:
            raise UntrainableError(NO_BASE_MODEL)
        study = check_trainable(dataset, settings)
        run = cls(directory, dataset.store, cache_directory)
        (run.directory / "steps").mkdir(parents=True, exist_ok=True)
        if base:
            shutil.copyfile(base.path, run.base_model_path)
        study.dataset.save(run.directory / "dataset.json")
        folds = assign_outer_folds(study.dataset, study.target, study.partition, settings)
        write_archive(run.directory / "plan.zip", RunPlan(split=study.partition, folds=folds))
        counts = {
            "images_left_out": len(dataset.excluded_items),
            "files_rejected": len(dataset.rejected),
        }
        request = RunRequest(
            format_version=FORMAT_VERSION,
            settings=settings.with_explicit_options(),
            history=(history or History()).model_copy(update=counts),
            synthetic=synthetic,
            target=study.target,
            adaptation=base.request if base else None,
        )
        (run.directory / "run.json").write_text(request.model_dump_json(), encoding="utf-8")
        return run

    def resolve_options(self, progress: Progress = ignore_progress) -> None:
        """Decide the method's open options, unless the run has started. It may download weights."""
        if not self.get_step_directory(PREPARE).exists():
            self._store_decisions(OptionResolver(progress, self.dataset))

    def _store_decisions(self, resolver: OptionResolver) -> None:
        def resolve_request(content: bytes) -> str | None:
            request = RunRequest.from_stored(json.loads(content))
            settings = resolver.resolve_settings(request.settings)
            if settings.options == request.settings.options:
                return None
            changes = {"settings": settings, "fallback_notice": resolver.fallback_notice}
            return request.model_copy(update=changes).model_dump_json()

        update_file(self.directory / "run.json", resolve_request)
        vars(self).pop("_request", None)
        # A copy, because these settings may hold a script's estimator or feature function.
        self.settings = self.settings.model_copy(update={"options": self._request.settings.options})

    def execute_step(
        self,
        name: str,
        attempt_directory: Path,
        progress: Progress = ignore_progress,
        concurrency: int = 1,
    ) -> None:
        """Execute one step, writing only to ``attempt_directory`` and the feature cache.

        ``name`` may be a format-1 step name, as in a job that was queued before an upgrade.
        ``concurrency`` steps share this process, and the step records its fraction of their time.
        """
        # Imported here: planning and reading results must not load the compiled kernels.
        from classifier_core.inference.pipeline import list_extractors
        from classifier_core.runs.execution import dispatch_step

        step = self.steps[migrate_step_name(name)]
        if step.kind == PREPARE:
            self.resolve_options(progress)
        extractors = list_extractors(self.settings.build_method())
        # After an upgrade, a resumed run must not mix features of two extractor versions.
        if (first_output := self.get_step_directory(PREPARE) / OUTPUT_FILE).exists():
            check_extractor_versions(extractors, read_header(first_output, "extractors"), "The run")
        attempt_directory.mkdir(parents=True, exist_ok=True)
        started = time.perf_counter()
        with limit_blas_threads():
            output = dispatch_step(self, step, attempt_directory, progress)
        write_archive(
            attempt_directory / OUTPUT_FILE,
            check_step_output(step, output),
            extractors=get_extractor_versions(extractors),
        )
        seconds = (time.perf_counter() - started) / concurrency
        (attempt_directory / "seconds").write_text(str(seconds))

    def commit_step(self, name: str, attempt_directory: Path) -> None:
        """Make ``attempt_directory`` the step's output, unless another attempt committed first."""
        if self.get_step_directory(name).exists():
            shutil.rmtree(attempt_directory, ignore_errors=True)
        else:
            attempt_directory.rename(self.get_step_directory(name))

    def execute_pending_steps(self, watch: StageProgress = ignore_stage_progress) -> None:
        """Execute the unfinished steps in this process, reporting the overall progress."""
        self.resolve_options(partial(watch, DOWNLOAD_TITLE))
        done, total = 0.0, sum(step.weight for step in self.steps.values())
        for stage in self.list_stages():
            pending = [step for step in stage if not self.get_step_directory(step.name).exists()]
            stop = done + sum(step.weight for step in stage)
            start = stop - sum(step.weight for step in pending)
            self._execute_stage(pending, watch, start / total, stop / total)
            done = stop

    def _execute_stage(
        self, steps: list[Step], watch: StageProgress, start: float, stop: float
    ) -> None:
        def report_progress(title: str, fraction: float) -> None:
            watch(title, start + fraction * (stop - start))

        def execute_and_commit(step: Step, progress: Progress) -> None:
            attempt = self.directory / f"attempt-{step.name}"
            self.execute_step(step.name, attempt, progress, concurrency)
            self.commit_step(step.name, attempt)

        concurrency = 2 if any(s.kind == FOLD for s in steps) and self._can_overlap_fits() else 1
        execute_steps(execute_and_commit, steps, report_progress, concurrency)

    def _can_overlap_fits(self) -> bool:
        method, partition = self.settings.build_method(), self.partition
        fit_bytes = method.estimate_memory(len(partition.training), len(partition.classes))
        return method.has_thread_safe_fit and count_cores() > 1 and fit_bytes <= _MAX_OVERLAP_BYTES

    def load_report(self, target_error: float | None = None) -> Report:
        """Read the report, rescored at ``target_error`` if that differs from the run's own."""
        document = json.loads((self.results_directory / "report.json").read_bytes())
        return update_report(self, Report.model_validate(migrate_report(document)), target_error)
