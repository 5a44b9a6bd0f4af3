"""Create an experiment, and execute its steps.

An experiment is a run directory with a design. It scores each variant with the steps of a run, and
skips those that only a stored model needs.
"""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import Any

from classifier_core.archive import write_archive
from classifier_core.datasets.dataset import Dataset
from classifier_core.errors import UntrainableError
from classifier_core.features.extractor import Extractor
from classifier_core.methods.base import MethodOutput
from classifier_core.parallel import limit_blas_threads
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.runs.cache import FeatureCache
from classifier_core.runs.directory import OUTPUT_FILE
from classifier_core.runs.experiments.design import Design
from classifier_core.runs.experiments.directory import (
    DESIGN_FILE,
    ExperimentDirectory,
    FitGroup,
    VariantOutput,
)
from classifier_core.runs.plan import check_trainable
from classifier_core.runs.resolution import OptionResolver, update_file
from classifier_core.runs.run import Run
from classifier_core.runs.stages import (
    PREPARE,
    split_extraction_rows,
)


def check_design(dataset: Dataset, design: Design) -> None:
    """Raise ``UntrainableError`` if any variant cannot be trained on ``dataset``."""
    if design.reference.findings or design.reference.multi_label:
        raise UntrainableError(
            "An experiment compares balanced accuracies, which several findings do not have. "
            "Choose one finding as the column to predict."
        )
    for variant in design.variants.values():
        if variant.part is None:
            check_trainable(dataset, variant.settings)


class Experiment(ExperimentDirectory, Run):
    @classmethod
    def from_design(
        cls,
        directory: Path,
        dataset: Dataset,
        design: Design,
        cache_directory: Path,
        synthetic: bool = False,
    ) -> Experiment:
        """Snapshot ``dataset`` and ``design``, which ``check_design`` must have accepted."""
        Run.create(directory, dataset, design.reference, cache_directory, synthetic=synthetic)
        (directory / DESIGN_FILE).write_text(design.model_dump_json(), encoding="utf-8")
        return cls(directory, dataset.store, cache_directory)

    def _store_decisions(self, resolver: OptionResolver) -> None:
        def resolve_design(content: bytes) -> str:
            design = Design.model_validate_json(content)
            for variant in design.variants.values():
                variant.settings = resolver.resolve_settings(variant.settings)
            return design.model_dump_json()

        super()._store_decisions(resolver)
        update_file(self.directory / DESIGN_FILE, resolve_design)
        vars(self).pop("design", None)

    def execute_step(
        self,
        name: str,
        attempt_directory: Path,
        progress: Progress = ignore_progress,
        concurrency: int = 1,
    ) -> None:
        # Imported here: planning and reading results must not load matplotlib.
        from classifier_core.runs.experiments.results import write_results

        step = self.steps[name]
        if step.kind == PREPARE:
            super().execute_step(name, attempt_directory, progress, concurrency)
            return
        attempt_directory.mkdir(parents=True, exist_ok=True)
        with limit_blas_threads():
            if step in self.fit_steps:
                output = self._fit_variants(self.fit_steps[step], progress)
                write_archive(attempt_directory / OUTPUT_FILE, output)
            elif step.index is not None:
                self._extract_chunk(step.index, progress)
            else:
                write_results(self, self.get_results_directory(attempt_directory), progress)

    def _can_overlap_fits(self) -> bool:
        """Return False: the variants need not have the reference's method or memory use."""
        return False

    def _extract_chunk(self, chunk: int, progress: Progress) -> None:
        items = self.get_items(split_extraction_rows(self.partition)[chunk])
        cache = FeatureCache(self.cache_directory, self.store, self.load_output(PREPARE))
        # One reduction at a time, so that a step never holds every variant's features in memory.
        by_reduction: dict[object, dict[str, Extractor]] = {}
        for variant in self.design.variants.values():
            for extractor in variant.settings.build_method().build_extractors():
                by_reduction.setdefault(extractor.reduction, {})[extractor.key] = extractor
        for index, extractors in enumerate(by_reduction.values()):
            start, stop = index / len(by_reduction), (index + 1) / len(by_reduction)
            cache.load_or_extract(
                list(extractors.values()), items, scale_progress(progress, start, stop)
            )

    def _fit_variants(self, group: FitGroup, progress: Progress) -> dict[str, VariantOutput]:
        from classifier_core.runs.experiments.variant_run import VariantRun
        from classifier_core.runs.steps.fold import validate_fold
        from classifier_core.runs.steps.paper import run_paper_protocol

        fit_caches: dict[tuple[str, ...], dict[Hashable, Any]] = {}
        predictions: dict[str, MethodOutput] = {}
        output: dict[str, VariantOutput] = {}
        for index, name in enumerate(group.variants):
            variant = self.design.variants[name]
            key = variant.get_paper_key() if group.fold is None else variant.get_validation_key()
            if key not in predictions:
                settings = variant.settings.model_copy(update={"seed": group.seed})
                run = VariantRun(self, settings, fit_caches)
                count = len(group.variants)
                fit_progress = scale_progress(progress, index / count, (index + 1) / count)
                predictions[key] = (
                    run_paper_protocol(run, fit_progress)
                    if group.fold is None
                    else validate_fold(run, group.fold, fit_progress)
                )["prediction"]
            parts = {part: each.labels for part, each in predictions[key].parts.items()}
            output[name] = (
                {"labels": parts[variant.part], "parts": {}}
                if variant.part
                else {"labels": predictions[key].labels, "parts": parts}
            )
        return output
