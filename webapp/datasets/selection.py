"""Resolve "Tick all" to the images on every page of a gallery."""

from typing import Any

from django.http import QueryDict

from webapp.datasets.catalogue import CatalogueEntry
from webapp.datasets.models import Dataset


def collect_image_ids(audit_issue: dict[str, Any]) -> set[str]:
    """Return the ids of the images that the pages of ``audit_issue`` show."""
    return {entry["image_id"] for entries in audit_issue["sets"] for entry in entries}


def list_matching_entries(dataset: Dataset, query: str, run_id: int | None) -> list[CatalogueEntry]:
    """Return the current entries of the gallery whose query string is ``query``.

    The gallery is that of the run ``run_id``, else that of the audit issue whose kind is the
    parameter ``issue``, else the Images tab.
    """
    parameters, catalogue = QueryDict(query), dataset.revision.catalogue
    image_ids: set[str] = set()
    if run_id:
        for run in dataset.runs.filter(pk=run_id):
            image_ids = {e.image_id for e in run.catalogue.filter_by_run_query(parameters)[:]}
    elif "issue" in parameters:
        for issue in dataset.overview["audit_issues"]:
            if issue["kind"] == parameters["issue"]:
                image_ids |= collect_image_ids(issue)
    else:
        return catalogue.filter_by_query(parameters)[:]
    return [entry for entry in catalogue[:] if entry.image_id in image_ids]
