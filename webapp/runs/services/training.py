"""Start and delete runs."""

from __future__ import annotations

import filecmp
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from django.db import transaction
from pydantic import BaseModel

from classifier_core import runs as core
from classifier_core.atomic_write import sync_files
from classifier_core.datasets import Dataset as CoreDataset
from classifier_core.errors import DatasetError
from classifier_core.evaluation.class_mapping import infer_class_renames
from classifier_core.formatting import format_exact_percent
from classifier_core.inference.provenance import History
from classifier_core.methods import ADAPTED_METHOD, METHODS
from classifier_core.methods.base import is_internal_field
from classifier_core.runs.adaptation.plan import AdaptationPlan
from classifier_core.runs.combining import combine_datasets
from classifier_core.text import format_count
from webapp import storage
from webapp.accounts.models import User
from webapp.audit.services import Keyword, record_event
from webapp.datasets.catalogue import Catalogue, write_catalogue
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing
from webapp.datasets.services.concurrency import detect_deletion
from webapp.jobs import disk, lifecycle
from webapp.jobs.models import ACTIVE_STATUSES
from webapp.registry.models import ModelVersion
from webapp.runs.models import Run
from webapp.runs.schema_forms import PERCENT_SETTINGS, format_setting


class AdaptationOrigin(NamedTuple):
    version: ModelVersion
    plan: AdaptationPlan


@transaction.atomic
def start_example(user: User) -> Dataset:
    """Create the synthetic example dataset, and enqueue the job that fills it and starts a run."""
    dataset = Dataset.objects.create(
        owner=user, name="Example cells", synthetic=True, keep_table=False
    )
    lifecycle.enqueue_job("example", dataset, user)
    return dataset


def start_run(
    user: User, dataset: Dataset, settings: core.RunSettings, others: Sequence[Dataset] = ()
) -> Run:
    """Enqueue a run on the current revision of ``dataset``, with ``others`` as further sites.

    Raises PatchlensError if it is untrainable.
    """
    return start_runs(user, dataset, [settings], others)[0]


def start_runs(
    user: User,
    dataset: Dataset,
    run_settings: Sequence[core.RunSettings],
    others: Sequence[Dataset] = (),
) -> list[Run]:
    """Enqueue one run for each of ``run_settings``, or none if any is untrainable."""
    disk.require_free_space()
    if any(other.synthetic != dataset.synthetic or other == dataset for other in others):
        raise DatasetError("Combine different datasets, and no synthetic one with a real one.")
    with ExitStack() as stack:
        for each in (dataset, *others):
            stack.enter_context(detect_deletion(each))
            editing.check_ready(each)
        if expiring := [each for each in (dataset, *others) if each.table_expires_at]:
            contents = read_contents(dataset, others)
            # Validate first, so that a rejected run deletes no columns.
            for settings in run_settings:
                core.check_trainable(contents, settings)
            for each in expiring:
                delete_unused_columns(each)
        return enqueue_runs(user, dataset, run_settings, others)


def read_contents(dataset: Dataset, others: Sequence[Dataset] = ()) -> CoreDataset:
    """Return the current images of ``dataset`` and ``others`` as one dataset."""
    rows = [dataset, *sorted(others, key=lambda other: other.pk)]
    return combine_datasets([(row.name, row.read_revision(Revision.read_contents)) for row in rows])


def delete_unused_columns(dataset: Dataset) -> None:
    """Unused table columns can identify patients, so they must not enter a run's snapshot."""
    try:
        editing.request_column_deletion(dataset)
    except DatasetError:
        # A concurrent request may have deleted them first.
        dataset.refresh_from_db()
        if dataset.table_expires_at:
            raise


def enqueue_runs(
    user: User,
    dataset: Dataset,
    run_settings: Sequence[core.RunSettings],
    others: Sequence[Dataset] = (),
    adaptation: AdaptationOrigin | None = None,
) -> list[Run]:
    """Write a snapshot of the image list and labels for each run, and enqueue the runs.

    If ``user`` has identical runs that are still active, those are returned instead.
    """
    contents = read_contents(dataset, others)
    history = _count_edits(dataset, read_contents(dataset) if others else contents)
    contents = adaptation.plan.dataset if adaptation else contents
    for settings in run_settings:
        core.check_trainable(contents, settings)
    while True:
        # Read before the search for duplicates: a run that commits later changes the count.
        dataset.refresh_from_db(fields=["runs_started"])
        runs = [
            _build_run(user, dataset, settings, others, adaptation) for settings in run_settings
        ]
        is_saved = False
        try:
            for index, (run, settings) in enumerate(zip(runs, run_settings, strict=True)):
                counts = {"runs_tried": dataset.runs_started + index + 1, "batch_size": len(runs)}
                _write_snapshot(
                    run, contents, settings, history.model_copy(update=counts), adaptation
                )
            if duplicates := _find_active_duplicates(runs):
                return duplicates
            if is_saved := _save_runs(user, dataset, runs, others):
                return runs
        finally:
            if not is_saved:
                for run in runs:
                    storage.delete_path(run.directory)


