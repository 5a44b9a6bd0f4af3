"""The Word documents of the submission package."""

from collections.abc import Mapping
from dataclasses import dataclass

from classifier_core.formatting import format_list
from classifier_core.methods.base import ResultTable
from classifier_core.reporting import paragraphs
from classifier_core.reporting.report import Report
from classifier_core.reporting.study import Study
from classifier_core.reporting.submission.checklist import INTRODUCTION
from classifier_core.reporting.submission.exhibits import FigureExhibit, TableExhibit
from classifier_core.reporting.submission.word import WordDocument, format_placeholder
from classifier_core.reporting.wording import SYNTHETIC_WARNING

_MAX_PRINTED_COLUMNS = 13
#: The file names, by their start, of the exhibits that each subheading of the results cites.
_CITED_EXHIBITS = {
    paragraphs.FLOW: ("flow", "characteristics"),
    paragraphs.PERFORMANCE: ("performance", "sites", "finding-scores", "grades", "roc."),
    "Subgroups": ("subgroups-", "forest-plot"),
    "By ": ("unit-scores",),
    "Readers": ("comparators", "paired-differences", "kappa"),
    "Calibration": ("calibration", "decision-curve", "net-benefit", "predictive-values"),
    "Learning curve": ("learning-curve",),
    paragraphs.DECISION_RULE: ("thresholds", "prediction-sets", "reliability"),
}


@dataclass(frozen=True)
class Manuscript:
    report: Report
    study: Study
    #: All three are by number, such as "Table S1".
    tables: Mapping[str, TableExhibit]
    figures: Mapping[str, FigureExhibit]
    pngs: Mapping[str, bytes]

    @property
    def references(self) -> dict[str, str]:
        """The number of each exhibit, by its unnumbered file name."""
        tables = {f"{table.name}.csv": number for number, table in self.tables.items()}
        return tables | {f"{figure.name}.pdf": number for number, figure in self.figures.items()}

    def encode_main_text(self) -> bytes:
        document = self._create_document("Methods and results")
        methods = paragraphs.build_methods_sections(self.report)
        request = "give the design, setting, dates, eligibility, reference standard and ethics"
        methods[paragraphs.DATA].insert(0, format_placeholder(request))
        document.add_sections("Methods", methods.items())
        document.add_sections(
            "Results",
            (
                (heading, [*sentences, self._cite_exhibits(heading)])
                for heading, sentences in paragraphs.build_results_sections(self.report).items()
            ),
        )
        document.add_paragraph("References", "Heading 1")
        for number, citation in enumerate(paragraphs.list_citations(self.report), start=1):
            document.add_paragraph(f"[{number}] {citation}")
        return self._encode_with_exhibits(document, is_main=True)

    def encode_supplement(self) -> bytes:
        return self._encode_with_exhibits(self._create_document("Supplement"), is_main=False)

    def encode_checklist(self, checklist: Mapping[str, ResultTable]) -> bytes:
        document = self._create_document("Reporting checklist", landscape=True)
        document.add_paragraph(INTRODUCTION)
        for part, table in checklist.items():
            document.add_table(part, table, weights=(2, 1.2, 7))
        return document.encode()

    def _create_document(self, title: str, landscape: bool = False) -> WordDocument:
        document = WordDocument(title, landscape)
        document.add_paragraph(self.study.origin.describe_run())
        if self.report.synthetic:
            document.add_paragraph(SYNTHETIC_WARNING, "Intense Quote")
        return document

    def _cite_exhibits(self, heading: str) -> str:
        prefixes = next((v for key, v in _CITED_EXHIBITS.items() if heading.startswith(key)), ())
        numbers = [
            number
            for name, number in self.references.items()
            if name.removeprefix("test-").startswith(prefixes)
        ]
        return f"See {format_list(numbers)}." if numbers else ""

    def _encode_with_exhibits(self, document: WordDocument, is_main: bool) -> bytes:
        document.add_paragraph("Tables", "Heading 1")
        for number, exhibit in self.tables.items():
            if exhibit.is_main != is_main:
                continue
            caption = f"{number}. {exhibit.table.title}."
            if len(exhibit.table.columns) > _MAX_PRINTED_COLUMNS:
                document.add_paragraph(caption, "Caption")
                document.add_paragraph("It is too wide for a page: see its file in tables/.")
            else:
                document.add_table(caption, exhibit.table, exhibit.note)
        document.add_paragraph("Figures", "Heading 1")
        for number, figure in self.figures.items():
            if figure.is_main == is_main:
                document.add_figure(f"{number}. {figure.caption}", self.pngs[number])
        return document.encode()
