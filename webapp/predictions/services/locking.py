"""Lock cases and their versions in one order, and refuse changes after a sign-off."""

from django.db.models import QuerySet

from classifier_core.errors import PatchlensError
from webapp.predictions.models import (
    Case,
    PredictionRequest,
)
from webapp.predictions.services.inference import ModelDeletedError
from webapp.registry.models import ModelVersion


class SignedOffError(PatchlensError):
    """A request would change or delete a case that is signed off."""


def lock_version(prediction_request: PredictionRequest) -> None:
    """Block the deletion of ``prediction_request.version`` until the transaction ends.

    Raises ``ModelDeletedError`` if it is already deleted, before an insert can violate its key.
    """
    if not lock_version_row(prediction_request.version_id):
        raise ModelDeletedError(prediction_request)


def lock_version_row(version_id: int | None) -> bool:
    """Lock the version's row, and return whether it exists."""
    versions = ModelVersion.objects.select_for_update(no_key=True).order_by().values_list("pk")
    return version_id is not None and bool(versions.filter(pk=version_id))


def lock_cases(cases: QuerySet[Case]) -> list[Case]:
    """Lock and return ``cases``. The lock order is a case's job, its version, then the case."""
    for version_id in sorted(filter(None, set(cases.values_list("version", flat=True)))):
        lock_version_row(version_id)
    return list(cases.select_for_update(no_key=True, of=["self"]).defer("boxes").order_by("pk"))


def require_unsigned(cases: QuerySet[Case]) -> None:
    if signed_off := cases.exclude(signed_off_at=None).first():
        raise SignedOffError(
            f"{signed_off} is signed off, so it cannot be changed or deleted. A member of its "
            "team other than its submitter can withdraw the sign-off."
        )


def lock_unsigned_case(case: Case) -> None:
    row = Case.objects.filter(pk=case.pk)
    if not lock_cases(row):
        raise PatchlensError(f"{case} was deleted meanwhile.")
    require_unsigned(row)
