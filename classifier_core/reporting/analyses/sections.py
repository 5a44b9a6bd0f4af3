"""Present ``Analyses`` as sections of tables, figures and sentences."""

from dataclasses import replace

from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.scores import Estimate
from classifier_core.evaluation.units import UnitScore
from classifier_core.formatting import format_list
from classifier_core.reporting.analyses.comparator_sections import build_comparators
from classifier_core.reporting.analyses.exhibits import (
    AnalysisFigure,
    AnalysisSection,
    AnalysisTable,
    Column,
    format_estimate,
)
from classifier_core.reporting.analyses.measures import (
    MEASURE_TITLES,
    build_measure_columns,
    describe_measures,
    get_scale,
    list_measures,
)
from classifier_core.reporting.wording import get_unit_noun

_AGGREGATIONS = {"mean": "mean", "max": "maximum"}
_TABULATED_THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def build_subgroups(analyses: Analyses) -> AnalysisSection:
    section = AnalysisSection(
        "subgroups", "Subgroups", is_requested=bool(analyses.analysis_settings.by)
    )
    if not (analyses.subgroups and (overall := analyses.overall)):
        return section
    section.method = (
        f"The predictions were scored by {format_list(list(analyses.subgroups))}. Numbers were "
        "binned as shown, and missing values form their own subgroup. The intervals are not "
        "adjusted for multiple comparisons, and differences between subgroups were not tested."
    )
    measures = list_measures(analyses)
    summary_measure = "auc" if "auc" in measures else "balanced_accuracy"
    positives = analyses.analysis_settings.positive_class
    scope = f", for “{format_list(positives, 'or')}”" if overall.finding_aucs and positives else ""
    for number, (column, rows) in enumerate(analyses.subgroups.items(), start=1):
        has_all_classes = all(row.class_count == overall.class_count for row in rows)
        shows_classes = overall.class_count > 2 and not has_all_classes
        if overall.finding_aucs:
            section.tables[f"subgroups-{number}-findings"] = AnalysisTable(
                f"By {column}: the AUC of each finding",
                [
                    Column(column, [row.value for row in rows]),
                    Column("Images", [row.image_count for row in rows]),
                    *(
                        Column(name, [row.finding_aucs[name] for row in rows], "decimal")
                        for name in overall.finding_aucs
                    ),
                ],
            )
        section.tables[f"subgroups-{number}"] = AnalysisTable(
            f"By {column}{scope}",
            [
                Column(column, [row.value for row in rows]),
                Column("Images", [row.image_count for row in rows]),
                Column("Positive images", [row.positive_count for row in rows]),
                Column(
                    get_unit_noun(analyses, plural=True).capitalize(),
                    [row.patient_count for row in rows],
                ),
                Column("Classes present", [r.class_count if shows_classes else None for r in rows]),
                *build_measure_columns(analyses, rows),
            ],
        )
        bounded = [row for row in rows if row.intervals.get(summary_measure)]
        if len(bounded) > 1:
            bounded.sort(key=lambda row: getattr(row, summary_measure))
            lowest, highest = (
                format_estimate(
                    row.get_estimate(summary_measure), get_scale(summary_measure), "95% CI "
                )
                + f" for “{row.value}”"
                for row in (bounded[0], bounded[-1])
            )
            title = "the AUC" if summary_measure == "auc" else "balanced accuracy"
            section.result += f"By {column}{scope}, {title} ranged from {lowest} to {highest}. "
    section.notes.append(
        "A dash marks a measure that the subgroup's classes leave undefined. A score without an "
        f"interval rests on fewer than five {get_unit_noun(analyses, plural=True)}. One "
        f"{get_unit_noun(analyses)} can be in several subgroups."
    )
    titles = {name: MEASURE_TITLES[name] for name in measures[:3]}
    section.figures["forest-plot"] = AnalysisFigure(
        "Scores by subgroup, with 95% confidence intervals and the number of images. The dashed "
        "line is the score of all images. An open marker has too small a sample for an interval.",
        lambda figures: figures.plot_forest(overall, analyses.subgroups, titles),
    )
    return section


def _get_unit_name(analyses: Analyses, score: UnitScore) -> str:
    return score.column or get_unit_noun(analyses)


