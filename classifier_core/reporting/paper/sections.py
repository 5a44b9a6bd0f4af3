"""Assemble the paper protocol's results from its own fit, in the layout of the method's paper."""

from collections.abc import Iterator
from functools import partial

from classifier_core.arrays import Array
from classifier_core.classifiers.base import Tuning
from classifier_core.evaluation import scoring
from classifier_core.evaluation.scores import Score
from classifier_core.methods.base import FitDetails, MethodOutput, PaperLayout, format_settings
from classifier_core.reporting import fit_figures, score_figures, wording
from classifier_core.reporting.label_provenance import get_headline_score, is_test_headline
from classifier_core.reporting.paper import tables
from classifier_core.reporting.paper.results import PaperFigure, PaperResults, PaperSection
from classifier_core.reporting.report import PartResult, Report


def get_decision_scores(output: MethodOutput, details: FitDetails) -> Array | None:
    """Return the scores (n_rows, n_classes) behind ``output.labels``; None for a vote."""
    if details.chosen in output.parts:
        return output.parts[str(details.chosen)].scores
    return output.scores.mean(axis=1)


def build_paper_results(
    report: Report, layout: PaperLayout, truth: Array, output: MethodOutput, details: FitDetails
) -> PaperResults:
    """Build the results from the ``output`` and ``details`` of the paper protocol's fit."""
    headline = wording.format_balanced_accuracy(get_headline_score(report))
    subset = "Test" if is_test_headline(report) else "Validation"
    return PaperResults(
        method=report.method,
        title=report.title,
        classes=report.classes,
        folds=report.paper_folds,
        synthetic=report.synthetic,
        validation=report.validation,
        headline=f"{subset} balanced accuracy: {headline}",
        paper_protocol=report.paper_protocol,
        caveat=wording.describe_paper_protocol(report),
        details=details,
        sections=[
            _build_overall_section(report, truth, get_decision_scores(output, details), details),
            *_build_part_sections(report, layout, truth, output, details),
            *_build_fit_sections(details),
        ],
    )


def _build_overall_section(
    report: Report, truth: Array, scores: Array | None, details: FitDetails
) -> PaperSection:
    paper = report.paper_protocol
    confusion = _build_confusion_section(None, paper, truth, scores)
    return PaperSection(
        title=f"The reported result: {details.chosen or report.title}",
        description=f"Predictions pooled over {report.paper_folds} random folds of "
        f"{paper.images:,} images. Means are over classes, so mean recall is balanced accuracy.",
        tables=[
            tables.build_overall_table(paper, report.validation),
            tables.build_class_table(paper, report.validation),
            *confusion.tables,
        ],
        figures=confusion.figures,
    )


def _build_part_sections(
    report: Report, layout: PaperLayout, truth: Array, output: MethodOutput, details: FitDetails
) -> Iterator[PaperSection]:
    parts = {part.name: part for part in report.parts}
    comparison = PaperSection(
        title="The parts of the method",
        description="A validation column holds the score of the same part in validation.",
        tables=[tables.add_validation_column(table, parts) for table in report.paper_tables],
    )
    if len(parts) > 1:
        comparison.tables[:0] = [
            tables.build_part_table(kind, [parts[name] for name in names], layout.has_f1_of_means)
            for kind, names in layout.parts_by_kind.items()
            if names
        ]
        plot = partial(score_figures.plot_parts, report.parts)
        comparison.figures.append(PaperFigure(title="Parts under both protocols", plot=plot))
    if comparison.tables:
        yield comparison
    for name in layout.detailed_parts:
        scores = output.parts[name].scores if layout.has_roc_curves else None
        section = _build_confusion_section(name, parts[name].paper_protocol, truth, scores)
        section.description = _describe_part(parts[name], details.tuning.get(name))
        yield section


def _describe_part(part: PartResult, tuning: Tuning | None) -> str:
    tuned = f" Tuned to {format_settings(tuning.settings)}." if tuning and tuning.trace else ""
    return (
        f"Accuracy {wording.format_percent(part.paper_protocol.accuracy)} and mean recall "
        f"{wording.format_percent(part.paper_protocol.balanced_accuracy)}. In validation, this "
        f"part's mean recall is {wording.format_percent(part.validation.balanced_accuracy)}.{tuned}"
    )


def _build_confusion_section(
    part_name: str | None, score: Score, truth: Array, scores: Array | None
) -> PaperSection:
    """Return the confusion matrix of a part, or of the method, and ROC curves from ``scores``."""
    classes = [row.name for row in score.per_class]
    table = tables.build_confusion_table(part_name, score)
    plot = partial(score_figures.plot_confusion_matrix, classes, score.confusion)
    figures = [PaperFigure(title=table.title, plot=plot, is_table=True)]
    if scores is not None:
        title = f"ROC curves, {part_name}" if part_name else "ROC curves"
        curves = scoring.compute_roc_curves(classes, truth, scores)
        data = tables.build_roc_table(title, part_name or "paper protocol", curves)
        figures.append(
            PaperFigure(title=title, plot=partial(score_figures.plot_roc_curves, curves), data=data)
        )
    return PaperSection(title=part_name or "", description="", tables=[table], figures=figures)


def _build_fit_sections(details: FitDetails) -> Iterator[PaperSection]:
    if inca := details.inca:
        title = "INCA error by feature count"
        plot = partial(fit_figures.plot_inca, inca, [], "Paper protocol")
        yield PaperSection(
            title="Feature selection",
            description=f"INCA selected {inca.chosen:,} features, at the minimum of its error.",
            figures=[
                PaperFigure(title=title, plot=plot, data=tables.build_inca_table(title, inca))
            ],
        )
    section = PaperSection(
        title="What this fit chose",
        description="It saw every image. The stored model comes from another fit, and may differ.",
    )
    if details.tuning:
        section.tables.append(tables.build_hyperparameter_table(details.tuning))
    if details.facts:
        section.tables.append(tables.build_fact_table(details.facts))
    if traces := {name: tuning.trace for name, tuning in details.tuning.items() if tuning.trace}:
        title = "Tuning error by evaluation"
        data = tables.build_tuning_table(title, traces)
        plot = partial(fit_figures.plot_tuning, traces)
        section.figures.append(PaperFigure(title=title, plot=plot, data=data))
    if section.tables:
        yield section
