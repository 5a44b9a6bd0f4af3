"""Times and scores of Fusion, the notebook and the papers' methods on the real datasets."""

from functools import partial
from statistics import median

from benchmarks.checkouts import BASELINE, Checkout, compile_kernels
from benchmarks.harness import (
    Table,
    cache_result,
    choose_size,
    compare_times,
    format_duration,
    format_memory,
    format_scores,
    measure_time,
)
from benchmarks.inputs import DATASETS, get_dataset_path, unpack_images
from benchmarks.notebook import score_notebook, time_notebook
from benchmarks.training import (
    FOLD_FLAGS,
    SEEDS,
    compute_validation_score,
    get_cache_directory,
    load_default_model,
    load_default_report,
    run_training_command,
    time_default_run,
)
from classifier_core.images.decoding import decode_image
from classifier_core.methods import METHODS

PAPER_METHODS = ("swin-lbp", "pfp-lhcinca", "mscs")
PAPER_DATASETS = choose_size(DATASETS, smoke=DATASETS[:1])
PREDICTION_COUNT = choose_size(5, smoke=1)


def measure_default_runs() -> Table:
    yield "", "Fusion", "Peer", "Ratio", "Notes"
    for name in DATASETS:
        seconds, peak_bytes = time_default_run(name, "fusion")
        notes = f"The notebook's features. Fusion's peak memory is {format_memory(peak_bytes)}."
        yield compare_times(name, seconds, time_notebook(name), notes)
    if BASELINE:
        seconds = time_default_run("urine-cells", "fusion")[0]
        baseline_seconds = time_baseline_run(BASELINE, "urine-cells")
        yield compare_times("urine-cells", seconds, baseline_seconds, "The baseline's default run.")
    seconds, file_count = time_second_run("fetal-planes")
    notes = f"It added {file_count} files to the feature cache."
    yield compare_times("fetal-planes, a second run", seconds, None, notes)
    for name in DATASETS[:2]:
        notes = f"The library, with the model loaded; the median of {PREDICTION_COUNT} images."
        for title, seconds in time_predictions(name).items():
            yield compare_times(f"{name}, {title}", seconds, None, notes)


@cache_result
def time_baseline_run(checkout: Checkout, name: str) -> float:
    compile_kernels(checkout)
    return checkout.time_training(get_dataset_path(name), *FOLD_FLAGS).seconds


@cache_result
def time_second_run(name: str) -> tuple[float, int]:
    """Return the seconds of a repeated run, and the number of files that it adds to the cache."""
    cache_directory = get_cache_directory(name, "fusion")
    cached_paths = set(cache_directory.rglob("*.npy"))
    seconds = run_training_command(name, "fusion").seconds
    return seconds, len(set(cache_directory.rglob("*.npy")) - cached_paths)


@cache_result
def time_predictions(name: str) -> dict[str, float]:
    model, files = load_default_model(name), unpack_images(get_dataset_path(name), PREDICTION_COUNT)
    images = [decode_image(file.read_bytes()).frames[0] for file in files]
    return {
        "one prediction": median(measure_time(partial(model.answer_files, [f])) for f in files),
        "one heat map": median(measure_time(partial(model.render_heatmap, i)) for i in images),
    }


def measure_paper_methods() -> Table:
    yield "Dataset and method", "Validation", "Paper protocol", "Time", "Notes"
    for name in PAPER_DATASETS:
        for method in ("fusion", *PAPER_METHODS):
            seconds, peak_bytes = time_default_run(name, method)
            report = load_default_report(name, method)
            error = report.reliability.expected_calibration_error
            yield (
                f"{name}, {report.title}",
                f"{report.validation.balanced_accuracy:.1%}",
                f"{report.paper_protocol.accuracy:.1%}",
                format_duration(seconds),
                f"{format_memory(peak_bytes)}; calibration error {error:.3f}",
            )


def measure_fusion_scores() -> Table:
    yield "Dataset", "Fusion", "Notebook"
    for name in DATASETS:
        notebook_scores = [score_notebook(name, seed) for seed in SEEDS]
        yield name, _format_validation(name, "fusion"), format_scores(notebook_scores)


def measure_paper_scores() -> Table:
    yield "Dataset", *(METHODS[method].title for method in PAPER_METHODS)
    for name in PAPER_DATASETS:
        yield name, *(_format_validation(name, method) for method in PAPER_METHODS)


def _format_validation(name: str, method: str) -> str:
    return format_scores([compute_validation_score(name, method, seed) for seed in SEEDS])


def measure_abstention() -> Table:
    yield "Dataset", "Labelled", "Wrong among those", "Mean prediction set", "Lowest coverage"
    for name in DATASETS:
        report = load_default_report(name, "fusion")
        point, sets = report.abstention.operating_point, report.prediction_sets
        assert sets is not None
        yield (
            name,
            f"{point.answered:.1%}",
            f"{point.error or 0:.1%} ({point.wrong_count:,} of {point.answered_count:,})",
            f"{sets.mean_size:.2f} of {len(report.classes)}",
            f"{min(row.coverage.value or 0 for row in sets.per_class):.1%}",
        )
