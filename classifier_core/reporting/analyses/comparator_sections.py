"""The section that compares the model with readers, other scores and metadata."""

from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.comparators import Comparator
from classifier_core.evaluation.scores import Estimate
from classifier_core.formatting import format_list
from classifier_core.reporting.analyses.exhibits import (
    AnalysisFigure,
    AnalysisSection,
    AnalysisTable,
    Column,
    Scale,
    format_estimate,
)
from classifier_core.reporting.analyses.measures import (
    MEASURE_TITLES,
    build_measure_columns,
    get_scale,
    list_measures,
)

_KAPPAS = {
    "reader_truth": "Reader and reference",
    "model_truth": "Model and reference",
    "reader_model": "Reader and model",
}
_UNDEFINED = Estimate(value=None, interval=None)


def _format_comparator_name(comparator: Comparator) -> str:
    return f"{comparator.name} alone" if comparator.kind == "metadata" else comparator.name


def _describe_comparators(analyses: Analyses) -> str:
    sentences = []
    if analyses.comparators:
        names = format_list([row.name for row in analyses.comparators])
        sentences.append(f"The model was compared with {names}, on the images that each rated.")
    if any(row.kind == "score" for row in analyses.comparators):
        sentences.append("A higher score was taken to favour the positive class.")
    if baseline := analyses.metadata_baseline:
        folds = (
            "on the same folds as the image model"
            if analyses.has_validation_folds
            else "within these images, by grouped five-fold cross-validation"
        )
        sentences.append(
            f"A logistic regression on {baseline.name}, without the image, was validated {folds} "
            "(L2 penalty, equal class weights, numbers as linear terms, missing numbers replaced "
            "by the training median with an indicator)."
        )
    sentences.append(
        "Differences are paired, with intervals from a cluster jackknife, and are not "
        "adjusted for multiple comparisons."
    )
    return " ".join(sentences)


def build_comparators(analyses: Analyses) -> AnalysisSection:
    section = AnalysisSection("comparators", "Readers and baselines")
    rows = [*analyses.comparators, *filter(None, [analyses.metadata_baseline])]
    if not rows:
        return section
    section.method = _describe_comparators(analyses)
    names = Column("Compared with", list(map(_format_comparator_name, rows)))
    section.tables["comparators"] = AnalysisTable(
        "Each comparator, and the model on the same images",
        [
            Column(
                "Rated by", [n for row in rows for n in (_format_comparator_name(row), "Model")]
            ),
            Column("Images", [row.image_count for row in rows for _ in range(2)]),
            *build_measure_columns(analyses, [p for r in rows for p in (r.performance, r.model)]),
        ],
    )
    differences = [
        Column(
            MEASURE_TITLES[name] + ("" if name == "auc" else ", points"),
            [row.differences.get(name, _UNDEFINED) for row in rows],
            "decimal" if name == "auc" else "points",
        )
        for name in list_measures(analyses)
    ]
    section.tables["paired-differences"] = AnalysisTable(
        "Paired differences: the model minus the comparator", [names, *differences]
    )
    if readers := [row for row in rows if row.kappas]:
        kappas = [Column(t, [r.kappas[k] for r in readers], "decimal") for k, t in _KAPPAS.items()]
        section.tables["kappa"] = AnalysisTable(
            "Agreement (Cohen's kappa)", [Column("Reader", [r.name for r in readers]), *kappas]
        )
    for row in rows:
        measure = next(m for m in ("auc", "balanced_accuracy", "accuracy") if m in row.differences)
        title = "AUC" if measure == "auc" else MEASURE_TITLES[measure].lower()
        own, other = (
            format_estimate(Estimate(value=getattr(p, measure), interval=None), get_scale(measure))
            for p in (row.model, row.performance)
        )
        scale: Scale = "decimal" if measure == "auc" else "points"
        section.result += (
            f"On {row.image_count:,} images, the model's {title} was {own} against {other} for "
            f"{_format_comparator_name(row)}, "
            f"a difference{'' if measure == 'auc' else ' in points'} of "
            f"{format_estimate(row.differences[measure], scale, '95% CI ')}. "
        )
    if any(row.model_roc for row in rows):
        section.figures["comparators-roc"] = AnalysisFigure(
            "ROC curves, each on the images that were rated. A reader is a point, with the 95% "
            "confidence intervals of its sensitivity and specificity.",
            lambda figures: figures.plot_comparators(rows),
        )
    return section
