"""Large photographs and large batches, through the commands and the site, beside the baseline."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.checkouts import BASELINE, CURRENT, Checkout, compile_kernels
from benchmarks.harness import (
    BASELINE_HEADINGS,
    Table,
    cache_result,
    choose_size,
    compare_times,
    measure_time,
)
from benchmarks.inputs import PHOTOGRAPH_SIZE, unpack_images, write_stripes
from benchmarks.site_client import SiteClient
from classifier_core import load_model

PHOTOGRAPH_COUNT = choose_size(60, smoke=12)
CLASS_COUNT = choose_size(30, smoke=2)
#: By whether the model uses the backbone: the number of crops in training, and in the batch.
CROP_COUNTS = choose_size(
    {False: (2400, 10_000), True: (240, 2000)}, smoke={False: (40, 20), True: (20, 20)}
)


def measure_photographs() -> Table:
    yield f"{PHOTOGRAPH_COUNT} photographs of 12 megapixels", *BASELINE_HEADINGS[1:4]
    baseline = time_photographs(BASELINE, False) if BASELINE else {}
    for pretrained in (False, True):
        suffix = ", with the backbone" if pretrained else ""
        for title, seconds in time_photographs(CURRENT, pretrained).items():
            yield compare_times(title + suffix, seconds, baseline.get(title))[:4]


@cache_result
def time_photographs(checkout: Checkout, pretrained: bool) -> dict[str, float]:
    compile_kernels(checkout)
    archive = write_stripes(PHOTOGRAPH_COUNT, 2, choose_size(PHOTOGRAPH_SIZE, smoke=(300, 400)))
    files, flag = unpack_images(archive), "--pretrained" if pretrained else "--no-pretrained"
    with TemporaryDirectory() as directory:
        commands = {} if pretrained else {"Import": ["inspect", archive]}
        commands["Import and training"] = ["train", archive, flag, "--out", directory]
        commands["`predict`"] = ["predict", Path(directory, "model.zip"), *files]
        times = {title: checkout.run_command(*each).seconds for title, each in commands.items()}
    with checkout.create_site() as site:
        site.start_site()
        client = SiteClient(site)
        model_id = _train_site_model(client, archive, pretrained, files[0])
        seconds = measure_time(partial(client.classify_batch, model_id, archive))
    return {**times, "A batch on the site": seconds}


def measure_batches() -> Table:
    yield BASELINE_HEADINGS
    baseline = time_batch(BASELINE, False) if BASELINE else {}
    for pretrained, (_, crop_count) in CROP_COUNTS.items():
        times = time_batch(CURRENT, pretrained)
        for interface, seconds in times.items():
            title = f"{crop_count:,} crops, with{'' if pretrained else 'out'} the backbone"
            notes = f"{crop_count / seconds:,.0f} images/s"
            if interface == "site":
                notes += f", {times['library'] / seconds:.0%} of the library's rate"
            baseline_seconds = None if pretrained else baseline.get(interface)
            yield compare_times(f"{title}: {interface}", seconds, baseline_seconds, notes)


@cache_result
def time_batch(checkout: Checkout, pretrained: bool) -> dict[str, float]:
    compile_kernels(checkout)
    training_count, crop_count = CROP_COUNTS[pretrained]
    batch = write_stripes(crop_count, CLASS_COUNT, seed=1)
    files, times = unpack_images(batch), {}
    with checkout.create_site() as site:
        site.start_site()
        client, training_archive = SiteClient(site), write_stripes(training_count, CLASS_COUNT)
        model_id = _train_site_model(client, training_archive, pretrained, files[0])
        times["site"] = measure_time(partial(client.classify_batch, model_id, batch))
        model_path = site.directory / "model.zip"
        model_path.write_bytes(client.get(f"/models/{model_id}/export/").content)
        site.kill_processes()
        times["`predict`"] = checkout.run_command("predict", model_path, *files).seconds
        if checkout == CURRENT:
            model = load_model(model_path)
            model.answer_files(files[:1])
            times["library"] = measure_time(partial(model.answer_files, files))
    return times


def _train_site_model(client: SiteClient, archive: Path, pretrained: bool, image: Path) -> int:
    """Return the id of a new model, which the worker has loaded by classifying ``image``."""
    run = client.train_model(client.import_dataset(archive), options={"pretrained": pretrained})
    client.classify_image(run["model"], image)
    return int(run["model"])
