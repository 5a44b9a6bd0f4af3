"""State transitions of a model version: create, approve, retire, roll back, move, delete."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from classifier_core.errors import PatchlensError
from webapp import storage
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.registry.models import ModelVersion, NamedModel, Status
from webapp.registry.services import naming
from webapp.registry.services.loading import verify_model_file

if TYPE_CHECKING:
    from classifier_core.inference.card import Card


@storage.open_transaction()
def add_version(
    model: NamedModel,
    file: Path,
    card: Card,
    *,
    owner: User,
    origin: str,
    run_id: int | None = None,
    dataset_id: int | None = None,
) -> ModelVersion:
    """Copy the model ``file`` into the registry, as the next draft of ``model``."""
    _check_classes(model, card.classes)
    version = ModelVersion.objects.create(
        model=model,
        number=_allocate_version_number(model),
        owner=owner,
        run_id=run_id,
        dataset_id=dataset_id,
        file_name=f"{storage.generate_name()}.zip",
        origin=origin[:255],
        card_json=card.model_dump(mode="json"),
        target_error=card.abstention.target_error,
    )
    storage.copy_file(file, version.path)
    return version


def find_class_conflict(model: NamedModel, classes: list[str]) -> ModelVersion | None:
    """Return the reference version of ``model`` if it has none of ``classes``, or else None.

    The reference is the most recently approved version or, if there is none, the first.
    """
    reference = model.versions.order_by(F("approved_at").desc(nulls_last=True), "number").first()
    return reference if reference and set(reference.classes).isdisjoint(classes) else None


def _check_classes(model: NamedModel, classes: list[str]) -> None:
    """Raise PatchlensError on a class conflict, because API clients select a model by name."""
    if conflict := find_class_conflict(model, classes):
        raise PatchlensError(
            f"Its classes ({', '.join(classes)}) include none of those of {conflict} "
            f"({', '.join(conflict.classes)}), so it cannot be a version of {model}. "
            "Import it as a new model, or move the draft to one."
        )


def approve_version(
    version: ModelVersion,
    admin: User,
    action: str = "model.approved",
    *,
    require_comparison: bool = False,
) -> None:
    """Approve ``version`` and retire the approved one, logging whether the two were compared.

    Raises PatchlensError if it is unusable, or if ``require_comparison`` and they were not.
    """
    # Before the transaction: loading a model takes too long to hold SQLite's write lock.
    verify_model_file(version)
    with transaction.atomic():
        model = NamedModel.objects.select_for_update().get(pk=version.model_id)
        # A previously approved version is exempt, so that a rollback is always possible.
        if version.approved_at is None and model.versions.exclude(approved_at=None).exists():
            _check_classes(model, version.classes)
        is_compared = None
        if current := model.versions.filter(status=Status.APPROVED).first():
            if current == version:
                return
            is_compared = version.comparisons.filter(
                baseline=current, result__isnull=False
            ).exists()
            if require_comparison and not is_compared:
                raise PatchlensError(
                    f"{version} has not been compared with {current}, which is in use. "
                    "Compare them first, or approve it without a comparison."
                )
            retire_version(current, admin)
        version.status = Status.APPROVED
        version.approved_by, version.approved_at = admin.username, timezone.now()
        version.save(update_fields=["status", "approved_by", "approved_at"])
        record_event(admin, action, version, compared=is_compared)


def retire_version(version: ModelVersion, admin: User) -> None:
    version.status = Status.RETIRED
    version.save(update_fields=["status"])
    record_event(admin, "model.retired", version)


def find_approved_sibling(version: ModelVersion) -> ModelVersion | None:
    """Return the version that approving ``version`` would replace."""
    approved = ModelVersion.objects.filter_approved().with_names()
    return approved.filter(model=version.model_id).exclude(pk=version.pk).first()


def find_predecessor(version: ModelVersion) -> ModelVersion | None:
    """Return the most recently approved version with a lower number.

    Higher numbers are excluded, because they may have been rolled back themselves.
    """
    once_approved = version.model.versions.filter(status=Status.RETIRED).exclude(approved_at=None)
    return once_approved.filter(number__lt=version.number).order_by("-approved_at").first()


def roll_back_version(version: ModelVersion, admin: User) -> ModelVersion:
    """Replace an approved version by its predecessor, and return that."""
    if version.status != Status.APPROVED:
        raise PatchlensError(f"{version} is not in use, so there is nothing to roll back.")
    earlier = find_predecessor(version)
    if earlier is None:
        raise PatchlensError(f"No earlier version of {version.model} was ever approved.")
    approve_version(earlier, admin, "model.rolled_back")
    return earlier


def can_edit_version(user: User, version: ModelVersion) -> bool:
    """Owners can edit only drafts, because clinicians may rely on any other version."""
    return user.is_admin or (version.owner_id == user.pk and version.status == Status.DRAFT)


def can_describe_model(user: User, model: NamedModel) -> bool:
    return user.is_admin or not model.versions.exclude(owner=user, status=Status.DRAFT).exists()


def set_target_error(version: ModelVersion, target_error: float, user: User) -> None:
    version.target_error = target_error
    version.save(update_fields=["target_error"])
    record_event(user, "model.target_error_changed", version, target_error=target_error)


@transaction.atomic
def update_description(model: NamedModel, name: str, intended_use: str, user: User) -> None:
    is_renamed = name != model.name
    if is_renamed:
        naming.rename_model(model, name)
    model.intended_use = intended_use
    model.save(update_fields=["intended_use"])
    record_event(user, "model.described", model, renamed=is_renamed)


@transaction.atomic
def update_version_description(
    version: ModelVersion, name: str, intended_use: str, user: User
) -> None:
    """Update the model's description from a form that showed ``version.intended_use``."""
    update_description(version.model, name, intended_use, user)
    # The form included the version's own statement, so the saved text replaces that too.
    _set_own_intended_use(version, "")


def _set_own_intended_use(version: ModelVersion, intended_use: str) -> None:
    """Set the statement that ``version`` has in addition to its model's."""
    version.card_json["intended_use"] = intended_use
    version.save(update_fields=["card_json"])


@transaction.atomic
def move_draft(version: ModelVersion, model: NamedModel | None, admin: User) -> None:
    """Make a draft the next version of ``model``, or with None the first of a new model."""
    if version.status != Status.DRAFT:
        raise PatchlensError("Only a draft can move, as reports quote the others by name.")
    former = version.model
    model = model or naming.create_model(former.name, is_name_generated=former.is_name_generated)
    _check_classes(model, version.classes)
    _set_own_intended_use(version, version.intended_use)
    version.model, version.number = model, _allocate_version_number(model)
    version.save(update_fields=["model", "number"])
    if former.is_name_generated:
        naming.set_case_model_titles(version, str(version))
    naming.erase_model_if_empty(former)
    record_event(admin, "model.moved", version, from_model=former, to_model=model)


@transaction.atomic
def delete_version(version: ModelVersion, user: User) -> None:
    """Delete ``version`` and its file. Its cases keep the model name unless it was generated."""
    # A batch locks its version before it updates its own row; the reverse order could deadlock.
    version.lock_row()
    record_event(user, "model.deleted", version, model=version.model, number=version.number)
    if version.model.is_name_generated:
        naming.set_case_model_titles(version, version.anonymous_title)
    storage.delete_on_commit(version.path)
    version.delete()
    naming.erase_model_if_empty(version.model)


def _allocate_version_number(model: NamedModel) -> int:
    NamedModel.objects.filter(pk=model.pk).update(last_number=F("last_number") + 1)
    model.refresh_from_db(fields=["last_number"])
    return model.last_number
