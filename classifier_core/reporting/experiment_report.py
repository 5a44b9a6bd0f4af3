"""The result of an experiment, as stored in experiment.json, and its formatted tables."""

import statistics
from typing import Any

from pydantic import BaseModel, computed_field

from classifier_core.evaluation.intervals import Interval
from classifier_core.format_migrations import FORMAT_VERSION
from classifier_core.methods.base import ResultTable
from classifier_core.reporting.wording import format_interval, format_percent

REPORT_FILE = "experiment.json"


class SeedResult(BaseModel):
    """The scores of one variant with one seed. Those without a prefix are the validation's."""

    seed: int
    balanced_accuracy: float
    paper_accuracy: float
    accuracy: float
    macro_f1: float
    paper_balanced_accuracy: float
    #: The paper-protocol accuracy of each layer, classifier and vote.
    paper_parts: dict[str, float]


METRICS = [name for name, field in SeedResult.model_fields.items() if field.annotation is float]


class VariantResult(BaseModel):
    name: str
    #: The settings with which a run repeats the first seed.
    settings: dict[str, Any]
    part: str | None
    #: The 95% interval of the mean balanced accuracy.
    interval: Interval | None
    results: list[SeedResult]

    def list_values(self, metric: str) -> list[float]:
        return [getattr(result, metric) for result in self.results]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mean(self) -> dict[str, float]:
        return {metric: statistics.mean(self.list_values(metric)) for metric in METRICS}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def standard_deviation(self) -> dict[str, float | None]:
        """The sample standard deviation over seeds; None with one seed."""
        return {
            metric: statistics.stdev(self.list_values(metric)) if len(self.results) > 1 else None
            for metric in METRICS
        }

    def format_metric(self, metric: str) -> str:
        """Format the mean and standard deviation, as in "87.0% ± 1.2"."""
        deviation = self.standard_deviation[metric]
        suffix = "" if deviation is None else f" ± {100 * deviation:.1f}"
        return format_percent(self.mean[metric]) + suffix


class PairedDifference(BaseModel):
    """The mean balanced accuracy of ``variant`` minus that of ``baseline``."""

    variant: str
    baseline: str
    gap: float
    #: All the intervals of an experiment hold together with a probability of 95%.
    interval: Interval | None

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "Sample too small"
        low, high = self.interval
        return "Better" if low > 0 else "Worse" if high < 0 else "Could be noise"


class AblationResult(BaseModel):
    title: str
    variants: list[str]
    plots_parts: bool


class ExperimentReport(BaseModel):
    format_version: int = FORMAT_VERSION
    title: str
    seeds: list[int]
    image_count: int
    group_count: int
    #: Whether every image had a patient or specimen id. If not, the scores are per image.
    grouped: bool
    synthetic: bool
    variants: list[VariantResult]
    differences: list[PairedDifference]
    ablations: dict[str, AblationResult]
    #: Each figure's title, by its file name without extension.
    figures: dict[str, str] = {}

    def describe_protocol(self) -> str:
        cohort = (
            f"{self.image_count:,} images, with their {self.group_count:,} patients or specimens "
            "held out whole"
            if self.grouped
            else f"{self.image_count:,} images. Some have no patient id, so the scores are per "
            "image, and may not hold on new patients"
        )
        repeats = (
            f"Scores are the mean ± standard deviation over {len(self.seeds)} seeds."
            if len(self.seeds) > 1
            else "Scores come from one seed, and may change with another."
        )
        return f"Every variant was validated on the same {cohort}. {repeats}"

    def describe_correction(self) -> str:
        return (
            "Differences in balanced accuracy, in points, paired by patient and seed. The "
            f"intervals are corrected for the number of comparisons, {len(self.differences)} "
            "(Bonferroni), so they hold together with 95% confidence. Seeds are averaged, and do "
            "not count as more patients."
        )

    def build_score_table(self) -> ResultTable:
        return ResultTable(
            title="Scores",
            columns=["Variant", "Balanced accuracy", "95% interval", "Paper-protocol accuracy"],
            rows=[
                [
                    variant.name,
                    variant.format_metric("balanced_accuracy"),
                    format_interval(variant.interval),
                    variant.format_metric("paper_accuracy"),
                ]
                for variant in self.variants
            ],
        )

    def build_difference_table(self) -> ResultTable:
        return ResultTable(
            title="Paired differences",
            columns=["Comparison", "Difference", "Corrected interval", "Verdict"],
            rows=[
                [
                    f"{each.variant} against {each.baseline}",
                    _format_points(each.gap),
                    " to ".join(map(_format_points, each.interval or ())) or "–",
                    each.verdict,
                ]
                for each in self.differences
            ],
        )


def _format_points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}"
