"""One variant and seed of an experiment, in the form of a run that the run steps can execute."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

from classifier_core.arrays import Array
from classifier_core.features.extractor import Extractor
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.outer_folds import assign_outer_folds
from classifier_core.runs.settings import RunSettings


class VariantRun(RunDirectory):
    """The experiment's snapshot, partition and preprocessor, with other settings and folds."""

    def __init__(
        self,
        experiment: RunDirectory,
        settings: RunSettings,
        fit_caches: dict[tuple[str, ...], dict[Hashable, Any]],
    ) -> None:
        """``fit_caches`` is shared by the variants that are fitted on the same rows and seed."""
        super().__init__(experiment.directory, experiment.store, experiment.cache_directory)
        self.dataset, self.settings = experiment.dataset, settings
        extractor_keys = tuple(extractor.key for extractor in self.list_extractors())
        self.fit_cache = fit_caches.setdefault(extractor_keys, {})

    @cached_property
    def folds(self) -> Array:
        return assign_outer_folds(self.dataset, self.target, self.partition, self.settings)

    def list_extractors(self) -> list[Extractor]:
        # A grid is not taken from another variant's extractor: its values depend, by rounding, on
        # the grids that are computed with it, and NCA would then select other features.
        return list(self.settings.build_method().build_extractors())
