"""Decide a run's open options once, and store them, so that all steps and workers agree."""

from collections.abc import Callable
from pathlib import Path
from statistics import median

from classifier_core.atomic_write import replace_atomically, sync_files
from classifier_core.datasets.dataset import Dataset
from classifier_core.progress import Progress
from classifier_core.runs.settings import RunSettings


class OptionResolver:
    """Calls ``Method.resolve_options`` once for each distinct method and options."""

    def __init__(self, progress: Progress, dataset: Dataset) -> None:
        self.fallback_notice: str | None = None
        self._median_side = median(max(item.width, item.height) for item in dataset.items)
        self._progress = progress
        self._options: dict[str, dict[str, object]] = {}

    def resolve_settings(self, settings: RunSettings) -> RunSettings:
        if (key := settings.model_dump_json(include={"method", "options"})) not in self._options:
            method = settings.build_method()
            decided, notice = method.resolve_options(self._median_side, self._progress)
            self.fallback_notice = self.fallback_notice or notice
            self._options[key] = (
                settings.options if decided == method else decided.model_dump(mode="json")
            )
        return settings.model_copy(update={"options": self._options[key]})


def update_file(path: Path, build_text: Callable[[bytes], str | None]) -> None:
    """Replace a file by ``build_text`` of its content, unless that is None or the file changed.

    An attempt that was presumed dead may finish its download after its successor has decided.
    """
    original = path.read_bytes()
    if (text := build_text(original)) is not None and path.read_bytes() == original:
        with replace_atomically(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
            sync_files(temporary_path)
