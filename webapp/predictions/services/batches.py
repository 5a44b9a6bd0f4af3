"""Predict a batch in chunks, so that a single case waits only for the calls in progress."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from django.db import transaction
from django.utils import timezone

from classifier_core.allocator import retain_freed_memory
from classifier_core.errors import UnreadableImageError
from classifier_core.progress import Progress
from webapp import storage
from webapp.accounts.models import Team, User
from webapp.audit.services import record_event, record_events
from webapp.bulk_insert import RowBuffer
from webapp.jobs import lifecycle
from webapp.jobs.models import Job, Status
from webapp.predictions.case_states import Outcome
from webapp.predictions.models import Batch, Case
from webapp.predictions.services import case_images
from webapp.predictions.services.cases import get_version_fields, sanitize_name
from webapp.predictions.services.deletion import delete_cases, purge_deleted_versions
from webapp.predictions.services.inference import apply_prediction, load_request_model
from webapp.predictions.services.locking import lock_version, require_unsigned
from webapp.registry.models import ModelVersion
from webapp.uploads.models import Upload

if TYPE_CHECKING:
    from classifier_core.datasets import Entry, Picture

#: A count, not a duration: under load, timed chunks would shrink until overhead dominated.
MAX_CALLS_PER_CHUNK = 16
#: Bounds how long a chunk's transaction blocks other writers.
MAX_CASES_PER_CHUNK = 1024
_IDLE_TIMEOUT_SECONDS = 3

Entries = Generator["Entry", None, None]


@transaction.atomic
def start_batch(
    user: User,
    version: ModelVersion,
    upload: Upload,
    reference: str = "",
    by_folder: bool = False,
    team: Team | None = None,
) -> Batch:
    batch = Batch(
        owner=user,
        team=team,
        upload=upload,
        reference=reference,
        by_folder=by_folder,
        classes=version.classes,
        **get_version_fields(version),
    )
    lock_version(batch)
    batch.save()
    record_event(user, "batch.submitted", batch, version=version)
    lifecycle.enqueue_job("batch", batch, user)
    return batch


def delete_upload(batch: Batch) -> None:
    Upload.objects.filter(batches=batch).delete()


def delete_batch(batch: Batch, user: User | None) -> None:
    require_unsigned(batch.cases.all())
    if batch.job:
        lifecycle.cancel_job(batch.job)
    record_event(user, "batch.deleted", batch)
    delete_cases(batch.cases.all())
    delete_upload(batch)
    batch.delete()
    purge_deleted_versions()


@dataclass
class Chunk:
    """The result of one step. The ``processed_`` totals include all earlier chunks."""

    processed_count: int
    processed_fraction: float
    ignored_count: int = 0
    is_last: bool = False
    case_count: int = 0
    cases: RowBuffer = field(default_factory=lambda: RowBuffer(Case))
    #: The cases' pixel files, in the step's output directory.
    pixel_paths: list[Path] = field(default_factory=list)


def predict_chunk(batch: Batch, output_directory: Path, progress: Progress) -> Chunk:
    """Predict the next files of ``batch``, and write their pixels to ``output_directory``."""
    from classifier_core.inference.file_batches import batch_decoded_files, map_file_batches

    retain_freed_memory()
    model = load_request_model(batch)
    entries = _open_iterator(batch, progress)
    chunk = Chunk(batch.files_done, batch.share_done)
    # The files share one destination directory, so that publishing them flushes only that one.
    name_prefix = storage.generate_name()[:2]

    def predict_files(files: list[tuple[Case, Entry]]) -> tuple[list[Case], list[Path]]:
        paths = []
        readable = filter(None, map(_decode_case, files))
        for decoded in batch_decoded_files(readable, lambda each: each.pixel_count):
            predictions = model.answer([each.image for each in decoded])
            for (case, image), prediction in zip(decoded, predictions, strict=True):
                apply_prediction(case, prediction)
                paths.append(case_images.stage_pixels(case, image, output_directory, name_prefix))
        return [case for case, _ in files], paths

    try:
        progress(0)
        files_by_call = _read_cases(batch, entries, chunk, model.pipeline.batch_scale)
        with closing(map_file_batches(predict_files, files_by_call)) as calls:
            for cases, paths in calls:
                chunk.cases.add_rows(cases)
                chunk.pixel_paths += paths
                progress(0)
    except BaseException:
        entries.close()
        raise
    if not chunk.is_last:
        _cache_iterator(batch, chunk.processed_count, entries)
    return chunk


def save_chunk(batch: Batch, chunk: Chunk) -> None:
    """Store the chunk's cases and pixel files. Call it in ``storage.open_transaction``."""
    case_images.publish_pixel_files(chunk.pixel_paths)
    # Locked last, because single cases for this version wait for the same lock.
    lock_version(batch)
    # The title is set only now, as the model may have been renamed during the step.
    chunk.cases.insert_rows(model_title=batch.model_title, changed_at=timezone.now())
    # Only this step adds to the batch, so its newest cases are these.
    case_ids = batch.cases.order_by("-pk").values_list("pk", flat=True)[: chunk.case_count]
    record_events(
        batch.owner, "case.submitted", Case, sorted(case_ids), version=batch.version, batch=batch
    )
    batch.files_done, batch.share_done = chunk.processed_count, chunk.processed_fraction
    batch.ignored += chunk.ignored_count
    batch.save(update_fields=["files_done", "share_done", "ignored"])


