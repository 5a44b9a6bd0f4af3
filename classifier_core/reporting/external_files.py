"""The sentences, tables, figures and files of an external validation."""

from pathlib import Path

from classifier_core.evaluation.scores import Estimate
from classifier_core.reporting import wording
from classifier_core.reporting.analyses.exhibits import (
    AnalysisFigure,
    AnalysisSection,
    AnalysisTable,
    Column,
    format_estimate,
)
from classifier_core.reporting.analyses.files import load_drawings, write_section_files
from classifier_core.reporting.analyses.sections import list_sections
from classifier_core.reporting.external_report import ExternalReport
from classifier_core.reporting.html import render_page
from classifier_core.reporting.predictions import write_predictions
from classifier_core.reporting.targets import describe_findings
from classifier_core.text import format_count


def describe_abstention(report: ExternalReport) -> str:
    if (result := report.abstention) is None:
        return ""
    text = (
        f"It would give no label for {format_estimate(result.rate, label='95% CI ')} of the images."
    )
    if result.answered_count:
        text += (
            f" Of the {result.answered_count:,} labels that it would give, "
            f"{format_estimate(result.error, label='95% CI ')} are wrong."
        )
    return text


def describe_external_report(report: ExternalReport) -> list[str]:
    """Return the score, and then every caveat."""
    images = format_count(report.test.images, "image")
    sentences = [f"Balanced accuracy on {images}: {wording.format_balanced_accuracy(report.test)}."]
    if report.findings and report.findings.macro_auc is not None:
        sentences = [
            f"On {images}, {describe_findings(report.findings)}",
            f"The other scores are for “{report.classes[0]}” against “{report.classes[1]}”.",
            *sentences,
        ]
    sentences += wording.describe_external_diagnostic(report.binary)
    if report.ordinal:
        kappa = format_estimate(report.ordinal.quadratic_kappa, "decimal", "95% CI ")
        sentences.append(f"The quadratic weighted kappa is {kappa}.")
    if missing := report.missing_classes:
        class_count = len(report.classes)
        sentences.append(
            f"This validation is partial: it covers {class_count - len(missing)} of the model's "
            f"{class_count} classes. Not tested: {', '.join(missing)}."
        )
    unsure, unfamiliar = map(wording.format_percent, (report.unsure, report.unfamiliar))
    sentences.append(f"In use, {unsure} of them would be unsure and {unfamiliar} unfamiliar.")
    exclusions = [
        (len(report.seen_in_training), "image", "that the model was trained on"),
        (len(report.shared_patient_files), "other image", "of the same patients"),
        (
            report.scale_mismatch_count,
            "image",
            "with values that cannot be mapped to the model's scale",
        ),
        *(
            (n, "image", f"of {name}, unknown to the model")
            for name, n in report.unknown_classes.items()
        ),
    ]
    sentences += [f"Not scored: {format_count(n, noun)} {why}." for n, noun, why in exclusions if n]
    if report.patient_check == "none":
        sentences.append(
            "Patients were not checked: a model file holds no patient ids. If this dataset has "
            "other images of the training patients, the score is too high."
        )
    elif report.patient_check == "partial":
        sentences.append("Images without a patient id could not be checked for shared patients.")
    return sentences


def _build_score_tables(report: ExternalReport) -> dict[str, AnalysisTable]:
    def wrap_values(name: str) -> list[Estimate]:
        return [Estimate(value=getattr(row, name), interval=None) for row in rows]

    rows, confusion = report.test.per_class, report.test.confusion
    return {
        "classes": AnalysisTable(
            "By class",
            [
                Column("Class", list(report.classes)),
                Column("Images", [row.images for row in rows]),
                Column("Sensitivity", [row.sensitivity for row in rows]),
                Column("Positive predictive value", wrap_values("precision")),
                Column("AUC", wrap_values("auc"), "decimal"),
            ],
        ),
        "confusion": AnalysisTable(
            "Confusion matrix",
            [
                Column("True class", list(report.classes)),
                *(
                    Column(name, [row[k] for row in confusion])
                    for k, name in enumerate(report.classes)
                ),
            ],
        ),
    }


def build_overview(report: ExternalReport) -> AnalysisSection:
    """Return the tables and figures that a run has on its own result pages."""
    section = AnalysisSection("overview", "Scores")
    section.method = (
        "The stored model classified the images without any refitting. Every score counts the "
        "images on which it would abstain too."
    )
    if report.findings:
        rows = report.findings.per_finding
        section.tables["findings"] = AnalysisTable(
            "By finding",
            [
                Column("Finding", [row.name for row in rows]),
                Column("Images", [row.images for row in rows]),
                Column("Positive images", [row.positive_images for row in rows]),
                Column("AUC", [row.auc for row in rows], "decimal"),
            ],
        )
    if ordinal := report.ordinal:
        section.tables["grades"] = AnalysisTable(
            "Agreement of the grades",
            [
                Column("Weights", ["Quadratic", "Linear"]),
                Column("Kappa", [ordinal.quadratic_kappa, ordinal.linear_kappa], "decimal"),
            ],
        )
    section.tables |= _build_score_tables(report)
    section.notes += filter(None, [describe_abstention(report)])
    section.figures["confusion"] = AnalysisFigure(
        "Images by true and predicted class, shaded by share of the true class.",
        lambda figures: figures.plot_confusion_matrix(report.classes, report.test.confusion),
    )
    if report.roc:
        section.figures["roc"] = AnalysisFigure(
            "ROC curves, each class against the rest.",
            lambda figures: figures.plot_roc_curves(report.roc),
        )
    if reliability := report.reliability:
        section.figures["reliability"] = AnalysisFigure(
            f"Calibration: the stated probability against the share right. The Brier score is "
            f"{reliability.brier:.3f}, and the expected calibration error "
            f"{reliability.expected_calibration_error:.3f}.",
            lambda figures: figures.plot_reliability(reliability),
        )
    return section


def list_external_sections(report: ExternalReport) -> list[AnalysisSection]:
    sections = [build_overview(report), *list_sections(report)]
    for section in sections:
        section.is_requested = True
    return sections


def write_external_result(
    report: ExternalReport, directory: Path, title: str, png: bool = False
) -> None:
    """Write report.json, report.html, the predictions, tables/ and figures/."""
    sections = list_external_sections(report)
    write_section_files(sections, directory, png)
    page = render_page(
        "external.html",
        title=title,
        sentences=describe_external_report(report),
        sections=sections,
        drawings=load_drawings(sections, directory / "figures"),
    )
    (directory / "report.html").write_text(page, encoding="utf-8")
    (directory / "report.json").write_text(report.model_dump_json(), encoding="utf-8")
    if report.scored_images:
        write_predictions(directory, report.scored_images)