def _list_unit_notes(analyses: Analyses, score: UnitScore) -> list[str]:
    notes = []
    if score.mixed_count and analyses.analysis_settings.positive_class:
        notes.append(
            f"{score.mixed_count:,} have both positive and negative images, and count as positive."
        )
    elif score.mixed_count:
        notes.append(
            f"{score.mixed_count:,} have images of several classes, and so no single true class. "
            "They are left out; with positive classes chosen, they are scored."
        )
    if score.unassigned_image_count:
        notes.append(f"{score.unassigned_image_count:,} images have no value, and are left out.")
    if verdicts := score.verdicts:
        text = (
            f"the stored model gives a verdict for {verdicts.answered_count:,} of the "
            f"{verdicts.unit_count:,} with one true class"
        )
        if verdicts.answered_count:
            error = Estimate(
                value=verdicts.wrong_count / verdicts.answered_count,
                interval=verdicts.error_interval,
            )
            text += f", with an error of {format_estimate(error, label='95% CI ')}"
        notes.append(f"{text}.")
    return [f"By {_get_unit_name(analyses, score)}: {note}" for note in notes]


def _build_units(analyses: Analyses) -> AnalysisSection:
    section = AnalysisSection("unit_scores", f"By {get_unit_noun(analyses)}")
    if not analyses.unit_scores:
        return section
    deployed = analyses.deployed_aggregation
    names = format_list([_get_unit_name(analyses, score) for score in analyses.unit_scores])
    section.title = f"By {names}"
    section.method = (
        f"To score by {names}, the calibrated "
        "probabilities of the distinct images were combined by their mean and by their maximum, "
        "and the most probable class was taken, without abstention. "
    ) + (
        f"The stored model uses the {_AGGREGATIONS[deployed]}."
        if deployed
        else "The stored model gives no such verdict."
    )
    rows = [
        (score, *item) for score in analyses.unit_scores for item in score.by_aggregation.items()
    ]
    section.tables["unit-scores"] = AnalysisTable(
        "One prediction for each unit",
        [
            Column("Unit", [_get_unit_name(analyses, score) for score, _, _ in rows]),
            Column(
                "Combined by",
                [_AGGREGATIONS[k] + (" (deployed)" if k == deployed else "") for _, k, _ in rows],
            ),
            Column("Units", [score.unit_count for score, _, _ in rows]),
            Column("Positive units", [row.positive_count for _, _, row in rows]),
            Column("Images", [score.image_count for score, _, _ in rows]),
            *build_measure_columns(analyses, [row for _, _, row in rows]),
        ],
    )
    section.notes.append(
        "The most probable class follows the classes' frequencies, so a rare class is found less "
        "often here than by the images' own decisions, which may weigh the classes equally."
    )
    for score in analyses.unit_scores:
        section.notes += _list_unit_notes(analyses, score)
        count = f"n = {score.unit_count:,}"
        if score.mixed_count and not analyses.analysis_settings.positive_class:
            count += f", without {score.mixed_count:,} that had several classes"
        # Without a deployed rule, nothing singles out one aggregation.
        results = "; ".join(
            f"the {_AGGREGATIONS[name]} gave {describe_measures(analyses, performance)}"
            for name, performance in score.by_aggregation.items()
            if deployed in (None, name)
        )
        section.result += f"By {_get_unit_name(analyses, score)} ({count}), {results}. "
    return section


def _add_predictive_values(section: AnalysisSection, analyses: Analyses) -> None:
    rows = analyses.predictive_values
    prevalence = f"{100 * rows[0].prevalence:g}%"
    section.method += (
        f" Predictive values at a prevalence of {prevalence} follow from Bayes' rule, assuming "
        "the same sensitivity and specificity, whose intervals were combined on the log "
        "likelihood ratio."
    )
    section.tables["predictive-values"] = AnalysisTable(
        f"At a prevalence of {prevalence}",
        [
            Column("Decision", ["At the target" if r.at_target else "Default" for r in rows]),
            Column("Positive predictive value", [row.positive_predictive_value for row in rows]),
            Column("Negative predictive value", [row.negative_predictive_value for row in rows]),
            Column("Missed per 1,000", [row.effect.false_negatives for row in rows]),
            Column("False alarms per 1,000", [row.effect.false_positives for row in rows]),
        ],
    )
    positive, negative = (
        format_estimate(estimate, label="95% CI ")
        for estimate in (rows[-1].positive_predictive_value, rows[-1].negative_predictive_value)
    )
    section.result += (
        f"At a prevalence of {prevalence}{' and the target sensitivity' * rows[-1].at_target}, "
        f"the positive predictive value would be {positive}, and the negative {negative}. "
    )


