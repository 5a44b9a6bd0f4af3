"""Write Word documents, with python-docx."""

import io
import re
from collections.abc import Iterable, Sequence

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_COLOR_INDEX
from docx.oxml import OxmlElement
from docx.shared import Mm, Pt, RGBColor
from docx.text.paragraph import Paragraph
from PIL import Image

from classifier_core.methods.base import ResultTable

_A4_MM, _MARGIN_MM = (210, 297), 22
_MAX_FIGURE_MM = (160, 190)
#: What only the author can supply. It is highlighted.
_PLACEHOLDER = re.compile(r"(\[Author: [^\]]*\])")
_FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def format_placeholder(request: str) -> str:
    return f"[Author: {request}]"


def _add_text(paragraph: Paragraph, text: str, bold: bool = False) -> None:
    for index, part in enumerate(_PLACEHOLDER.split(_FORBIDDEN_IN_XML.sub(" ", text))):
        if part:
            run = paragraph.add_run(part)
            run.bold = bold or None
            if index % 2:
                run.font.highlight_color = WD_COLOR_INDEX.YELLOW


def _estimate_width(cells: Sequence[str]) -> float:
    """Return a column's relative width: its longest word, and a little more for long cells."""
    longest_word = max((len(word) for cell in cells for word in cell.split()), default=0)
    return 3 + longest_word + max(0, max(map(len, cells)) - 20) / 2


class WordDocument:
    """An A4 document that uses named styles, so that a journal's template can restyle it."""

    def __init__(self, title: str, landscape: bool = False) -> None:
        self._document = document = docx.Document()
        properties = document.core_properties
        properties.title, properties.author, properties.comments = title, "", ""
        section, (width, height) = document.sections[0], _A4_MM
        if landscape:
            section.orientation, width, height = WD_ORIENT.LANDSCAPE, height, width
        section.page_width, section.page_height = Mm(width), Mm(height)
        section.left_margin = section.right_margin = Mm(_MARGIN_MM)
        self._text_width_mm = width - 2 * _MARGIN_MM
        styles = document.styles
        styles["Normal"].font.name = "Calibri"
        for name in ("Title", "Heading 1", "Heading 2", "Caption"):
            styles[name].font.color.rgb = RGBColor(0, 0, 0)
        styles["Caption"].font.size = Pt(10)
        styles["Caption"].paragraph_format.space_before = Pt(14)
        styles["Caption"].paragraph_format.space_after = Pt(4)
        styles["Body Text 3"].font.size = Pt(9)
        styles["Body Text 3"].paragraph_format.space_after = Pt(2)
        styles["Body Text 3"].paragraph_format.space_before = Pt(2)
        self.add_paragraph(title, "Title")

    def add_paragraph(self, text: str, style: str | None = None) -> Paragraph:
        paragraph = self._document.add_paragraph(style=style)
        _add_text(paragraph, text)
        return paragraph

    def add_sections(self, title: str, sections: Iterable[tuple[str, Sequence[str]]]) -> None:
        """Add a chapter with one paragraph for each (subheading, sentences)."""
        self.add_paragraph(title, "Heading 1")
        for heading, sentences in sections:
            self.add_paragraph(heading, "Heading 2")
            self.add_paragraph(" ".join(sentences))

    def add_table(
        self, caption: str, table: ResultTable, note: str = "", weights: Sequence[float] = ()
    ) -> None:
        """Add ``table``, whose cells must be text. ``weights`` are relative column widths."""
        self.add_paragraph(caption, "Caption").paragraph_format.keep_with_next = True
        rows = [table.columns, *([str(cell) for cell in row] for row in table.rows)]
        weights = weights or list(map(_estimate_width, zip(*rows, strict=True)))
        grid = self._document.add_table(0, len(weights), "Table Grid")
        grid.autofit = False
        for column, weight in zip(grid.columns, weights, strict=True):
            column.width = Mm(self._text_width_mm * weight / sum(weights))
        style_id = self._document.styles["Body Text 3"].style_id
        for index, texts in enumerate(rows):
            row = grid.add_row()
            properties = row._tr.get_or_add_trPr()
            for tag in ("w:cantSplit", "w:tblHeader")[: 1 if index else 2]:
                properties.append(OxmlElement(tag))
            for cell, text in zip(row.cells, texts, strict=True):
                paragraph = cell.paragraphs[0]
                # Assigning a style by name searches all styles, for each cell.
                paragraph._p.style = style_id
                _add_text(paragraph, text, bold=index == 0)
        self.add_paragraph(note, "Body Text 3")

    def add_figure(self, caption: str, png: bytes) -> None:
        """Add a 300 dpi image at its own size, or smaller to fit the page."""
        width, height = (pixels * 25.4 / 300 for pixels in Image.open(io.BytesIO(png)).size)
        scale = min(1, _MAX_FIGURE_MM[0] / width, _MAX_FIGURE_MM[1] / height)
        paragraph = self._document.add_paragraph()
        paragraph.paragraph_format.keep_with_next = True
        paragraph.add_run().add_picture(io.BytesIO(png), width=Mm(width * scale))
        self.add_paragraph(caption, "Caption")

    def encode(self) -> bytes:
        stream = io.BytesIO()
        self._document.save(stream)
        return stream.getvalue()
