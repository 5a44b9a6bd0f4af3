"""API endpoints that compare a model version with the one in use."""

from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema
from ninja.errors import HttpError

from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import JobBackedSchema, add_error_responses
from webapp.registry.services.versions import find_approved_sibling
from webapp.runs.models import VersionComparison
from webapp.runs.version_comparison import services

router = Router(tags=["models"])


class ComparisonRequest(Schema):
    baseline: int | None = Field(None, description="By default, the model's approved version.")
    dataset: int | None = Field(None, description="By default, the training dataset.")


class ModelComparison(JobBackedSchema):
    model: int = Field(validation_alias="candidate_id")
    baseline: int = Field(validation_alias="baseline_id")
    dataset: int = Field(validation_alias="dataset_id")
    result: dict[str, Any] | None = Field(
        description="Null until it is done, and if no image is held out from both versions."
    )


@router.post("/models/{int:id}/comparisons", response=add_error_responses({200: ModelComparison}))
def create_comparison(request: ApiRequest, id: int, body: ComparisonRequest) -> VersionComparison:
    """For researchers. Returns the earlier comparison if nothing has changed since."""
    user = access.require_researcher(request.auth)
    versions = access.get_visible_versions(request.auth)
    candidate = get_object_or_404(versions, pk=id)
    baseline = find_approved_sibling(candidate)
    if body.baseline is not None:
        baseline = get_object_or_404(versions, pk=body.baseline)
    if baseline is None:
        raise HttpError(422, "No other version of this model is approved. Give baseline.")
    dataset = services.find_default_dataset(user, candidate, baseline)
    if body.dataset is not None:
        dataset = get_object_or_404(access.get_visible_datasets(request.auth), pk=body.dataset)
    if dataset is None:
        raise HttpError(422, "Neither version has a dataset that you may see. Give dataset.")
    return services.start_comparison(user, candidate, baseline, dataset)


@router.get("/comparisons/{int:id}", response=add_error_responses({200: ModelComparison}))
def get_comparison(request: ApiRequest, id: int) -> VersionComparison:
    user = access.require_researcher(request.auth)
    return get_object_or_404(VersionComparison.objects.visible_to(user), pk=id)
