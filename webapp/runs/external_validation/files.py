"""Store an external validation's file names, ids and table values in its dataset's directory."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from classifier_core.format_migrations.reports import migrate_validation_details
from webapp import storage

if TYPE_CHECKING:
    from webapp.datasets.models import Dataset
    from webapp.runs.models import Evaluation

#: The keys of a result that hold file names, ids or table values, with their empty values.
EMPTY_DETAILS: dict[str, Any] = {
    "seen_in_training": [],
    "shared_patient_files": [],
    "equal_ids": [],
    "breakdowns": {},
    "unknown_classes": {},
    "analyses": {},
    "scored_images": None,
}


def save_result(validation: Evaluation, result: dict[str, Any]) -> None:
    """Store the keys of ``EMPTY_DETAILS`` in a new file, and the rest of ``result`` in the row."""
    details = {key: value for key, value in result.items() if key in EMPTY_DETAILS}
    validation.report = {key: value for key, value in result.items() if key not in details}
    if previous_path := validation.details_path:
        storage.delete_on_commit(previous_path)
    validation.details_name = f"{storage.generate_name()}.json" if validation.dataset_id else ""
    if path := validation.details_path:
        storage.write_file(path, json.dumps(details).encode())
    validation.save(update_fields=["report", "seen_count", "details_name"])


def read_details(validation: Evaluation) -> dict[str, Any]:
    """Return every key of ``EMPTY_DETAILS``; the values are empty once they are deleted."""
    # Format 1 stored table values in the row.
    details = {key: validation.report.get(key, empty) for key, empty in EMPTY_DETAILS.items()}
    path = validation.details_path
    stored = json.loads(path.read_bytes()) if path and path.exists() else {}
    return details | migrate_validation_details(stored)


def redact_external_validations(dataset: Dataset) -> None:
    """Delete the file names, ids and table values of the validations on ``dataset``."""
    for validation in dataset.evaluations.all():
        if path := validation.details_path:
            storage.delete_on_commit(path)
        validation.details_name = ""
        validation.report = {
            key: value for key, value in validation.report.items() if key not in EMPTY_DETAILS
        }
        validation.save(update_fields=["report", "details_name"])
