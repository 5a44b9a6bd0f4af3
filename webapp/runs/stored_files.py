"""The files that runs, downloads and external validations record."""

from collections.abc import Iterator

from webapp import storage
from webapp.runs.models import Download, Evaluation, Run


@storage.register_inventory(
    "datasets/*/runs/*",
    "datasets/*/runs/*/downloads/*",
    "datasets/*/evaluations/*",
    "cache/datasets/*/comparisons/*",
)
def list_run_files() -> Iterator[storage.StoredFile]:
    """Yield the recorded files. Cached comparisons are omitted, so they expire as orphans."""
    for run in Run.objects.select_related("job", "dataset"):
        yield storage.StoredFile(run.directory)
        if run.done:
            yield storage.StoredFile(run.results_directory / "report.json")
            yield storage.StoredFile(run.catalogue.path)
    for download in Download.objects.select_related("job", "run"):
        yield storage.StoredFile(download.path, required=download.done)
    for validation in Evaluation.objects.select_related("job"):
        if path := validation.details_path:
            yield storage.StoredFile(path, required=validation.done)