def _build_clinical_utility(analyses: Analyses) -> AnalysisSection:
    section = AnalysisSection("decision_curve", "Calibration and clinical usefulness")
    if not (calibration := analyses.calibration_curve):
        return section
    fit = calibration.fit
    section.method = (
        "The calibration intercept and slope come from logistic regressions of the outcome on the "
        "logit of the probability. Net benefit was computed per image, at the prevalence of the "
        "scored images. Both have cluster-robust intervals."
    )
    section.tables["calibration"] = AnalysisTable(
        "Calibration of the positive probability",
        [
            Column("Measure", ["Intercept (ideally 0)", "Slope (ideally 1)"]),
            Column("Value", [fit.intercept, fit.slope], "decimal"),
        ],
    )
    if fit.slope.value is None:
        section.notes.append(
            "No slope exists: the probabilities are constant, or separate the classes."
        )
    else:
        intercept, slope = (
            format_estimate(e, "decimal", "95% CI ") for e in (fit.intercept, fit.slope)
        )
        section.result = f"The calibration intercept was {intercept}, and the slope {slope}. "
    points = [p for p in analyses.decision_curve if p.threshold in _TABULATED_THRESHOLDS]
    section.tables["net-benefit"] = AnalysisTable(
        "Net benefit",
        [
            Column("Threshold probability", [f"{point.threshold:.0%}" for point in points]),
            Column("Model", [point.model for point in points], "decimal"),
            Column(
                "Act on all",
                [Estimate(value=p.treat_all, interval=None) for p in points],
                "decimal",
            ),
        ],
    )
    section.figures["decision-curve"] = AnalysisFigure(
        "Decision curve: the net benefit of acting on images whose probability reaches a "
        "threshold, with a pointwise 95% confidence band. The model helps where it is highest.",
        lambda figures: figures.plot_decision_curve(analyses.decision_curve),
    )
    if analyses.predictive_values:
        _add_predictive_values(section, analyses)
    return section


def _build_learning_curve(analyses: Analyses) -> AnalysisSection:
    section = AnalysisSection("learning_curve", "Learning curve")
    if not (points := analyses.learning_curve):
        return section
    has_ids = analyses.overall and analyses.overall.patient_count
    unit = get_unit_noun(analyses, plural=True).capitalize() if has_ids else "Independent images"
    section.method = (
        f"For the learning curve, the method was fitted again on one nested, stratified sample of "
        f"each fold's training {unit.lower()} for each size, and scored on the whole held-out fold."
    )
    section.result = "Balanced accuracy was {}. ".format(
        format_list(
            [
                f"{format_estimate(point.balanced_accuracy, label='95% CI ')} with "
                f"{point.group_count:,} training {unit.lower()}"
                for point in points[-2:]
            ]
        )
    )
    section.tables["learning-curve"] = AnalysisTable(
        "By the size of the training set (mean over the folds)",
        [
            Column(unit, [point.group_count for point in points]),
            Column("Images", [point.image_count for point in points]),
            Column("Balanced accuracy", [point.balanced_accuracy for point in points]),
        ],
    )
    section.figures["learning-curve"] = AnalysisFigure(
        "Learning curve, with 95% confidence intervals. If it still rises, more data would help.",
        lambda figures: figures.plot_learning_curve(points, unit),
    )
    return section


def list_sections(analyses: Analyses) -> list[AnalysisSection]:
    """Return the sections that have a result, or a reason why they have none."""
    builders = (build_subgroups, _build_units, build_comparators, _build_clinical_utility)
    sections = [build(analyses) for build in (*builders, _build_learning_curve)]
    for section in sections:
        section.notes += analyses.analysis_notes.get(section.name, [])
        section.result = section.result.strip()
    return [section for section in sections if section.tables or section.notes]


def _mark_test_set(text: str) -> str:
    return text and f"On the test set: {text[0].lower()}{text[1:]}"


def list_report_sections(report: Analyses) -> list[AnalysisSection]:
    """Return the sections of a report, followed by those of its test set, if it has one."""
    sections = list_sections(report)
    methods = {section.method for section in sections}
    for section in list_sections(getattr(report, "test_analyses", None) or Analyses()):
        tables = {
            f"test-{name}": replace(table, title=f"Test set. {table.title}")
            for name, table in section.tables.items()
        }
        figures = {
            f"test-{name}": replace(figure, caption=f"Test set. {figure.caption}")
            for name, figure in section.figures.items()
        }
        test_section = replace(
            section,
            name=f"test_{section.name}",
            title=f"{section.title}: test set",
            method="" if section.method in methods else _mark_test_set(section.method),
            result=_mark_test_set(section.result),
            tables=tables,
            figures=figures,
        )
        sections.append(test_section)
    return sections
