"""The files of the analyses."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from classifier_core.reporting.analyses.exhibits import AnalysisSection

FIGURE_FORMATS = ("svg", "png", "pdf")


def list_section_files(
    sections: Sequence[AnalysisSection], formats: Sequence[str] = FIGURE_FORMATS
) -> dict[str, Callable[[], bytes]]:
    """Return a function that renders each table and figure, by its path in a result."""
    files: dict[str, Callable[[], bytes]] = {}
    for section in sections:
        files |= {f"tables/{name}.csv": table.encode_csv for name, table in section.tables.items()}
        files |= {
            f"figures/{name}.{file_format}": partial(figure.render_file, file_format)
            for name, figure in section.figures.items()
            for file_format in formats
        }
    return files


def write_section_files(
    sections: Sequence[AnalysisSection], directory: Path, png: bool = False
) -> None:
    """Write every table, and the figures of the sections that were asked for."""
    for section in sections:
        formats = () if not section.is_requested else ("svg", "png") if png else ("svg",)
        for path, render in list_section_files([section], formats).items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_bytes(render())


def load_drawings(sections: Sequence[AnalysisSection], figures_directory: Path) -> dict[str, bytes]:
    """Return the SVG of those figures that were written, for the template sections.html."""
    paths = {name: figures_directory / f"{name}.svg" for s in sections for name in s.figures}
    return {name: path.read_bytes() for name, path in paths.items() if path.exists()}
