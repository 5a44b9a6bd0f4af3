"""Query counts and disk usage of the run pages stay bounded."""

import os

from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.web.dataset_helpers import build_two_class_files, get_page, import_dataset, list_files
from webapp import storage
from webapp.runs import work


def test_the_number_of_queries_does_not_grow_with_runs_or_images(client, run_jobs, run, train):
    def count_queries(run):
        with CaptureQueriesContext(connection) as captured:
            get_page(client, "runs:list")
            get_page(client, "datasets:detail", run.dataset_id)
            for tab in ("detail", "images", "confidence", "method", "downloads"):
                get_page(client, f"runs:{tab}", run.pk)
        return len(captured)

    baseline_count = count_queries(run)
    larger = import_dataset(client, run_jobs, build_two_class_files(names="abc"))
    train(larger)
    assert count_queries(train(larger)) == baseline_count


def test_the_least_recently_used_features_are_evicted_when_the_cache_is_full(
    client, run_jobs, dataset, settings
):
    recent = import_dataset(client, run_jobs)
    for used_at, cached_dataset in enumerate([dataset, recent]):
        chunk = cached_dataset.features_directory / "extractor" / "chunk-0"
        chunk.mkdir(parents=True)
        (chunk / "features.npy").write_bytes(bytes(1000))
        os.utime(chunk.parent, (used_at, used_at))
    settings.CACHE_BYTES = 1500
    work.prune_run_files()
    assert [
        len(list_files(cached_dataset.features_directory)) for cached_dataset in (dataset, recent)
    ] == [0, 1]


def test_old_comparisons_are_removed(client, dataset, train):
    runs = [train(dataset).pk, train(dataset).pk]
    assert b"<svg" in get_page(client, "runs:comparison_figure", run=runs).content
    directory = dataset.cache_directory / "comparisons"
    assert list_files(directory)
    for path in directory.iterdir():
        os.utime(path, (0, 0))
    storage.delete_orphans()
    assert not list_files(directory)
