"""Prediction latency and throughput of both deployments, and the memory of huge uploads."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.checkouts import CURRENT, compile_kernels
from benchmarks.harness import REPOSITORY, Row, Table, choose_size, format_duration, measure_time
from benchmarks.inputs import unpack_images, write_stripes
from benchmarks.site_client import SiteClient
from tests.system.deployments import DEPLOYMENT_FACTORIES, Deployment
from tests.system.sites import Account, wait_until

CLIENT_COUNT, LOAD_SECONDS = choose_size((50, 20), smoke=(3, 1))
TRAINING_IMAGE_COUNT, REQUEST_COUNT = choose_size((1200, 60), smoke=(40, 3))
METHOD = "swin-lbp"
UPLOAD_COUNTS, UPLOAD_SIDE = choose_size(((1, 16), 10_900), smoke=((1, 2), 500))
UNFINISHED_STEPS_QUERY = "SELECT 1 FROM jobs_step WHERE state IN ('ready', 'running') LIMIT 1"
FINISHED_CASES_QUERY = "SELECT count(*) FROM predictions_case WHERE outcome <> ''"


def measure_serving() -> Table:
    compile_kernels(CURRENT)
    archive = write_stripes(TRAINING_IMAGE_COUNT, 2)
    images = unpack_images(write_stripes(REQUEST_COUNT, 2, seed=1))
    yield "", "Median", "95th percentile", "Notes"
    for name, create_deployment in DEPLOYMENT_FACTORIES.items():
        with (
            TemporaryDirectory() as directory,
            create_deployment(directory, PYTHONPATH=str(REPOSITORY)) as site,
        ):
            site.start_missing_services()
            client = SiteClient(site)
            dataset_id = client.import_dataset(archive)
            model_id = client.train_model(dataset_id, method=METHOD)["model"]
            client.call_api(f"models/{model_id}/approve", {})
            client.classify_image(model_id, images[0])
            latencies = list(_time_predictions(client, model_id, images))
            yield _format_latencies(f"{name}, one client", latencies, "")
            yield _measure_load(name, client, dataset_id, model_id, images)


def _format_latencies(title: str, latencies: list[float], notes: str) -> Row:
    return title, *map(format_duration, np.percentile(latencies, [50, 95])), notes


def _time_predictions(client: SiteClient, model_id: int, images: list[Path]) -> Iterator[float]:
    rng = random.Random(0)
    for image in images:
        # Jitter keeps the requests from synchronising with the worker's polling.
        time.sleep(rng.uniform(0, 0.06))
        yield measure_time(partial(client.classify_image, model_id, image))


def _measure_load(
    name: str, client: SiteClient, dataset_id: int, model_id: int, images: list[Path]
) -> Row:
    """Each client sends its next image when the last is classified, while runs train in turn."""
    site, accounts = client.site, _create_device_accounts(client.site)
    initial_count = site.execute_query(FINISHED_CASES_QUERY)[0][0]
    started = time.perf_counter()

    def submit_images(account: Account) -> list[tuple[str, float]]:
        results: list[tuple[str, float]] = []
        while (sent := time.perf_counter()) < started + LOAD_SECONDS:
            form = {"model": model_id, "image": images[len(results) % len(images)], "wait": 30}
            try:
                status = site.call_api(account, "predictions", form=form)["status"]
            except (AssertionError, OSError):
                status = "error"
            results.append((status, time.perf_counter() - sent))
        return results

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        responses = pool.map(submit_images, accounts)
        run_ids = _submit_runs(client, dataset_id, deadline=started + LOAD_SECONDS)
        results = list(itertools.chain.from_iterable(responses))
    seconds = time.perf_counter() - started
    wait_until(lambda: not site.execute_query(UNFINISHED_STEPS_QUERY), interval_seconds=0.5)
    statuses = Counter(status for status, _ in results)
    finished_count = site.execute_query(FINISHED_CASES_QUERY)[0][0] - initial_count
    lost_count = len(results) - statuses["error"] - finished_count
    for run_id in run_ids:
        lost_count += site.wait_for_result(client.account, f"runs/{run_id}")["status"] != "done"
    notes = (
        f"{statuses['done'] / seconds:.0f} images/s for {LOAD_SECONDS} s; {statuses['error']} "
        f"errors, {site.read_log().count('is locked')} lock timeouts, {lost_count} lost jobs"
    )
    title = f"{name}, {CLIENT_COUNT} clients during training"
    return _format_latencies(title, [latency for _, latency in results], notes)


def _create_device_accounts(site: Deployment) -> list[Account]:
    """Return a token for each client, as each token has its own rate limit."""
    script = (
        "from webapp.accounts.models import User; from webapp.api.services import issue_token\n"
        "user = User.objects.create_user('laboratory', 'clinician')\n"
        f"for number in range({CLIENT_COUNT}): print(issue_token(user, f'Microscope {{number}}'))"
    )
    tokens = site.run_command("shell", "--no-imports", "--command", script).split()
    return [Account("laboratory", "", token) for token in tokens]


def _submit_runs(client: SiteClient, dataset_id: int, deadline: float) -> list[int]:
    """Keep one run in progress until ``deadline``, and return the ids of all."""
    run_ids: list[int] = []
    while time.perf_counter() < deadline:
        if not run_ids or client.call_api(f"runs/{run_ids[-1]}")["status"] in ("done", "failed"):
            settings = {"dataset": dataset_id, "method": METHOD, "seed": 1 + len(run_ids)}
            run_ids.append(client.call_api("runs", settings)["id"])
        time.sleep(1)
    return run_ids


def measure_upload_memory() -> Table:
    yield (
        f"Concurrent PNGs of {UPLOAD_SIDE:,} × {UPLOAD_SIDE:,} pixels",
        "Peak RSS",
        "RSS afterwards",
    )
    with CURRENT.create_site() as site:
        image = site.directory / "large.png"
        Image.new("RGB", (UPLOAD_SIDE, UPLOAD_SIDE), (200, 120, 90)).save(image)
        site.start_site()
        client = SiteClient(site)
        dataset_id = client.import_dataset(write_stripes(40, 2))
        model_id = client.train_model(dataset_id, options={"pretrained": False})["model"]
        for upload_count in UPLOAD_COUNTS:
            site.kill_processes()
            yield _measure_uploads(client, {"model": model_id, "image": image}, upload_count)


def _measure_uploads(client: SiteClient, form: dict[str, object], upload_count: int) -> Row:
    """Submit ``form`` concurrently to a new web process, with no worker running."""
    process = client.site.start_command("web", "--port", client.site.port)
    wait_until(lambda: process.net_connections("tcp"))
    with ThreadPoolExecutor(upload_count) as pool:
        uploads = [
            pool.submit(client.call_api, "predictions", form=form) for _ in range(upload_count)
        ]
        peak_bytes = 0
        while not all(upload.done() for upload in uploads):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.005)
        for upload in uploads:
            upload.result()
    sizes = (peak_bytes, process.memory_info().rss)
    return str(upload_count), *(f"{size / 1e6:,.0f} MB" for size in sizes)
