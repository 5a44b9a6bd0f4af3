"""The paper protocol's results, which the result tab, the API and the files all present."""

from collections.abc import Callable

from matplotlib.figure import Figure
from pydantic import BaseModel, Field

from classifier_core.evaluation.scores import Score
from classifier_core.methods.base import FitDetails, ResultTable
from classifier_core.reporting.tables import format_file_name


class PaperTable(ResultTable):
    #: If true, the rows hold a true class and its count for each predicted class.
    is_confusion_matrix: bool = False

    @property
    def path(self) -> str:
        return f"tables/{format_file_name(self.title)}.csv"

    @property
    def counts(self) -> list[list[str | int | float | None]]:
        """The cells of a confusion matrix, without the class names."""
        return [row[1:] for row in self.rows]


class PaperFigure(BaseModel):
    title: str
    plot: Callable[[], Figure] = Field(exclude=True)
    #: The plotted values, unless one of the section's tables has them.
    data: PaperTable | None = None
    #: Whether it only draws the section's table of the same title.
    is_table: bool = False

    @property
    def paths(self) -> dict[str, str]:
        """The path of its file, by file format."""
        name = format_file_name(self.title)
        return {file_format: f"figures/{name}.{file_format}" for file_format in ("svg", "png")}


class PaperSection(BaseModel):
    title: str
    description: str
    tables: list[PaperTable] = []
    figures: list[PaperFigure] = []


class PaperResults(BaseModel):
    """All scores are fractions. It holds no file or patient names."""

    method: str
    title: str
    classes: list[str]
    folds: int
    synthetic: bool
    #: The run's headline, which accompanies every table and figure.
    validation: Score
    #: ``validation`` as a sentence.
    headline: str
    paper_protocol: Score
    #: Why ``paper_protocol`` is not the score to quote.
    caveat: str
    #: What the paper protocol's fit chose. The stored model's fit is a different one.
    details: FitDetails
    sections: list[PaperSection]

    def list_tables(self) -> list[PaperTable]:
        """Return the sections' tables, followed by the data of their figures."""
        tables = [table for section in self.sections for table in section.tables]
        return tables + [figure.data for figure in self.list_figures() if figure.data]

    def list_figures(self) -> list[PaperFigure]:
        return [figure for section in self.sections for figure in section.figures]
