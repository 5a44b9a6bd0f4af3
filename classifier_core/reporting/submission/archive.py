"""Assemble the submission package from a result directory."""

import hashlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import ValidationError

from classifier_core.errors import PatchlensError
from classifier_core.progress import Progress, ignore_progress
from classifier_core.reporting.archives import encode_for_spreadsheet
from classifier_core.reporting.predictions import GLOSSARY_FILE
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import STUDY_FILE, Study
from classifier_core.reporting.style import apply_style, encode_figure
from classifier_core.reporting.submission.checklist import build_checklist
from classifier_core.reporting.submission.exhibits import (
    list_package_figures,
    list_package_tables,
    number_exhibits,
)
from classifier_core.reporting.submission.manuscript import Manuscript
from classifier_core.reporting.wording import SYNTHETIC_WARNING

_REQUIRED_FILES = {
    "predictions.csv": "predictions.csv",
    "settings.json": "reproduce/settings.json",
    "report.json": "reproduce/report.json",
    "tables/folds.csv": "reproduce/folds.csv",
    "tables/left-out.csv": "reproduce/left-out.csv",
}
_OPTIONAL_FILES = ("test-predictions.csv", "findings.csv", "test-findings.csv", GLOSSARY_FILE)
_FINDINGS_LINE = "findings.csv      Each finding's truth and probability for the same images.\n"
_README = """\
Submission package
{origin}
{warning}
manuscript.docx   Methods, results, and the main tables and figures. Complete the highlighted text.
supplement.docx   The other tables and figures.
checklist.docx    The topics of CLAIM 2024 and TRIPOD+AI. Complete the highlighted text.
figures/          Each figure as vector PDF and as 300 dpi PNG.
tables/           Each table as CSV.
predictions.csv   Each cross-validated image, with its metadata. A test set has its own file.
{findings}reproduce/        The settings, folds, exclusions and every score.
SHA256SUMS        A checksum of each file.

The predictions and reproduce/ hold file names, patient identifiers and metadata. Check that you
may share them. The package holds neither images nor the model.

To repeat the run, install these versions, and give the same image files and label table:

    patchlens train {datasets} --settings reproduce/settings.json --out repeated
    patchlens package repeated

{versions}

Seed: {seed}
Data fingerprint (SHA-256 of the pixels, labels, groups and split), which the repeat must equal:
{fingerprint}
"""


def write_package(directory: Path, path: Path, progress: Progress = ignore_progress) -> None:
    """Write the zip ``path`` from the output ``directory`` of a run. Raises ``PatchlensError``."""
    try:
        files = {
            target: (directory / name).read_bytes() for name, target in _REQUIRED_FILES.items()
        }
        report = Report.model_validate_json(files["reproduce/report.json"])
        study = Study.model_validate_json((directory / STUDY_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValidationError) as error:
        raise PatchlensError(
            f"{directory} is not the whole result of a run: it needs {STUDY_FILE}, "
            f"{', '.join(_REQUIRED_FILES)}, as `patchlens train` wrote them. For a result of an "
            "earlier release, train again with --settings and its settings.json."
        ) from error
    for name in _OPTIONAL_FILES:
        if (directory / name).exists():
            files[name] = (directory / name).read_bytes()
    report.cohort.flow = study.flow
    files |= _render_files(report, study, progress)
    files = {name: encode_for_spreadsheet(name, content) for name, content in files.items()}
    checksums = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    files["SHA256SUMS"] = "".join(checksums).encode()
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name in sorted(files):
            archive.writestr(name, files[name])


def _render_files(report: Report, study: Study, progress: Progress) -> dict[str, bytes]:
    def format_stem(number: str, name: str) -> str:
        return f"{number.lower().replace(' ', '-')}-{name}"

    tables = number_exhibits("Table", list_package_tables(report, study))
    figures = number_exhibits("Figure", list_package_figures(report, study))
    files = {f"tables/{format_stem(n, table.name)}.csv": table.csv for n, table in tables.items()}
    pngs = {}
    for done, (number, exhibit) in enumerate(figures.items()):
        progress(done / (len(figures) + 1))
        stem = f"figures/{format_stem(number, exhibit.name)}"
        with apply_style():
            figure = exhibit.plot()
            files[f"{stem}.pdf"] = encode_figure(figure, "pdf")
            files[f"{stem}.png"] = pngs[number] = encode_figure(figure, "png")
    manuscript = Manuscript(report, study, tables, figures, pngs)
    readme = _README.format(
        origin=study.origin.describe_run(),
        datasets=" ".join(f"DATASET{n + 1}" for n in range(len(report.cohort.datasets)))
        or "DATASET",
        warning=f"\n{SYNTHETIC_WARNING}\n" if report.synthetic else "",
        versions="\n".join(f"{name} {v}" for name, v in report.provenance.versions.items()),
        findings=_FINDINGS_LINE if report.findings else "",
        seed=report.settings["seed"],
        fingerprint=report.provenance.fingerprint,
    )
    checklist = build_checklist(report, study, manuscript.references)
    return files | {
        "README.txt": readme.encode(),
        "manuscript.docx": manuscript.encode_main_text(),
        "supplement.docx": manuscript.encode_supplement(),
        "checklist.docx": manuscript.encode_checklist(checklist),
    }
