"""The shared figure style, and figure encoding. Importing this changes no global setting."""

import io
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter
from noto_cjk_sans_jp_regular import FONT_PATH as CJK_FONT_PATH

ACCENT, TEXT_COLOUR, MUTED, FAINT = "#0b6b66", "#1c2526", "#667475", "#c9d2d1"
#: Distinguishable with the common forms of colour blindness.
SERIES = (ACCENT, "#d55e00", "#3d7fc1", "#c9a100", "#b0568f", "#56b4e9", "#4d4d4d", "#7fb069")

_FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans")
#: Installed as a package, because servers seldom have Chinese, Japanese or Korean glyphs.
_CJK_FONT = "Noto Sans CJK JP"
_MAX_LABEL_LENGTH = 28
_HEADER_INCHES, _MIN_TITLED_WIDTH_INCHES = 0.7, 5.0
_lock = threading.RLock()


@cache
def _build_rc_params() -> Any:
    path = str(CJK_FONT_PATH)
    # The one file also serves as bold, whose absence matplotlib would log for each heading.
    font_manager.fontManager.ttflist += [
        font_manager.FontEntry(fname=path, name=_CJK_FONT, weight=weight, size="scalable")
        for weight in (400, 700)
    ]
    installed = set(font_manager.get_font_names())
    fonts = [name for name in _FONTS if name in installed]
    return {
        "font.family": [*fonts, _CJK_FONT, "sans-serif"],
        "font.size": 10,
        "text.parse_math": False,  # a "$" in a class name is not a formula
        "text.color": TEXT_COLOUR,
        "pdf.fonttype": 42,  # TrueType, which journals prefer to Type 3
        "svg.fonttype": "none",
        "svg.hashsalt": "patchlens",
        "figure.constrained_layout.use": True,
        "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=SERIES),
        "axes.edgecolor": FAINT,
        "axes.labelcolor": TEXT_COLOUR,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#edf1f0",
        "xtick.color": FAINT,
        "ytick.color": FAINT,
        "xtick.labelcolor": TEXT_COLOUR,
        "ytick.labelcolor": TEXT_COLOUR,
        "legend.frameon": False,
        "legend.fontsize": 9,
        "lines.linewidth": 1.7,
    }


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the style, as a context manager or decorator. Locked, since rcParams are global."""
    with _lock, matplotlib.rc_context(_build_rc_params()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def create_figure(x_label: str, y_label: str, height: float = 3.8) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, height))
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    return figure, axes


def add_title(figure: Figure, title: str, subtitle: str) -> None:
    """Extend ``figure`` upwards by a header with ``title`` and a two-line ``subtitle``."""
    width, height = figure.get_size_inches()
    total_height = height + _HEADER_INCHES
    figure.set_size_inches(max(width, _MIN_TITLED_WIDTH_INCHES), total_height)
    body_top = height / total_height
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0, 0, 1, body_top), figure.transFigure)
        # The layout engine reserves no space for an anchored legend.
        body_top -= (legend.get_window_extent().height / figure.dpi + 0.08) / total_height
    if isinstance(engine := figure.get_layout_engine(), ConstrainedLayoutEngine):
        engine.set(rect=(0, 0, 1, body_top))
    else:
        margins = figure.subplotpars
        figure.subplots_adjust(bottom=margins.bottom * body_top, top=margins.top * body_top)
    figure.text(0.015, 1 - 0.06 / total_height, title, va="top", size=11.5, weight="bold")
    figure.text(0.015, 1 - 0.3 / total_height, subtitle, va="top", size=9, color=MUTED)


def format_as_percent(*axes_to_format: matplotlib.axis.Axis) -> None:
    for axis in axes_to_format:
        axis.set_major_formatter(PercentFormatter(1))


def replace_unprintable(text: str) -> str:
    """Replace with spaces the characters that XML forbids."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_label(text: str) -> str:
    """Make user-supplied ``text`` printable and short."""
    text = replace_unprintable(text)
    half = _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: half - 1]}…{text[-half:]}"


def format_labels(names: Iterable[str]) -> list[str]:
    """Apply ``format_label``, and number the labels if shortening made two of them equal."""
    short = [format_label(name) for name in names]
    if len(set(short)) == len(short):
        return short
    return [f"{number}. {name}" for number, name in enumerate(short, start=1)]


@apply_style()
def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return ``figure`` in ``file_format``: "svg", "pdf", or "png" at 300 dpi."""
    stream = io.BytesIO()
    # Without a date, equal figures give equal files.
    metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_format, {})
    figure.savefig(stream, format=file_format, dpi=300, metadata=metadata)
    if file_format == "pdf" and b"NotoSansCJK" in stream.getvalue():
        # matplotlib would declare this font's PostScript outlines as TrueType, which is invalid.
        stream = io.BytesIO()
        with matplotlib.rc_context({"pdf.fonttype": 3}):
            figure.savefig(stream, format=file_format, dpi=300, metadata=metadata)
    return stream.getvalue()
