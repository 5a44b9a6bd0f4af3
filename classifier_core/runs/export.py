"""Export a finished run: the result directory or zip, and the selected features."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.parallel import split_range
from classifier_core.progress import Progress, ignore_progress
from classifier_core.reporting import paragraphs
from classifier_core.reporting.analyses.files import write_section_files
from classifier_core.reporting.analyses.sections import list_report_sections
from classifier_core.reporting.archives import write_result_archive
from classifier_core.reporting.figures import render_figure, write_figures
from classifier_core.reporting.html import render_report
from classifier_core.reporting.predictions import GLOSSARY_FILE, write_predictions
from classifier_core.reporting.report import Report
from classifier_core.reporting.spreadsheet import write_csv, write_wide_row
from classifier_core.reporting.study import STUDY_FILE, RunOrigin
from classifier_core.reporting.tables import build_report_tables, save_csv
from classifier_core.runs.config import RunConfig
from classifier_core.runs.fitting import load_features
from classifier_core.runs.paper_protocol import PaperProtocol
from classifier_core.runs.predictors import restore_predictor
from classifier_core.runs.rescoring import analyse_run, load_scored_images
from classifier_core.runs.run import Run
from classifier_core.runs.stages import FINAL
from classifier_core.runs.study_record import build_study


def write_result(
    run: Run,
    directory: Path,
    *,
    png: bool,
    progress: Progress = ignore_progress,
    report: Report | None = None,
    origin: RunOrigin | None = None,
) -> None:
    """Write all of a result but the model, which holds features of the training images.

    ``report`` replaces the run's own, for example with one at another target error.
    """
    report, origin = report or run.load_report(), origin or RunOrigin()
    settings = run.settings.model_copy(update={"target_error": report.abstention.target_error})
    (directory / "tables").mkdir(parents=True, exist_ok=True)
    shutil.copytree(run.results_directory / "figures", directory / "figures", dirs_exist_ok=True)
    if report.training_target_error is not None:
        (directory / "figures" / "abstention.svg").write_bytes(render_figure(report, "abstention"))
    for pattern in ("*.csv", "*predictions.json"):
        for path in run.results_directory.glob(pattern):
            shutil.copy(path, directory)
    # The outcomes depend on the target error. Earlier releases wrote no metadata columns.
    if report.training_target_error is not None or not (directory / GLOSSARY_FILE).exists():
        write_predictions(directory, load_scored_images(run, report))
        if report.test:
            write_predictions(directory, load_scored_images(run, report, test=True), "test-")
    sections = list_report_sections(report)
    write_section_files(sections, directory, png)
    references = [
        f"[{n}] {text}" for n, text in enumerate(paragraphs.list_citations(report), start=1)
    ]
    methods = paragraphs.build_methods_paragraph(report)
    results = paragraphs.build_results_paragraph(report)
    texts = {
        "report.json": report.model_dump_json(),
        "report.html": render_report(report, directory / "figures", origin),
        STUDY_FILE: build_study(run, report, origin).model_dump_json(),
        "methods.txt": "\n".join([methods, "", results, "", *references, ""]),
        "settings.json": RunConfig.from_dataset(run.snapshot, settings).encode().decode(),
    }
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8")

    tables = build_report_tables(report)
    for name, table in tables.items():
        save_csv(directory / "tables" / f"{name}.csv", table.columns, table.rows)
    folds = zip(
        run.get_training_items(),
        run.partition.groups[run.partition.training],
        run.folds,
        strict=True,
    )
    save_csv(
        directory / "tables" / "folds.csv",
        ["file", "group", "kept_together", "fold"],
        ([item.file, item.group, group + 1, fold + 1] for item, group, fold in folds),
    )
    left_out = [(image.file, image.reason) for image in report.left_out]
    left_out += [(item.file, "It was left out by hand.") for item in run.dataset.excluded_items]
    left_out += [(skipped.file, skipped.reason) for skipped in run.dataset.rejected]
    save_csv(directory / "tables" / "left-out.csv", ["file", "reason"], left_out)
    titles = {f"{name}.csv": table.title for name, table in tables.items()}
    titles |= {f"{n}.csv": table.title for s in sections for n, table in s.tables.items()}
    titles |= {"folds.csv": "The validation fold of each image", "left-out.csv": "Images left out"}
    save_csv(directory / "tables" / "index.csv", ["file", "title"], titles.items())
    PaperProtocol(run, report, origin).write_files(directory / "paper-protocol", png)
    if origin.run_name:
        (directory / "name.txt").write_text(origin.run_name, encoding="utf-8")
    if png:
        write_figures(report, directory / "figures", progress, "png")


def export_result(
    run: Run,
    path: Path,
    progress: Progress = ignore_progress,
    report: Report | None = None,
    origin: RunOrigin | None = None,
) -> None:
    """Write the whole result as one zip."""
    with TemporaryDirectory(dir=path.parent) as scratch:
        write_result(run, Path(scratch), png=True, progress=progress, report=report, origin=origin)
        write_result_archive(path, Path(scratch))


def export_package(
    run: Run, path: Path, progress: Progress, report: Report, origin: RunOrigin
) -> None:
    """Write the submission package, as ``patchlens package`` does from a result directory."""
    from classifier_core.reporting.submission.archive import write_package

    if report.overall is None:  # written before the analyses existed
        report = analyse_run(run, report, AnalysisRequest())
    with TemporaryDirectory(dir=path.parent) as scratch:
        write_result(run, Path(scratch), png=False, report=report, origin=origin)
        write_package(Path(scratch), path, progress)


def export_features(run: Run, path: Path, progress: Progress = ignore_progress) -> None:
    """Write the stored model's selected features of each training image as CSV."""
    run.settings.build_method()  # registers the predictor's storable classes
    predictor = restore_predictor(run, run.load_output(FINAL)["predictor"])
    items, features = run.get_training_items(), load_features(run, run.partition.training)
    names = predictor.export_features(features.select_rows(slice(1)))[0]

    with path.open("w", encoding="utf-8", newline="") as stream:
        write_csv(stream, ["file", "label", "group", *names], [])
        for batch in split_range(len(items), 256):
            values = (
                predictor.export_features(features.select_rows(batch))[1]
                .astype(float)
                .round(7)
                .tolist()
            )
            for item, row in zip(items[batch], values, strict=True):
                write_wide_row(stream, [item.file, item.label, item.group], row)
            progress(batch.stop / len(items))
