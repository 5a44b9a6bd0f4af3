"""Edit, rename, share and delete datasets, and publish their revisions."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path

from django.db import transaction
from django.utils import timezone

from classifier_core import datasets as core
from classifier_core.atomic_write import sync_files
from classifier_core.errors import DatasetError
from classifier_core.text import quote_names
from webapp import storage
from webapp.accounts.models import Role, User
from webapp.audit.services import record_event
from webapp.datasets.authorship import record_importer
from webapp.datasets.history import EditHistory
from webapp.datasets.label_journal import apply_journal
from webapp.datasets.models import Dataset, PendingLabel, Result
from webapp.datasets.revisions import Revision
from webapp.jobs import disk, lifecycle

#: Below one hour, including the interval of the periodic task that enforces it.
UNUSED_COLUMN_RETENTION = timedelta(minutes=55)
#: An edit audits every image again, so a larger dataset is edited in a job.
MAX_IMAGES_FOR_INLINE_EDIT = 2_000
_ACTIVITY_BY_JOB_KIND = {"edit": "saving an edit", "erasure": "erasing data"}
_CONFLICT_MESSAGE = "The dataset changed meanwhile. Check it, then try again."


def check_ready(dataset: Dataset) -> None:
    """Call ``check_idle``, and make sure that the revision includes every saved label."""
    check_idle(dataset)
    publish_pending_labels(dataset)


def check_idle(dataset: Dataset) -> None:
    """Raise DatasetError if ``dataset`` has an active job or no revision."""
    if dataset.job and dataset.job.active:
        activity = _ACTIVITY_BY_JOB_KIND.get(dataset.job.kind, "being imported")
        raise DatasetError(f"This dataset is still {activity}. Try again once that has ended.")
    if not dataset.revision_key:
        raise DatasetError("This dataset's import did not finish. Upload its files again.")


def publish_pending_labels(dataset: Dataset) -> None:
    """Move the label journal into a new revision, unless ``dataset`` has an active job."""
    for is_last_attempt in (False, False, True):
        if not (rows := list(dataset.pending_labels.all())):
            return
        dataset.refresh_from_db()
        vars(dataset).pop("overview", None)
        if dataset.job and dataset.job.active:
            return
        try:
            _publish_journal(dataset, rows)
            break
        except DatasetError:
            # Another request may have published a revision first.
            if is_last_attempt:
                raise


def _publish_journal(dataset: Dataset, rows: list[PendingLabel]) -> None:
    contents = _read_unchanged(dataset, Revision.read_contents)
    choices, history = apply_journal(
        rows,
        {item.id for item in contents.items + contents.excluded_items},
        _read_unchanged(dataset, Revision.read_choices),
        _read_unchanged(dataset, Revision.read_history),
    )
    _replace_revision(dataset, choices, history, keep_table=True, during_job=False, journal=rows)


def check_resolved(dataset: Dataset) -> None:
    """Raise DatasetError with the options and their flags if ``dataset`` is ambiguous."""
    ambiguities = dataset.overview["import_report"]["ambiguities"]
    core.reject_ambiguities(map(core.Ambiguity.from_dict, ambiguities))


def apply_choices(
    user: User,
    dataset: Dataset,
    choices: core.Choices,
    summary: str = "Changed the settings",
    *,
    keep_table: bool = True,
    is_inline: bool = False,
) -> bool:
    """Create a revision with ``choices``, and list the edit as ``summary``.

    Earlier runs keep their snapshots. Returns True if the revision was published, and False if a
    job was enqueued to do so. With ``is_inline``, even a large dataset needs no job.
    """
    history = _read_unchanged(dataset, Revision.read_history).begin_edit(summary, user.pk)
    return _submit_edit(user, dataset, choices, history, keep_table=keep_table, is_inline=is_inline)


def undo_edit(user: User, dataset: Dataset, edit_id: str) -> bool:
    """Undo the edit ``edit_id`` and those that depend on it. Returns as ``apply_choices`` does."""
    history = _read_unchanged(dataset, Revision.read_history)
    choices = _read_unchanged(dataset, Revision.read_choices)
    history, choices = history.undo_edits(history.list_edits_to_undo(edit_id), choices)
    return _submit_edit(user, dataset, choices, history, keep_table=True)


def discard_pending_tables(user: User, dataset: Dataset) -> bool:
    """Leave the tables that await confirmation unused. Returns as ``apply_choices`` does."""
    history = _read_unchanged(dataset, Revision.read_history)
    choices = _read_unchanged(dataset, Revision.read_choices)
    history = history.model_copy(update={"pending_tables": None})
    return _submit_edit(user, dataset, choices, history, keep_table=True)


def _read_unchanged(dataset: Dataset, reader: Callable[[Revision], Result]) -> Result:
    """Return ``reader(dataset.revision)``. Raise DatasetError if that revision was replaced."""
    revision_key = dataset.revision_key
    result = dataset.read_revision(reader)
    if dataset.revision_key != revision_key:
        raise DatasetError(_CONFLICT_MESSAGE)
    return result


def _submit_edit(
    user: User,
    dataset: Dataset,
    choices: core.Choices,
    history: EditHistory,
    *,
    keep_table: bool,
    is_inline: bool = False,
) -> bool:
    disk.require_free_space()
    check_idle(dataset)
    if is_inline or _is_small(dataset):
        _replace_revision(dataset, choices, history, keep_table=keep_table, during_job=False)
        record_event(user, "dataset.edited", dataset)
        return True
    with transaction.atomic():
        check_idle(_lock_unchanged(dataset))
        _check_journal_applies(dataset, choices)
        storage.write_file(dataset.edit_path, choices.encode())
        storage.write_file(dataset.edit_history_path, history.encode())
        dataset.keep_table = keep_table
        dataset.save(update_fields=["keep_table"])
        lifecycle.enqueue_job("edit", dataset, user)
        record_event(user, "dataset.edited", dataset)
    return False


def request_column_deletion(dataset: Dataset) -> None:
    """Delete the unused columns now or, for a large dataset, mark them as expired."""
    if _is_small(dataset):
        delete_unused_columns(dataset)
    else:
        unexpired = Dataset.objects.filter(pk=dataset.pk, table_expires_at__gt=timezone.now())
        unexpired.update(table_expires_at=timezone.now())


def delete_unused_columns(dataset: Dataset) -> None:
    """Delete the unused columns even if the dataset has a job, which may be queued for hours."""
    if dataset.table_expires_at:
        history = dataset.read_revision(Revision.read_history)
        _replace_revision(dataset, None, history, keep_table=False, during_job=True)


def _is_small(dataset: Dataset) -> bool:
    excluded_count: int = dataset.overview["excluded"]
    return dataset.image_count + excluded_count <= MAX_IMAGES_FOR_INLINE_EDIT


def _replace_revision(
    dataset: Dataset,
    choices: core.Choices | None,
    history: EditHistory,
    *,
    keep_table: bool,
    during_job: bool,
    journal: Sequence[PendingLabel] = (),
) -> None:
    """Write and publish a revision. If ``choices`` is None, the current ones are used.

    ``journal`` holds the rows that ``choices`` includes, which are deleted.
    """
    scan, current_choices = _read_unchanged(dataset, Revision.read_inputs)
    draft = Revision(dataset.revision.directory.with_name(storage.generate_name()), dataset.store)
    try:
        contents = draft.write(scan, choices or current_choices, keep_table=keep_table)
        if (
            history.open_edit
            and choices
            and choices.removed_tables != current_choices.removed_tables
        ):
            previous = _read_unchanged(dataset, Revision.read_contents)
            record_importer(draft, previous, contents, history.open_edit.user_id)
        draft.write_history(history, current_choices, keep_table=keep_table)
        # Publishing deletes the previous revision, so this one must be durable first.
        sync_files(draft.directory)
        storage.sync_directory(draft.directory)
        with transaction.atomic():
            latest = _lock_unchanged(dataset)
            if not during_job:
                check_idle(latest)
            if journal:
                dataset.pending_labels.filter(pk__lte=journal[-1].pk).delete()
            elif choices:
                _check_journal_applies(dataset, choices)
            publish_revision(dataset, draft)
    except Exception:
        shutil.rmtree(draft.directory, ignore_errors=True)
        raise


def _check_journal_applies(dataset: Dataset, choices: core.Choices) -> None:
    """Raise DatasetError if ``choices`` would alter the meaning of labels that are pending."""
    if labels := set(dataset.pending_labels.values_list("label", flat=True)):
        is_same_source = choices.label_from == dataset.revision.read_choices().label_from
        if not (is_same_source and labels <= {*choices.list_classes(), "", None}):
            raise DatasetError("Someone has just labelled images of this dataset. Try again.")


def _lock_unchanged(dataset: Dataset) -> Dataset:
    """Lock and return the row. Raise DatasetError if its revision has changed."""
    latest = Dataset.objects.select_for_update().filter(pk=dataset.pk).first()
    if latest is None or latest.revision_key != dataset.revision_key:
        raise DatasetError(_CONFLICT_MESSAGE)
    return latest


def publish_revision(dataset: Dataset, revision: Revision) -> None:
    """Make ``revision`` current and delete the previous one on commit. Requires a transaction."""
    if dataset.revision_key not in ("", revision.directory.name):
        superseded = dataset.revision.directory
        transaction.on_commit(lambda: shutil.rmtree(superseded, ignore_errors=True))
    overview = dataset.overview = revision.read_overview()
    if overview["margins"] != dataset.margins:
        transaction.on_commit(
            lambda: shutil.rmtree(dataset.thumbnails_directory, ignore_errors=True)
        )
    deadline = dataset.table_expires_at or timezone.now() + UNUSED_COLUMN_RETENTION
    changes = {
        "revision_key": revision.directory.name,
        "image_count": overview["images"],
        "class_count": len(overview["classes"]),
        "group_count": overview["patients"],
        "margins": overview["margins"],
        "table_expires_at": deadline if overview["import_report"]["unused_columns"] else None,
    }
    vars(dataset).update(changes)
    dataset.save(update_fields=list(changes))


def publish_step_revision(
    dataset: Dataset, source_directory: Path, table_expires_at: datetime | None
) -> None:
    """Move the revision that a job step wrote to ``source_directory``, and publish it."""
    # Columns that expired during the step return with it, and keep their past deadline.
    dataset.table_expires_at = table_expires_at
    target_directory = dataset.directory / "revisions" / storage.generate_name()
    target_directory.parent.mkdir(parents=True, exist_ok=True)
    # Reset the modification time, or ``storage.delete_orphans`` could delete the directory.
    os.utime(source_directory)
    storage.sync_directory(source_directory.rename(target_directory))
    publish_revision(dataset, Revision(target_directory, dataset.store))


def rename_dataset(dataset: Dataset, name: str) -> None:
    dataset.name = name
    dataset.save(update_fields=["name"])


def share_dataset(user: User, dataset: Dataset, username: str) -> None:
    colleagues = User.objects.filter(is_active=True).exclude(role=Role.CLINICIAN)
    # SQLite's iexact ignores the case of ASCII letters only.
    matches = [
        each
        for each in colleagues.exclude(pk=dataset.owner_id)
        if each.username.casefold() == username.casefold()
    ]
    if not matches:
        raise DatasetError(f"No other researcher is called “{username}”. Check their user name.")
    colleague, *others = [each for each in matches if each.username == username] or matches
    if others:
        names = quote_names(each.username for each in matches)
        raise DatasetError(f"That could be any of {names}. Type the name in its own letter case.")
    dataset.shared_with.add(colleague)
    record_event(user, "dataset.shared", dataset, colleague=colleague)


def allow_colleague_labels(user: User, dataset: Dataset, is_allowed: bool) -> None:
    dataset.colleagues_can_label = is_allowed
    dataset.save(update_fields=["colleagues_can_label"])
    record_event(user, "dataset.shared", dataset, colleagues_can_label=is_allowed)


def unshare_dataset(user: User, dataset: Dataset, username: str) -> None:
    for colleague in dataset.shared_with.filter(username=username):
        dataset.shared_with.remove(colleague)
        record_event(user, "dataset.unshared", dataset, colleague=colleague)


@transaction.atomic
def delete_dataset(user: User, dataset: Dataset) -> None:
    """Delete the dataset with its images, runs and cached features. Its models remain."""
    # A run that starts concurrently locks the same row.
    Dataset.objects.select_for_update().filter(pk=dataset.pk).first()
    record_event(user, "dataset.deleted", dataset)
    dataset.delete()
