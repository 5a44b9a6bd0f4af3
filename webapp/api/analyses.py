"""API endpoints for the analyses of a run, and for external validations."""

from typing import Any

import ninja
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, Router, Schema
from ninja.errors import HttpError

from classifier_core.evaluation.analyses import Analyses
from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.reporting.analyses.files import list_section_files
from classifier_core.reporting.analyses.sections import list_report_sections
from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import JobBackedSchema, add_error_responses
from webapp.runs.analyses import services, views
from webapp.runs.external_validation import services as validations
from webapp.runs.external_validation.files import EMPTY_DETAILS
from webapp.runs.external_validation.forms import ExternalValidationForm
from webapp.runs.external_validation.results import ValidationResult
from webapp.runs.models import Evaluation, Run
from webapp.runs.views.external_validation import get_visible_validation

router = Router(tags=["analyses"])

_OBJECT = add_error_responses({200: dict[str, Any]})


class ValidationRequest(Schema):
    model: int
    dataset: int


class ValidationChanges(Schema):
    ids_are_shared: bool = Field(description="Whether `equal_ids` denote the training patients.")


def _describe_run_analyses(run: Run) -> dict[str, Any]:
    report = services.read_analysed_report(run)
    document = report.model_dump(mode="json", include={*Analyses.model_fields, "test_analyses"})
    return document | {"files": list(list_section_files(list_report_sections(report)))}


@router.get("/runs/{int:id}/analyses", response=_OBJECT)
def get_run_analyses(request: ApiRequest, id: int) -> dict[str, Any]:
    """Subgroups, scores by patient, comparisons and curves, with the paths of their `files`."""
    return _describe_run_analyses(access.get_finished_run(request.auth, id))


@router.post("/runs/{int:id}/analyses", response=_OBJECT)
def update_run_analyses(request: ApiRequest, id: int, body: AnalysisRequest) -> dict[str, Any]:
    """Replace the run's analyses, without training again."""
    run = access.get_finished_run(request.auth, id)
    access.require_editor(request.auth, run)
    services.update_run_analyses(run, body)
    return _describe_run_analyses(run)


@router.get("/runs/{int:id}/analyses/{path:file}", response=add_error_responses({200: bytes}))
def get_run_analysis_file(request: ApiRequest, id: int, file: str) -> HttpResponse:
    """One of `files`, such as `figures/forest-plot.pdf`."""
    return views.build_run_file_response(access.get_finished_run(request.auth, id), file)


def _describe_validation(request: ApiRequest, id: int) -> dict[str, Any]:
    user = access.require_researcher(request.auth)
    validation = get_visible_validation(user, id)
    result = ValidationResult(validation, user)
    # Format 1 stored table values in the row.
    scores = {key: value for key, value in validation.report.items() if key not in EMPTY_DETAILS}
    report = result.report.model_dump(mode="json") if result.report else scores
    return {
        **dict(JobBackedSchema.from_orm(validation)),
        "model": validation.version_id,
        "dataset": validation.dataset_id,
        "equal_id_count": validation.report.get("equal_id_count", 0),
        "equal_ids": result.details["equal_ids"],
        "report": report if validation.score else None,
        "files": result.list_files(),
    }


def _get_editable_validation(request: ApiRequest, id: int) -> Evaluation:
    validation = get_visible_validation(access.require_researcher(request.auth), id)
    if not validation.is_editable_by(request.auth.user):
        raise HttpError(403, "Only whoever started it, or an admin, can change it.")
    return validation


@router.post("/external-validations", response=add_error_responses({201: dict[str, Any]}))
def create_validation(request: ApiRequest, body: ValidationRequest) -> ninja.Status[dict[str, Any]]:
    """Score a model on another imported dataset."""
    user = access.require_researcher(request.auth)
    version = get_object_or_404(access.get_visible_versions(request.auth), pk=body.model)
    form = ExternalValidationForm(user, version, {"dataset": body.dataset})
    if not form.is_valid():
        raise HttpError(422, f"dataset: {form.errors['dataset'][0]}")
    validation = validations.start_validation(user, version, form.cleaned_data["dataset"])
    return ninja.Status(201, _describe_validation(request, validation.pk))


@router.get("/external-validations/{int:id}", response=_OBJECT)
def get_validation(request: ApiRequest, id: int) -> dict[str, Any]:
    """Its `status`, `report` and `files`. With an `equal_id_count`, it waits for a PATCH."""
    return _describe_validation(request, id)


@router.patch("/external-validations/{int:id}", response=_OBJECT)
def resolve_validation(request: ApiRequest, id: int, body: ValidationChanges) -> dict[str, Any]:
    validation = _get_editable_validation(request, id)
    validations.resolve_ambiguous_ids(request.auth.user, validation, body.ids_are_shared)
    return _describe_validation(request, id)


@router.post("/external-validations/{int:id}/analyses", response=_OBJECT)
def update_validation_analyses(
    request: ApiRequest, id: int, body: AnalysisRequest
) -> dict[str, Any]:
    """Replace its analyses, without predicting again."""
    validation = _get_editable_validation(request, id)
    services.update_validation_analyses(request.auth.user, validation, body)
    return _describe_validation(request, id)


@router.get(
    "/external-validations/{int:id}/files/{path:file}", response=add_error_responses({200: bytes})
)
def get_validation_file(request: ApiRequest, id: int, file: str) -> HttpResponse:
    """One of `files`, such as `predictions.csv` or `result.zip`."""
    return views.build_validation_file_response(access.require_researcher(request.auth), id, file)