class _DecodedCase(NamedTuple):
    case: Case
    image: Picture

    @property
    def pixel_count(self) -> int:
        return self.image.width * self.image.height


def _read_cases(
    batch: Batch, entries: Entries, chunk: Chunk, batch_scale: int
) -> Iterator[list[tuple[Case, Entry]]]:
    """Yield the files of each model call and add them to ``chunk``, until a single case waits."""
    from classifier_core.inference.file_batches import batch_files

    queued_case_jobs = Job.objects.filter(status=Status.QUEUED, kind="case")
    template = Case(
        owner_id=batch.owner_id,
        team_id=batch.team_id,
        batch=batch,
        version=batch.version,
        gives_verdicts=batch.gives_verdicts,
        reference=batch.reference,
    )
    groups = batch_files(entries, lambda entry: len(entry.data), batch_scale)
    for call_count, group in enumerate(groups, 1):
        files = [(_build_case(template, batch, each), each) for each in group if not each.ignored]
        chunk.processed_count += len(group)
        chunk.processed_fraction = group[-1].progress_fraction
        chunk.ignored_count += len(group) - len(files)
        chunk.case_count += len(files)
        yield files
        is_full = call_count == MAX_CALLS_PER_CHUNK or chunk.case_count >= MAX_CASES_PER_CHUNK
        if is_full or queued_case_jobs.exists():
            return
    chunk.is_last = True


def _build_case(template: Case, batch: Batch, entry: Entry) -> Case:
    # A copy takes a fifth of the time of the constructor.
    case = copy(template)
    case.file = sanitize_name(entry.name)
    if batch.by_folder:
        directories = PurePosixPath(entry.name).parts[:-1]
        case.reference = sanitize_name("/".join(filter(None, (batch.reference, *directories))))
    return case


def _decode_case(job: tuple[Case, Entry]) -> _DecodedCase | None:
    """Decode the entry, or mark its case as unreadable. It makes no database query."""
    case, entry = job
    try:
        if entry.rejected:
            raise UnreadableImageError(entry.rejected)
        image, case.frames = case_images.decode_image(entry.data)
    except UnreadableImageError as error:
        case.outcome, case.reason = Outcome.UNREADABLE, str(error)
        return None
    case.width, case.height = image.width, image.height
    return _DecodedCase(case, image)


class _CachedIterator(NamedTuple):
    #: The number of entries already consumed.
    position: int
    entries: Entries
    close_timer: threading.Timer


#: By upload id. An archive stays open between chunks, as seeking means reading all earlier entries.
_cached_iterators: dict[object, _CachedIterator] = {}


def _cache_iterator(batch: Batch, position: int, entries: Entries) -> None:
    # The batch may be cancelled meanwhile, and an open file would outlive its deletion.
    timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, _close_cached_iterator, [batch.upload_id])
    timer.daemon = True
    _cached_iterators[batch.upload_id] = _CachedIterator(position, entries, timer)
    timer.start()


def _close_cached_iterator(upload_id: object) -> None:
    if cached := _cached_iterators.pop(upload_id, None):
        cached.entries.close()


def _open_iterator(batch: Batch, progress: Progress) -> Entries:
    """Return the upload's entries, starting at index ``batch.files_done``."""
    position, entries = 0, _iterate_upload(batch)
    if cached := _cached_iterators.pop(batch.upload_id, None):
        cached.close_timer.cancel()
        if cached.position <= batch.files_done:
            position, entries = cached.position, cached.entries
    for _ in range(batch.files_done - position):
        next(entries)
        progress(0)
    return entries


def _iterate_upload(batch: Batch) -> Entries:
    from classifier_core.datasets import walk_source

    assert batch.upload is not None
    yield from walk_source(batch.upload.path)
