"""The measures that every section of the analyses shows."""

from collections.abc import Sequence

from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.performance import Performance
from classifier_core.formatting import format_list
from classifier_core.reporting.analyses.exhibits import (
    Column,
    Scale,
    format_estimate,
)

MEASURE_TITLES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
}


def get_scale(measure: str) -> Scale:
    return "decimal" if measure == "auc" else "percent"


def list_measures(analyses: Analyses) -> list[str]:
    if analyses.analysis_settings.positive_class:
        return ["sensitivity", "specificity", "auc", "balanced_accuracy"]
    return ["balanced_accuracy", "accuracy"]


def build_measure_columns(analyses: Analyses, rows: Sequence[Performance]) -> list[Column]:
    return [
        Column(MEASURE_TITLES[name], [row.get_estimate(name) for row in rows], get_scale(name))
        for name in list_measures(analyses)
    ]


def describe_measures(analyses: Analyses, performance: Performance) -> str:
    return format_list(
        [
            f"{'AUC' if name == 'auc' else MEASURE_TITLES[name].lower()} "
            + format_estimate(performance.get_estimate(name), get_scale(name), "95% CI ")
            for name in list_measures(analyses)[:3]
            if getattr(performance, name) is not None
        ]
    )
