"""Render the paper protocol's results as files."""

from collections.abc import Callable
from functools import cache, partial

from classifier_core.reporting.html import render_page
from classifier_core.reporting.paper.results import PaperFigure, PaperResults
from classifier_core.reporting.spreadsheet import encode_csv
from classifier_core.reporting.study import RunOrigin
from classifier_core.reporting.style import add_title, apply_style, encode_figure

#: A function that returns the content of one file.
FileRenderer = Callable[[], bytes]


def list_renderers(
    results: PaperResults, png: bool, origin: RunOrigin | None = None
) -> dict[str, FileRenderer]:
    """Return a renderer for each file that holds no image names, by relative path."""
    tables, figures = results.list_tables(), results.list_figures()
    renderers: dict[str, FileRenderer] = {
        table.path: partial(encode_csv, table.columns, table.rows) for table in tables
    }
    titles = {table.path: table.title for table in tables}
    for file_format in ("svg", "png") if png else ("svg",):
        for figure in figures:
            path = figure.paths[file_format]
            # Cached, because report.html embeds the SVG files.
            renderers[path] = cache(partial(_render_figure, results, figure, file_format))
            titles[path] = figure.title

    def render_html() -> bytes:
        svgs = {figure.title: renderers[figure.paths["svg"]]() for figure in figures}
        return render_page("paper/report.html", results=results, svgs=svgs, origin=origin).encode()

    return renderers | {
        "index.csv": partial(encode_csv, ["file", "title"], list(titles.items())),
        "report.json": lambda: results.model_dump_json().encode(),
        "report.html": render_html,
    }


@apply_style()
def _render_figure(results: PaperResults, figure: PaperFigure, file_format: str) -> bytes:
    plotted = figure.plot()
    source = f"{results.title}, paper protocol{', synthetic data' if results.synthetic else ''}"
    add_title(plotted, figure.title, f"{source}\n{results.headline}")
    return encode_figure(plotted, file_format)
