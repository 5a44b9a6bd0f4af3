"""The response times of a large site, and the start of a new installation."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks.checkouts import CURRENT, compile_kernels
from benchmarks.harness import (
    IS_SMOKE_TEST,
    Row,
    Table,
    choose_size,
    format_duration,
    measure_time,
)
from benchmarks.inputs import unpack_images, write_example_archive, write_stripes
from benchmarks.site_client import SiteClient
from benchmarks.training import FOLD_SETTINGS
from classifier_core.methods import BUILT_IN_METHODS
from tests.system.sites import Site, wait_until

IMAGE_COUNT, CLASS_COUNT = choose_size((10_000, 30), smoke=(120, 2))
CASE_COUNT = choose_size(32_000, smoke=60)
LABEL_COUNTS = choose_size((200, 3000), smoke=(10, 30))
#: Longer than the default of PATCHLENS_WORKER_IDLE_SECONDS.
IDLE_SECONDS = choose_size(25, smoke=0)


def measure_pages() -> Table:
    compile_kernels(CURRENT)
    archive = write_stripes(IMAGE_COUNT, CLASS_COUNT)
    cases = write_stripes(CASE_COUNT, CLASS_COUNT, seed=1)
    yield "", "First request", "Repeated", "Slowest first request"
    with TemporaryDirectory() as empty, CURRENT.create_site(PATCHLENS_BACKBONE=empty) as site:
        site.start_site()
        client = SiteClient(site)
        dataset_id = client.import_dataset(archive)
        run = client.train_model(dataset_id, options={"pretrained": False})
        batch = client.classify_batch(run["model"], cases)
        for title, paths in _list_pages(client, dataset_id, run["id"], run["model"], batch).items():
            yield _time_requests(title, client.get, paths)
        paths = ["datasets", f"datasets/{dataset_id}", "runs", f"runs/{run['id']}"]
        yield _time_requests("API", client.call_api, [*paths, "models", "predictions"])
        yield from _time_labelling(client, f"datasets/{dataset_id}")


def _list_pages(
    client: SiteClient, dataset_id: int, run_id: int, model_id: int, batch: str
) -> dict[str, list[str]]:
    query = "?sort=-file&page=600"
    dataset_tabs = ("", "images/", "labels/", "audit/", "files/", "settings/")
    run_tabs = ("", "confidence/", "images/", "method/", "download/", "figures/confusion.svg")
    gallery = client.get(f"/datasets/{dataset_id}/images/?page=2").text
    return {
        f"A batch of {CASE_COUNT:,} cases": [batch, batch + query, "/cases/batches/"],
        "Cases": ["/cases/", "/cases/1/", *(f"/cases/history/{q}" for q in ("", "?q=77", query))],
        f"A dataset of {IMAGE_COUNT:,} images": [
            "/datasets/",
            *(f"/datasets/{dataset_id}/{tab}" for tab in dataset_tabs),
            *re.findall(r'"(/datasets/\d+/thumbnail/[^"]+)"', gallery)[:1],
        ],
        "Its run": [
            "/runs/",
            f"/runs/customise/{dataset_id}/",
            *(f"/runs/{run_id}/{tab}" for tab in run_tabs),
        ],
        "Home, models and Manage": [
            *("/", "/models/", f"/models/{model_id}/"),
            *("/manage/", "/manage/audit/", "/manage/users/"),
        ],
    }


def _time_requests(title: str, send_request: Callable[[str], object], paths: list[str]) -> Row:
    """Return the slowest of ``paths``, on the first request and on the faster of two more."""
    first, repeated = (
        {path: measure_time(partial(send_request, path), repeats) for path in paths}
        for repeats in (1, 2)
    )
    cells = (format_duration(max(times.values())) for times in (first, repeated))
    return title, *cells, f"`{max(first, key=first.__getitem__)[:50]}`, of {len(paths)}"


def _time_labelling(client: SiteClient, path: str) -> Iterator[Row]:
    """Remove the labels of the dataset at ``path``, and enter them again through the API."""

    def call_api(name: str, **body: Any) -> Any:
        return client.call_api(f"{path}/{name}", body)

    def save_labels(images: list[Any]) -> int:
        """Label ``images`` by their directories, and return the dataset's number of labels."""
        labels = [{"image_id": i["image_id"], "label": i["file"].split("/")[-2]} for i in images]
        return int(call_api("labels", labels=labels)["counts"]["labelled_count"])

    classes = list(client.call_api(path)["classes"])
    client.send_request("POST", f"/{path}/edit/source/", {"label_from": "none"})
    client.site.wait_for_result(client.account, path)
    call_api("classes", action="add", names=classes)
    wait_until(lambda: not call_api("label-queue")["features"], interval_seconds=1)
    label_count = 0
    for target_count in LABEL_COUNTS:
        while label_count < target_count:
            queue = call_api("label-queue", count=min(500, target_count - label_count))
            label_count = save_labels(queue["images"])
        title = f"Suggestions, with {label_count:,} labels"
        yield _time_requests(title, call_api, ["label-queue"])
    images = call_api("label-queue")["images"]
    yield _time_requests("Saving one label", lambda _: save_labels([images.pop()]), ["labels"])


def measure_cold_start() -> Table:
    sizes = choose_size({}, smoke={"specimens_per_class": 3, "cells_per_specimen": 3})
    archives = [write_example_archive(seed, **sizes) for seed in (0, 1)]
    yield "", "Time", "Kernels compiled meanwhile"
    with TemporaryDirectory() as directory:
        cold_cache = {} if IS_SMOKE_TEST else {"NUMBA_CACHE_DIR": directory}
        with CURRENT.create_site(PATCHLENS_WARM_UP="1", **cold_cache) as site:
            yield from _time_first_use(site, *archives)


def _time_first_use(site: Site, first_archive: Path, second_archive: Path) -> Iterator[Row]:
    def count_kernels() -> int:
        return len(list(Path(site.environment["NUMBA_CACHE_DIR"]).rglob("*.nbc")))

    def time_step(title: str, function: Callable[[], object]) -> Row:
        initial_count, seconds = count_kernels(), measure_time(function)
        return title, format_duration(seconds), str(count_kernels() - initial_count)

    def train_and_predict(archive: Path, method: str) -> None:
        settings = {"dataset": client.import_dataset(archive), "method": method, **FOLD_SETTINGS}
        run = site.create_and_wait(client.account, "runs", settings)
        client.classify_image(run["model"], *unpack_images(archive, 1))

    started, initial_count = time.perf_counter(), count_kernels()
    yield time_step("`up`, until it serves", site.start_site)
    client = SiteClient(site)
    yield time_step("fusion, at once", partial(train_and_predict, first_archive, "fusion"))
    wait_until(lambda: not _is_compiling(site), interval_seconds=0.5)
    duration = format_duration(time.perf_counter() - started)
    yield "From `up` until the warm-up ends", duration, str(count_kernels() - initial_count)
    for method in BUILT_IN_METHODS:
        function = partial(train_and_predict, second_archive, method)
        yield time_step(f"{method}, after the warm-up", function)
    time.sleep(IDLE_SECONDS)
    resident_bytes = sum(process.memory_info().rss for process in site.list_processes())
    yield "Resident memory of the idle site, after those", f"{resident_bytes / 1e6:,.0f} MB", ""


def _is_compiling(site: Site) -> bool:
    for process in site.list_processes():
        with suppress(psutil.NoSuchProcess):
            if "compile" in process.cmdline():
                return True
    return False
