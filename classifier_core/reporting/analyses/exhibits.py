"""The parts of an analysis that pages, reports and downloads share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Literal, NamedTuple

from classifier_core.evaluation.scores import Estimate
from classifier_core.methods.base import ResultTable
from classifier_core.reporting.spreadsheet import encode_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scale = Literal["percent", "points", "decimal"]
Cell = str | int | Estimate | None


def format_estimate(estimate: Estimate, scale: Scale = "percent", label: str = "") -> str:
    """Format a value with its bounds in brackets, after a ``label`` such as "95% CI "."""

    def format_number(value: float) -> str:
        text = f"{value:z.3f}" if scale == "decimal" else f"{100 * value:z.1f}"
        return text.replace("-", "−")

    if estimate.value is None:
        return "–"
    text = format_number(estimate.value) + ("%" if scale == "percent" else "")
    if estimate.interval is None:
        return text
    separator = " to " if scale == "points" or estimate.interval[0] < 0 else "–"
    return f"{text} ({label}{separator.join(map(format_number, estimate.interval))})"


class Column(NamedTuple):
    title: str
    cells: Sequence[Cell]
    scale: Scale = "percent"


class _TextTable(ResultTable):
    @property
    def ends_with_text(self) -> bool:
        return False


@dataclass(frozen=True)
class AnalysisTable:
    """A column whose cells are all undefined is omitted."""

    title: str
    columns: list[Column]

    def _list_defined_columns(self) -> list[Column]:
        return [
            column
            for column in self.columns
            if any(getattr(cell, "value", cell) is not None for cell in column.cells)
        ]

    @property
    def display(self) -> ResultTable:
        """The table with each estimate and its interval as one cell of text."""
        columns = self._list_defined_columns()
        cells = (
            [format_estimate(c, scale) if isinstance(c, Estimate) else c for c in column_cells]
            for _, column_cells, scale in columns
        )
        return _TextTable(
            title=self.title,
            columns=[column.title for column in columns],
            rows=list(map(list, zip(*cells, strict=True))),
        )

    def encode_csv(self) -> bytes:
        """Return the table with fractions, and a column for each bound."""
        header: list[str] = []
        columns: list[list[object]] = []
        for title, cells, _ in self._list_defined_columns():
            if estimates := [cell for cell in cells if isinstance(cell, Estimate)]:
                title = title.removesuffix(", points")
                header += [title, f"{title}, 95% CI lower", f"{title}, 95% CI upper"]
                rows = ((e.value, *(e.interval or (None, None))) for e in estimates)
                columns += map(list, zip(*rows, strict=True))
            else:
                header.append(title)
                columns.append(list(cells))
        return encode_csv(header, zip(*columns, strict=True))


@dataclass(frozen=True)
class AnalysisFigure:
    caption: str
    #: Receives the module ``figures``, which is imported late because it loads matplotlib.
    draw: "Callable[[ModuleType], Figure]"

    def plot_figure(self) -> "Figure":
        from classifier_core.reporting.analyses import figures

        return self.draw(figures)

    def render_file(self, file_format: str = "svg") -> bytes:
        from classifier_core.reporting.style import apply_style, encode_figure

        with apply_style():
            return encode_figure(self.plot_figure(), file_format)


@dataclass
class AnalysisSection:
    name: str
    title: str
    #: Sentences for a paper's methods, and for its results.
    method: str = ""
    result: str = ""
    notes: list[str] = field(default_factory=list)
    #: By file name without extension.
    tables: dict[str, AnalysisTable] = field(default_factory=dict)
    figures: dict[str, AnalysisFigure] = field(default_factory=dict)
    #: False if no setting asked for it. A run then draws none of its figures, to finish sooner.
    is_requested: bool = True
