"""Data derived from a finished run: its image catalogue and its headline scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from django.db import transaction
from django.urls import reverse

from classifier_core import runs as core
from classifier_core.reporting.label_provenance import get_headline_score, is_test_headline
from webapp.datasets.catalogue import CatalogueEntry
from webapp.datasets.revisions import build_catalogue_entry
from webapp.registry.models import ModelVersion
from webapp.runs.models import Run
from webapp.runs.services.downloads import delete_result_downloads

_CORRECTED_CARD_FIELDS = {
    "grouped",
    "images_with_patient_id",
    "validation",
    "test",
    "per_group",
    "binary",
    "abstention",
}


def list_scored_entries(run: Run) -> list[CatalogueEntry]:
    """Return every scored image with its held-out prediction, by descending confidence."""
    subsets = ["validation", "test"] if run.read_report().test else ["validation"]
    entries = [entry for name in subsets for entry in _iterate_scored_entries(run.core_run, name)]
    return sorted(entries, key=lambda entry: -entry.confidence)


def build_headline(run: Run) -> dict[str, Any]:
    """Return the value of ``Run.headline``."""
    report = run.read_report()
    score, labels = get_headline_score(report), report.provenance.labels
    note = "on the test set" if is_test_headline(report) else "biased by the labelling"
    return {
        "validation": score.balanced_accuracy,
        "interval": score.intervals["balanced_accuracy"],
        **({"note": note} if labels and labels.is_biased else {}),
        "paper_protocol": report.paper_protocol.accuracy,
        "grouped": report.grouped,
        "images_with_patient_id": report.images_with_patient_id,
        **({"findings_auc": report.findings.macro_auc} if report.findings else {}),
    }


def correct_stored_claims(run: Run) -> None:
    """Rewrite the headline, the model card and the download that quote a format-1 report."""
    card = run.read_report().to_card().model_dump(mode="json", include=_CORRECTED_CARD_FIELDS)
    with transaction.atomic():
        for version in ModelVersion.objects.select_for_update().filter(run=run):
            version.card_json |= card
            version.save(update_fields=["card_json"])
        delete_result_downloads(run)
        Run.objects.filter(pk=run.pk).update(headline=build_headline(run))


def list_class_renames(run: Run) -> list[tuple[str, str]]:
    """Return (name in the run, present name) for each class that was renamed or merged since."""
    return _list_class_renames(run, run.key, run.dataset.revision_key)


@lru_cache(maxsize=32)
def _list_class_renames(run: Run, *cache_key: object) -> list[tuple[str, str]]:
    """Cached because it reads both lists of images, which every page of mistakes would repeat."""
    class_names = run.dataset.map_class_names(run.core_run.snapshot)
    return [(earlier, later) for earlier, later in class_names.items() if earlier != later]


def describe_later_edits(run: Run, entries: Sequence[CatalogueEntry]) -> list[str]:
    """Say for each of the run's ``entries`` how the image was edited since, or "" if it was not."""
    image_ids = [entry.image_id for entry in entries]
    current_entries = run.dataset.read_revision(
        lambda revision: revision.catalogue.filter_by_image_ids(image_ids)[:]
    )
    current_by_id = {entry.image_id: entry for entry in current_entries}
    renames = dict(list_class_renames(run))

    def describe_edit(entry: CatalogueEntry) -> str:
        current = current_by_id.get(entry.image_id, entry)
        if current.state == "left-out":
            return "Now left out"
        if current.label in (entry.label, renames.get(entry.label)):
            return ""
        return f"Now “{current.label}”" if current.label else "Now unlabelled"

    return list(map(describe_edit, entries))


def describe_training_images(run: Run, row_indices: Sequence[int]) -> list[dict[str, str]]:
    """Return the file name, label and thumbnail URL of the training images at ``row_indices``."""
    entries = run.catalogue.filter_by(state="validation").filter_by_numbers(list(row_indices))[:]
    return [
        {
            "file": entry.file,
            "label": entry.label,
            "url": reverse("datasets:thumbnail", args=[run.dataset_id, entry.digest])
            + f"?{run.margins_query}",
        }
        for entry in sorted(entries, key=lambda entry: row_indices.index(entry.number))
    ]


def _iterate_scored_entries(core_run: core.Run, subset: str) -> Iterator[CatalogueEntry]:
    held_out = core_run.load_held_out(test=subset == "test")
    items = core_run.get_scored_items(test=subset == "test")
    for index, (item, predicted) in enumerate(zip(items, held_out.predicted, strict=True)):
        yield build_catalogue_entry(item, subset)._replace(
            number=index,
            predicted=held_out.classes[predicted],
            confidence=float(held_out.probabilities[index, predicted]),
        )