def _find_active_duplicates(runs: list[Run]) -> list[Run]:
    """Return an active run with the same inputs for each of ``runs``; none if any has none."""
    duplicates = []
    for run in runs:
        active_runs = run.dataset.runs.filter(owner=run.owner, job__status__in=ACTIVE_STATUSES)
        duplicates += [each for each in active_runs if _have_same_inputs(each, run)][:1]
    return duplicates if len(duplicates) == len(runs) else []


def _have_same_inputs(first: Run, second: Run) -> bool:
    return first.settings == second.settings and filecmp.cmp(
        first.directory / "dataset.json", second.directory / "dataset.json", shallow=False
    )


def _write_snapshot(
    run: Run,
    contents: CoreDataset,
    settings: core.RunSettings,
    history: History,
    adaptation: AdaptationOrigin | None,
) -> None:
    core.Run.create(
        run.directory,
        contents,
        settings,
        run.features_directory,
        history=history,
        synthetic=run.dataset.synthetic,
        base=adaptation.plan.base if adaptation else None,
    )
    # The snapshot must be durable before the row that refers to it is committed.
    sync_files(run.directory)
    storage.sync_directory(run.directory)


@transaction.atomic
def _save_runs(user: User, dataset: Dataset, runs: list[Run], others: Sequence[Dataset]) -> bool:
    """Save and enqueue ``runs``. Return False if another request has taken their run numbers."""
    unchanged = Dataset.objects.filter(pk=dataset.pk, runs_started=dataset.runs_started)
    if not unchanged.update(runs_started=dataset.runs_started + len(runs)):
        return False
    dataset.runs_started += len(runs)
    for run in runs:
        run.save()
        if others:
            run.other_datasets.set(others)
        lifecycle.enqueue_job("run", run, user)
        record_event(
            user, "run.started", run, method=Keyword(run.method, [*METHODS, ADAPTED_METHOD])
        )
    return True


@transaction.atomic
def delete_run(user: User, run: Run) -> None:
    """Delete ``run`` and its files. Its model version stays in the registry."""
    record_event(user, "run.deleted", run)
    run.delete()


def get_first_result_path(dataset: Dataset) -> Path:
    """Return the catalogue with each image's label when first scored, for ``_count_edits``."""
    return dataset.directory / "first-result.sqlite3"


def record_scored_images(run: Run) -> None:
    """Add the images that ``run`` is the first to score to the first-result catalogue."""
    if run.is_combined:
        return
    path, scored = get_first_result_path(run.dataset), run.catalogue[:]
    if (core_run := run.core_run).target:
        own_labels = {item.id: item.label for item in core_run.snapshot.items}
        scored = [entry._replace(label=own_labels[entry.image_id] or "") for entry in scored]
    recorded = Catalogue(path)[:] if path.exists() else []
    recorded_ids = {entry.image_id for entry in recorded}
    if not (new_entries := [entry for entry in scored if entry.image_id not in recorded_ids]):
        return
    # Update renamed classes: with both names recorded, a rename would count as a merge.
    labels = {entry.image_id: entry.label for entry in scored}
    renames = infer_class_renames(
        (entry.label, labels[entry.image_id]) for entry in recorded if entry.image_id in labels
    )
    renamed = [entry._replace(label=renames.get(entry.label, entry.label)) for entry in recorded]
    with TemporaryDirectory(dir=run.directory) as directory:
        write_catalogue(Path(directory, path.name), [*renamed, *new_entries])
        storage.copy_file(Path(directory, path.name), path)


def _count_edits(dataset: Dataset, contents: CoreDataset) -> History:
    """Count the relabellings and exclusions among the images that earlier runs scored."""
    path = get_first_result_path(dataset)
    scored = {entry.image_id: entry.label for entry in Catalogue(path)[:]} if path.exists() else {}
    pairs = [
        (scored[item.id], item.label) for item in contents.items if item.label and item.id in scored
    ]
    renames = infer_class_renames(pairs)
    return History(
        labels_changed=sum(renames.get(earlier, earlier) != later for earlier, later in pairs),
        images_excluded_after_result=sum(item.id in scored for item in contents.excluded_items),
    )


def _build_run(
    user: User,
    dataset: Dataset,
    settings: core.RunSettings,
    others: Sequence[Dataset],
    adaptation: AdaptationOrigin | None,
) -> Run:
    method = settings.build_method()
    changes = [
        *_describe_changed_settings(method),
        *_describe_changed_settings(settings, skip=("method", "options")),
    ]
    stored_settings = settings.with_explicit_options().model_dump(mode="json")
    if others:
        stored_settings["other_datasets"] = sorted(other.pk for other in others)
        changes.insert(0, f"With {format_count(len(others), 'further dataset')}")
    if adaptation:
        stored_settings["base_version"] = adaptation.version.pk
        # Without the model's name, which may have to be erased.
        changes = [f"From version {adaptation.version.number}"]
    return Run(
        owner=user,
        dataset=dataset,
        method=settings.method,
        method_title=method.title,
        settings=stored_settings,
        changes="; ".join(changes),
    )


def _describe_changed_settings(settings: BaseModel, skip: Sequence[str] = ()) -> Iterator[str]:
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if name not in skip and not is_internal_field(field) and value != field.default:
            text = (
                format_exact_percent(value) if name in PERCENT_SETTINGS else format_setting(value)
            )
            yield f"{field.title or name}: {text}"
