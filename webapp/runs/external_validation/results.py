"""An external validation's report, predictions and files, as one user may see them."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from classifier_core.evaluation.analyses import Analyses
from classifier_core.reporting.archives import write_result_archive
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.runs.external_validation.files import EMPTY_DETAILS, read_details
from webapp.runs.models import Evaluation

if TYPE_CHECKING:
    from classifier_core.reporting.analyses.exhibits import AnalysisSection
    from classifier_core.reporting.external_report import ExternalReport

#: The files that name images or patients. Their download is audited.
IDENTIFYING_FILES = ("result.zip", "predictions.csv", "report.json")


def serialize_report(report: ExternalReport) -> dict[str, Any]:
    """Return the value for ``save_result``, with all table values under its detail keys."""
    document = report.model_dump(mode="json")
    analyses = {name: document.pop(name) for name in report.get_analysis_fields()}
    scored = report.scored_images and report.scored_images.model_dump(mode="json")
    return document | {"analyses": analyses, "scored_images": scored}


class ValidationResult:
    """A user who cannot see the dataset gets the scores, but no file name or table value."""

    def __init__(self, validation: Evaluation, user: User) -> None:
        self.validation = validation
        datasets = Dataset.objects.visible_to(user)
        self.is_dataset_visible = datasets.filter(pk=validation.dataset_id or 0).exists()
        self.details = read_details(validation) if self.is_dataset_visible else EMPTY_DETAILS

    @property
    def has_predictions(self) -> bool:
        return self.details["scored_images"] is not None

    @cached_property
    def report(self) -> ExternalReport | None:
        """None without predictions. The row alone then holds the scores."""
        from classifier_core.reporting.external_report import ExternalReport

        if not self.has_predictions:
            return None
        return ExternalReport.model_validate(
            self.validation.report | self.details | self.details["analyses"]
        )

    @cached_property
    def analyses(self) -> Analyses:
        """Empty without predictions."""
        return self.report or Analyses()

    @cached_property
    def overview(self) -> AnalysisSection | None:
        from classifier_core.reporting.external_files import build_overview

        return build_overview(self.report) if self.report else None

    def list_files(self) -> list[str]:
        """Return the paths that ``render_file`` accepts."""
        from classifier_core.reporting.analyses.files import list_section_files
        from classifier_core.reporting.external_files import list_external_sections

        if not self.report:
            return []
        sections = list_external_sections(self.report)
        return ["report.html", *IDENTIFYING_FILES, *list_section_files(sections)]

    def render_file(self, path: str) -> bytes:
        """Return the content of one of ``list_files``."""
        from classifier_core.reporting import external_files
        from classifier_core.reporting.analyses.files import list_section_files
        from classifier_core.reporting.predictions import encode_predictions

        report = self.report
        assert report
        assert report.scored_images
        if path == "predictions.csv":
            return encode_predictions(report.scored_images)
        if path == "report.json":
            return report.model_dump_json().encode()
        if render := list_section_files(external_files.list_external_sections(report)).get(path):
            return render()
        validation = self.validation
        title = (
            f"{validation.version}: external validation on {validation.dataset_name}, "
            f"{validation.created_at:%Y-%m-%d}"
        )
        with TemporaryDirectory(prefix="patchlens-") as scratch:
            directory, archive = Path(scratch, "result"), Path(scratch, "result.zip")
            external_files.write_external_result(report, directory, title, png=path == archive.name)
            if path == "report.html":
                return (directory / path).read_bytes()
            write_result_archive(archive, directory)
            return archive.read_bytes()
