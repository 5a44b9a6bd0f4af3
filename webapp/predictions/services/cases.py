"""Submit cases and store their predictions, for pages and the API alike."""

import hashlib
from collections.abc import Sequence
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.db import InterfaceError, OperationalError, transaction

from classifier_core import memory_budget
from classifier_core.errors import PatchlensError, UnreadableImageError
from webapp import storage
from webapp.accounts.models import Team, User
from webapp.audit.models import Event
from webapp.audit.services import build_event
from webapp.jobs import batching, disk
from webapp.predictions.case_states import Outcome
from webapp.predictions.models import (
    MAX_NAME_LENGTH,
    Case,
)
from webapp.predictions.services import case_images
from webapp.predictions.services.group_commit import GroupCommit
from webapp.predictions.services.locking import (
    lock_version,
    lock_version_row,
)
from webapp.registry.models import ModelVersion
from webapp.registry.services.loading import load_version


class KeyReusedError(PatchlensError):
    """An idempotency key was reused for a different request."""


def get_version_fields(version: ModelVersion) -> dict[str, Any]:
    """Return the ``PredictionRequest`` fields that refer to, or are copied from, ``version``."""
    gives_verdicts = version.card_json["per_group"] is not None
    return {"version": version, "model_title": str(version), "gives_verdicts": gives_verdicts}


def sanitize_name(name: str) -> str:
    """Replace unprintable characters, and truncate a long path at its start."""
    return "".join(
        character if character.isprintable() else "?" for character in name[-MAX_NAME_LENGTH:]
    )


@memory_budget.open_scope()
def submit_case(
    user: User,
    version: ModelVersion,
    upload: UploadedFile,
    *,
    reference: str = "",
    team: Team | None = None,
    region: case_images.Region | None = None,
    as_field: bool = False,
    token_id: int | None = None,
    idempotency_key: str = "",
) -> Case:
    """Store the pixels of ``upload``, cropped to ``region``, and enqueue their prediction.

    An unreadable file becomes a finished case with no job. If the API token ``token_id`` has
    used ``idempotency_key`` before, the earlier case is returned.
    """
    case = Case(
        owner=user,
        team=team,
        file=sanitize_name(upload.name or "image"),
        reference=reference,
        as_field=as_field,
        token_id=token_id,
        is_cropped=region is not None,
        **get_version_fields(version),
    )
    if idempotency_key:
        case.idempotency_key = hash_idempotency_key(idempotency_key)
        case.request_digest = _compute_request_digest(case, version, upload)
        if previous := _find_previous_attempt(case):
            return previous
    disk.require_free_space()
    try:
        image, case.frames = case_images.decode_upload(upload)
        if region:
            # Decided here, because only the pixels inside the crop are stored.
            case.is_cropped_from_field = load_version(version).is_field(image)
            image = case_images.crop_to_region(image, region)
        case.width, case.height = image.width, image.height
        case_images.store_pixels(case, image.to_bytes())
    except UnreadableImageError as error:
        case.outcome, case.reason = Outcome.UNREADABLE, str(error)
    try:
        if token_id and idempotency_key:
            previous = _insert_unless_repeated(case)
        else:
            previous = None
            _group_commit.commit_item(case)
    except (OperationalError, InterfaceError):
        # The commit may have succeeded before the connection failed: `delete_orphans` decides.
        raise
    except Exception:
        _delete_pixels(case)
        raise
    if previous:
        _delete_pixels(case)
    return previous or case


def _delete_pixels(case: Case) -> None:
    if case.image_name:
        storage.delete_path(case.pixels_path)


@transaction.atomic
def _insert_unless_repeated(case: Case) -> Case | None:
    """Return the case that has the idempotency key of ``case``, or else insert ``case``."""
    # Serialise concurrent retries. PostgreSQL logs an INSERT that violates the unique constraint,
    # with the reference and the file name.
    User.objects.select_for_update(no_key=True).get(pk=case.owner_id)
    previous = _find_previous_attempt(case)
    if previous is None:
        _insert_cases([case])
    return previous


@transaction.atomic
def _insert_cases(cases: Sequence[Case]) -> None:
    """Insert ``cases`` with their audit events, and with a job for each that has an image."""
    cases_by_version = {case.version_id or 0: case for case in cases}
    for version_id in sorted(cases_by_version):
        lock_version(cases_by_version[version_id])
    batching.enqueue_jobs("case", [case for case in cases if case.image_name])
    for case in cases:
        case.pk = None  # An insert that was rolled back may have assigned it.
    Case.objects.bulk_create(cases)
    Event.objects.bulk_create(
        build_event(case.owner, "case.submitted", case, version=case.version) for case in cases
    )


_group_commit = GroupCommit(_insert_cases)


def hash_idempotency_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _compute_request_digest(case: Case, version: ModelVersion, upload: UploadedFile) -> str:
    # Hash the model id, not the version id: another version may be approved between attempts.
    digest = hashlib.sha256(repr((version.model_id, case.reference, case.as_field)).encode())
    for chunk in upload.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def find_case_by_key(user: User, token_id: int | None, key_hash: str) -> Case | None:
    """Return the case with this idempotency key. A device's keys outlive each of its tokens."""
    token_ids = list(user.tokens.values_list("pk", flat=True)) if user.is_device else [token_id]
    # The exclusion repeats the condition of the partial index, which SQLite otherwise ignores.
    keyed_cases = Case.objects.exclude(idempotency_key="")
    return keyed_cases.filter(token__in=token_ids, idempotency_key=key_hash).first()


def _find_previous_attempt(case: Case) -> Case | None:
    previous = find_case_by_key(case.owner, case.token_id, case.idempotency_key)
    if previous and previous.request_digest != case.request_digest:
        raise KeyReusedError(
            "This idempotency key was already used for another image, model or reference. "
            "Give each request a key of its own."
        )
    return previous


def save_predictions(cases: Sequence[Case]) -> None:
    """Save the results of ``cases``, which share a version. Call it in a transaction."""
    # Deleting the version updates its cases in another order, which could deadlock.
    lock_version_row(cases[0].version_id)
    for case in cases:
        fields = [*Case.PREDICTION_FIELDS, "given_boxes", "pending_boxes"]
        if case.object_reviews:
            case.apply_object_reviews()
            fields += Case.OBJECT_REVIEW_FIELDS
        # Faster than `bulk_update`, which builds a CASE expression for each field.
        case.save(update_fields=fields)
