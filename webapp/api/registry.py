"""API endpoints for model versions."""

from datetime import datetime
from typing import Any, Literal

import ninja
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from ninja import Field, Query, Router, Schema
from ninja.errors import HttpError
from ninja.pagination import paginate

from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import Pagination, Text, add_error_responses
from webapp.api.models import Token
from webapp.registry.models import ModelVersion, Status
from webapp.registry.services import screening, versions

router = Router(tags=["models"])


class ModelListed(Schema):
    id: int
    name: str = Field(validation_alias="model.name")
    version: int = Field(validation_alias="number")
    status: Literal["draft", "approved", "retired"]
    method: str = Field(validation_alias="card_json.method")
    classes: list[str]
    target_error: float
    synthetic: bool = Field(
        validation_alias="is_synthetic", description="If true, it is of no use on real images."
    )
    created_at: datetime
    approved_at: datetime | None


class ModelInFull(ModelListed):
    intended_use: str
    card: dict[str, Any] = Field(description="Its scores.")
    operating_point: dict[str, Any] = Field(description="Each label's threshold and error.")

    @staticmethod
    def resolve_operating_point(version: ModelVersion) -> dict[str, Any]:
        return version.operating_point.model_dump(mode="json")

    @staticmethod
    def resolve_card(version: ModelVersion) -> dict[str, Any]:
        return version.card.model_dump(mode="json")


class ScreeningQuery(Schema):
    positive_classes: list[Text] = Field(description="The classes to refer.")
    prevalence: float | None = Field(None, description="By default, that of the training images.")


class ScreeningRequest(ScreeningQuery):
    target_sensitivity: float = Field(description="From 0.5 to below 1.")


def find_version(token: Token, id_or_name: str) -> ModelVersion:
    """Return the version with this id, or the approved version of the model with this name."""
    visible = access.get_visible_versions(token)
    try:
        if id_or_name.isdecimal():
            version = visible.get(pk=int(id_or_name))
        else:
            version = visible.filter_approved().get(model__name=id_or_name)
    except ModelVersion.DoesNotExist:
        message = "No model that you may use has this id or name. See GET /models."
        raise HttpError(404, message) from None
    if version.status == Status.RETIRED:
        raise HttpError(404, f"{version} is retired. Use the name, to get the approved version.")
    return version


@router.get("/models", response=add_error_responses({200: list[ModelListed]}))
@paginate(Pagination)
def list_models(request: ApiRequest) -> QuerySet[ModelVersion]:
    """One entry for each version. Clinicians and devices see the approved ones."""
    return access.get_visible_versions(request.auth)


@router.get("/models/{int:id}", response=add_error_responses({200: ModelInFull}))
def get_model(request: ApiRequest, id: int) -> ModelVersion:
    return get_object_or_404(access.get_visible_versions(request.auth), pk=id)


@router.post("/models/{int:id}/approve", response=add_error_responses({200: ModelInFull}))
def approve_model(request: ApiRequest, id: int, require_comparison: bool = False) -> ModelVersion:
    """For admins. The version that it replaces is retired.

    With `require_comparison`, it is refused unless a comparison of the two has a result.
    """
    version = _get_version_as_admin(request.auth, id)
    versions.approve_version(version, request.auth.user, require_comparison=require_comparison)
    return version


@router.post("/models/{int:id}/retire", response=add_error_responses({200: ModelInFull}))
def retire_model(request: ApiRequest, id: int) -> ModelVersion:
    """For admins."""
    version = _get_version_as_admin(request.auth, id)
    versions.retire_version(version, request.auth.user)
    return version


@router.get("/models/{int:id}/screening", response=add_error_responses({200: list[dict[str, Any]]}))
def list_screening_points(
    request: ApiRequest, id: int, query: Query[ScreeningQuery]
) -> list[dict[str, Any]]:
    """For researchers. The operating points, each with its effect on 1,000 patients."""
    access.require_researcher(request.auth)
    version = get_object_or_404(access.get_visible_versions(request.auth), pk=id)
    points = screening.load_curve(version, query.positive_classes).list_points(query.prevalence)
    return [point.model_dump(mode="json") for point in points]


@router.post("/models/{int:id}/screening", response=add_error_responses({201: ModelInFull}))
def create_screening_version(
    request: ApiRequest, id: int, body: ScreeningRequest
) -> ninja.Status[ModelVersion]:
    """For researchers. Creates a draft version with this rule, which an admin must approve."""
    user = access.require_researcher(request.auth)
    source = get_object_or_404(access.get_visible_versions(request.auth), pk=id)
    return ninja.Status(201, screening.create_screening_version(source, user, **dict(body)))


def _get_version_as_admin(token: Token, id: int) -> ModelVersion:
    version = get_object_or_404(access.get_visible_versions(token), pk=id)
    if token.device or not token.user.is_admin:
        raise HttpError(403, "This needs the token of an admin.")
    return version
