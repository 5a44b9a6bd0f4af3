"""Render a report as one self-contained, printable HTML page."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from classifier_core.methods.base import ResultTable
from classifier_core.reporting import paragraphs, wording
from classifier_core.reporting.analyses.files import load_drawings
from classifier_core.reporting.analyses.sections import list_report_sections
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import RunOrigin
from classifier_core.reporting.tables import build_report_tables, format_rows
from classifier_core.reporting.targets import describe_target_results

_MAX_NAMED_COLUMNS = 4


def render_page(template_name: str, **context: object) -> str:
    """Render a template of this package. Pages extend report.html for its style."""
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["format_rows"] = format_rows
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template(template_name).render(wording=wording, **context)


def _replace_headers_with_numbers(confusion: ResultTable) -> ResultTable:
    """Number the columns of a confusion matrix, so that it fits on a printed page."""
    numbers = [str(number) for number in range(1, len(confusion.columns))]
    rows = [[f"{n}. {row[0]}", *row[1:]] for n, row in zip(numbers, confusion.rows, strict=True)]
    return ResultTable(title=confusion.title, columns=[confusion.columns[0], *numbers], rows=rows)


def render_report(report: Report, figures_directory: Path, origin: RunOrigin | None = None) -> str:
    figures = [
        (caption, (figures_directory / f"{name}.svg").read_bytes())
        for name, caption in report.figures.items()
    ]
    has_many_classes = len(report.classes) > _MAX_NAMED_COLUMNS
    tables = [
        _replace_headers_with_numbers(table)
        if has_many_classes and name.endswith("-confusion")
        else table
        for name, table in build_report_tables(report).items()
    ]
    sections = list_report_sections(report)
    return render_page(
        "report.html",
        report=report,
        tables=tables,
        figures=figures,
        sections=sections,
        drawings=load_drawings(sections, figures_directory),
        origin=origin,
        paragraphs=paragraphs,
        describe_target_results=describe_target_results,
    )
