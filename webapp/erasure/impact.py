"""Which runs and models an erasure affects."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from classifier_core import datasets as core
from classifier_core.datasets.erasure.pixels import list_scan_items, list_snapshot_items
from classifier_core.datasets.pixels.margin_erasure import covers_margins
from classifier_core.errors import PatchlensError
from classifier_core.images.margins import Margins
from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.experiments.models import Experiment
from webapp.registry.models import ModelVersion
from webapp.runs.models import Run

if TYPE_CHECKING:
    from classifier_core.datasets.duplicates.fingerprints import Fingerprints
    from classifier_core.datasets.erasure.patients import PatientSelection


@dataclass
class ErasureImpact:
    deleted_runs: list[Run | Experiment]
    trained_versions: list[ModelVersion] = field(default_factory=list)
    #: Their files cannot be read, so their training images are unknown.
    unchecked_versions: list[ModelVersion] = field(default_factory=list)


@dataclass(frozen=True)
class NearCopy:
    """A file whose pixels resemble an image of the patient, but are not identical to it."""

    file: str
    digest: str
    #: The digest of the patient's image.
    original_digest: str


def list_runs_and_experiments(dataset: Dataset) -> list[Run | Experiment]:
    """Return the rows whose directories hold a snapshot of ``dataset`` alone."""
    runs = dataset.runs.filter(other_datasets=None).select_related("job")
    return [*runs, *dataset.experiments.select_related("job")]


def list_combined_runs(dataset: Dataset) -> list[Run | Experiment]:
    """Return the runs over several datasets that include ``dataset``. An erasure deletes them."""
    return [*dataset.runs.exclude(other_datasets=None), *dataset.combined_runs.all()]


def find_near_copies(scan: core.Scan, selection: PatientSelection) -> list[NearCopy]:
    """Return the files in `selection.copies` that have no frame identical to the patient's."""
    files, copies = set(selection.files), set(selection.copies)
    digests = [
        frame.digest for image in scan.images if image.name in files for frame in image.frames
    ]
    originals = {scan.near_duplicates.get(digest, digest): digest for digest in digests}
    own_digests = set(digests)
    near_copies = []
    for image in scan.images:
        if image.name in copies and own_digests.isdisjoint(frame.digest for frame in image.frames):
            digest = image.frames[0].digest
            original_digest = originals[scan.near_duplicates.get(digest, digest)]
            near_copies.append(NearCopy(image.name, digest, original_digest))
    return near_copies


def assess_patient_erasure(
    dataset: Dataset, scan: core.Scan, selection: PatientSelection
) -> ErasureImpact:
    files, store = selection.all_files, dataset.store
    items = list_scan_items(scan, files)
    deleted_runs = []
    for run in list_runs_and_experiments(dataset):
        snapshot_items = list_snapshot_items(run.core_run.dataset)
        if run_items := [item for item in snapshot_items if item.source in files]:
            deleted_runs.append(run)
            # A run may have crops of boxes that were since replaced.
            items += run_items
    items = list({item.digest: item for item in items}.values())
    field_runs = {
        run.pk for run in deleted_runs if isinstance(run, Run) and _has_training_field(run, files)
    }
    return _find_trained_versions(
        [*deleted_runs, *list_combined_runs(dataset)],
        lambda version, fingerprints, _: (
            version.run_id in field_runs
            or _used_unlabelled_images(version, dataset)
            or bool(fingerprints.find_duplicates(store, items).any())
        ),
    )


def assess_margin_erasure(dataset: Dataset, scan: core.Scan, margins: Margins) -> ErasureImpact:
    items = list_scan_items(scan)
    # A retry would mix steps that saw the erased pixels with steps that do not.
    deleted_runs = [
        run
        for run in list_runs_and_experiments(dataset)
        if not run.done and not covers_margins(run.core_run.dataset.margins, margins)
    ]
    return _find_trained_versions(
        [*deleted_runs, *list_combined_runs(dataset)],
        lambda _, fingerprints, training_margins: (
            not covers_margins(training_margins, margins)
            and bool(fingerprints.find_identical(items).any())
        ),
    )


def describe_versions(
    versions: Iterable[ModelVersion], dataset: Dataset, user: User
) -> list[tuple[str, str]]:
    """Return the name and URL of each version, withholding those that `user` may not see."""
    visible_ids = set(ModelVersion.objects.visible_to(user).values_list("pk", flat=True))
    descriptions = []
    for version in versions:
        if version.pk in visible_ids:
            descriptions.append((f"{version} ({version.status})", version.get_absolute_url()))
        elif version.dataset_id == dataset.pk:
            descriptions.append((f"{version}, of {version.owner} ({version.status})", ""))
        else:
            descriptions.append((f"Model number {version.pk}, which an admin can open", ""))
    return descriptions


def _has_training_field(run: Run, files: set[str]) -> bool:
    """The detector also learns from fields without objects, which leave no fingerprint."""
    core_run = run.core_run
    fields = core_run.dataset.fields
    return any(fields[index].file in files for index in core_run.partition.training_fields)


def _used_unlabelled_images(version: ModelVersion, dataset: Dataset) -> bool:
    """An adaptation also learns from unlabelled images, which leave no fingerprint."""
    adaptation = version.card_json.get("adaptation") or {}
    return version.dataset_id == dataset.pk and bool(adaptation.get("unlabelled_count"))


def _find_trained_versions(
    deleted_runs: list[Run | Experiment],
    is_trained: Callable[[ModelVersion, Fingerprints, Margins], bool],
) -> ErasureImpact:
    """Check every model's fingerprints, since a model outlives its run and can be imported."""
    from classifier_core.inference.model_file import load_training_signature

    impact = ErasureImpact(deleted_runs)
    for version in ModelVersion.objects.with_names():
        try:
            fingerprints, margins = load_training_signature(version.path)
        except (PatchlensError, OSError):
            impact.unchecked_versions.append(version)
            continue
        if is_trained(version, fingerprints, margins):
            impact.trained_versions.append(version)
    return impact
