"""Find the metadata columns that analysis settings name."""

import math
from collections.abc import Collection

from classifier_core.datasets.dataset import Dataset
from classifier_core.datasets.tables.columns import canonicalize_heading
from classifier_core.evaluation.analysis_settings import AnalysisError, AnalysisSettings
from classifier_core.text import quote_names


def find_heading(name: str, headings: Collection[str]) -> str:
    """Return the heading that ``name`` spells, in any letter case. Raises ``AnalysisError``."""
    if name in headings:
        return name
    for heading in headings:
        if canonicalize_heading(heading) == canonicalize_heading(name):
            return heading
    available = quote_names(headings, 20) or "none"
    raise AnalysisError(f"The images have no column “{name}”. Their columns: {available}.")


def split_cut_points(text: str) -> tuple[str, list[float]]:
    """Split "age:40,60" into a name and numbers. Other text is a name without cut points."""
    name, _, suffix = text.rpartition(":")
    try:
        cut_points = list(map(float, suffix.split(",")))
    except ValueError:
        return text, []
    return (name, cut_points) if name and all(map(math.isfinite, cut_points)) else (text, [])


def find_subgroup_column(text: str, headings: Collection[str]) -> tuple[str, list[float]]:
    """Return the heading and the cut points of an entry of ``AnalysisSettings.by``."""
    name, cut_points = (text, []) if text in headings else split_cut_points(text)
    return find_heading(name, headings), cut_points


def check_headings(headings: Collection[str], settings: AnalysisSettings) -> None:
    """Raise ``AnalysisError`` if ``settings`` name a column that is not among ``headings``."""
    for name in (*settings.score_by, *settings.readers, *settings.baseline_columns):
        find_heading(name, headings)
    for text in settings.by:
        find_subgroup_column(text, headings)


def check_analysis_columns(dataset: Dataset, settings: AnalysisSettings) -> None:
    """Raise ``AnalysisError`` if ``settings`` name a column that ``dataset`` lacks."""
    if settings.by or settings.score_by or settings.readers or settings.baseline_columns:
        headings = {name for item in dataset.items for name in (*item.metadata, *item.columns)}
        check_headings(sorted(headings), settings)
