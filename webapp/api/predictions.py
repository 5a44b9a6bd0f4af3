"""API endpoints for cases and specimens."""

import time
from datetime import datetime
from typing import Literal

from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Field, File, Form, Header, Query, Router, Schema, Status, UploadedFile
from ninja.errors import HttpError
from ninja.pagination import paginate
from pydantic import AwareDatetime, field_validator

from classifier_core.inference.prediction import DetectedObject, Outcome, ScreeningResult
from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import JobBackedSchema, Pagination, Problem, Text, add_error_responses
from webapp.api.models import Token
from webapp.api.registry import find_version
from webapp.audit.services import record_event
from webapp.jobs.models import ACTIVE_STATUSES
from webapp.parsing import parse_whole_number
from webapp.predictions.case_states import REVIEW_STATE_CONDITIONS, ReviewState
from webapp.predictions.models import Case
from webapp.predictions.services import cases, deletion, evidence, review, sign_off, specimens
from webapp.predictions.services.completion import wait_for_prediction
from webapp.registry.models import ModelVersion

router = Router(tags=["predictions"])


class WaitTimeout(Schema):
    wait: float = Field(0, ge=0, le=30, description="Seconds to wait for the answer.")


class Reference(Schema):
    reference: Text = Field("", description="Names the case or specimen.")


class ResultFilter(Schema):
    """The filters that cases and specimens share."""

    reference: Text | None = Field(None, description="Only this exact reference.")
    model: Text | None = Field(None, description="A version's id, or a model's name.")
    team: Text | None = Field(None, description="A team's name.")
    changed_since: AwareDatetime | None = Field(None, description="With a time zone, such as Z.")
    review_state: ReviewState | None = None

    def filter_by_source(self, cases: QuerySet[Case]) -> QuerySet[Case]:
        """Apply the filters that hold for all cases of a specimen alike."""
        version_id = parse_whole_number(self.model or "")
        lookups = {
            "reference": self.reference,
            "team__name": self.team,
            "version": version_id,
            "version__model__name": self.model if version_id is None else None,
        }
        return cases.filter(**{name: value for name, value in lookups.items() if value is not None})


class CaseFilter(ResultFilter):
    outcome: Outcome | None = None

    def filter_cases(self, cases: QuerySet[Case]) -> QuerySet[Case]:
        cases = self.filter_by_source(cases)
        if self.outcome:
            cases = cases.filter(outcome=self.outcome)
        if self.changed_since:
            cases = cases.filter(changed_at__gte=self.changed_since)
        if self.review_state:
            cases = cases.filter(REVIEW_STATE_CONDITIONS[self.review_state])
        return prefetch_prediction_fields(cases)


def prefetch_prediction_fields(cases: QuerySet[Case]) -> QuerySet[Case]:
    """Load the relations that ``Prediction`` reads, with a constant number of queries."""
    return cases.select_related("job").prefetch_related(
        "version__model", "deleted_version", "team", "corrected_by", "signed_off_by"
    )


class SpecimenName(Schema):
    # Cases without a reference are not one specimen, so their mean count would mean nothing.
    reference: Text = Field(min_length=1, description="As given with its cases.")


class ReviewedObject(DetectedObject):
    correction: str | None = Field(description="The class according to the clinician.")
    final_label: str | None = Field(description="`correction` if it is set, or else `label`.")


class Prediction(JobBackedSchema):
    model: int | None = Field(validation_alias="version_id", description="Null once deleted.")
    model_name: str = Field(validation_alias="model_title")
    intended_use: str = Field(description="The model's, as its owner or an admin states it.")
    synthetic: bool = Field(
        validation_alias="is_synthetic",
        description="True if the model was trained on synthetic data: do not use it on patients.",
    )
    reference: str
    file: str
    cropped: bool = Field(validation_alias="is_cropped", description="Cropped on the site.")
    outcome: Outcome | None = Field(description="Null until it is done.")
    label: str | None = Field(description="Only if answered.")
    probabilities: dict[str, float] | None = Field(description="Only if answered or unsure.")
    prediction_set: list[str] | None = Field(
        description="The classes that are not ruled out, most likely first."
    )
    screening: ScreeningResult | None = Field(description="Only from a screening model.")
    findings: dict[str, float] | None = Field(
        description="Only from a multi-label model: each finding's probability."
    )
    reason: str | None = Field(description="Why there is no label.")
    note: str | None = Field(description="How the file was read, such as which of its frames.")
    correction: str | None = Field(description="The class according to the clinician.")
    objects: list[ReviewedObject] | None = Field(
        validation_alias="reviewed_objects", description="For a field."
    )
    counts: dict[str, int] | None = Field(description="For a field, by each `final_label`.")
    model_counts: dict[str, int] | None = Field(description="The same by the model's own labels.")
    unsure_count: int | None = Field(description="Objects that were given no label.")
    proposed: bool | None = Field(description="True if the boxes must first be confirmed.")
    team: str | None = Field(description="Null for a private case.")
    final_label: str | None = Field(description="`correction` if it is set, or else `label`.")
    review_state: ReviewState
    reviewer: str | None = Field(
        description="Who signed it off, or else confirmed or corrected it."
    )
    reviewed_at: datetime | None
    signed_off_at: datetime | None
    result_digest: str = Field(description="Identifies this result. A sign-off requires it.")
    changed_at: datetime

    @staticmethod
    def resolve_result_digest(case: Case) -> str:
        return sign_off.compute_case_digest(case)

    @staticmethod
    def resolve_team(case: Case) -> str | None:
        return case.team.name if case.team else None

    @staticmethod
    def resolve_reviewer(case: Case) -> str | None:
        return case.reviewer.username if case.reviewer else None

    # The row keeps its earlier result during a recount, in case that fails.
    @staticmethod
    def resolve_outcome(case: Case) -> str | None:
        return None if case.is_pending else case.outcome

    @staticmethod
    def resolve_counts(case: Case) -> dict[str, int] | None:
        return None if case.is_pending else case.counts

    @staticmethod
    def resolve_model_counts(case: Case) -> dict[str, int] | None:
        return None if case.is_pending else case.model_counts

    @field_validator("outcome", "label", "reason", "correction", mode="before")
    @classmethod
    def _convert_blank_to_none(cls, text: str | None) -> str | None:
        return text or None


class Submission(Reference, WaitTimeout):
    model: Text = Field(description="A version's id, or a name for its approved version.")
    field: bool = Field(False, description="Treat the image as a whole field, whatever it seems.")


class RetryHeaders(Schema):
    idempotency_key: Text = Field("", alias="Idempotency-Key")


class Boxes(Schema):
    boxes: list[tuple[int, int, int, int]] = Field(description="Each is x0, y0, x1, y1.")


VerdictOutcome = Literal["incomplete", "answered", "mixed", "unsure", "too_few"]


class Specimen(Schema):
    id: int = Field(description="The id of its first case.")
    reference: str
    team: str | None
    model_name: str
    batch: int | None = Field(description="Null for cases that were sent one by one.")
    images: int
    duplicates: int = Field(description="Repeats of an image. Only `images` includes them.")
    complete: bool = Field(description="Declared complete, and every image is classified.")
    counts: dict[str, int]
    unsure: int
    unfamiliar: int
    unreadable: int
    pending: int
    referred: int = Field(description="Images that a screening model refers.")
    single_image_count: int = Field(description="The images that are not whole fields.")
    verdict: str | None = Field(description="Only if `verdict_outcome` is `answered`.")
    verdict_outcome: VerdictOutcome | None = Field(
        description="Null if the model gives no verdicts."
    )
    verdict_probability: float | None = Field(None, validation_alias="result.probability")
    verdict_reason: str | None = Field(None, validation_alias="result.reason")
    patterns: list[str] = Field(
        [], validation_alias="result.patterns", description="The classes of a mixed specimen."
    )
    object_count: int | None = Field(
        None, validation_alias="result.object_count", description="What the verdict rests on."
    )
    fields: int
    cropped_fields: int = Field(description="Left out of `fields` and of the means.")
    mean_per_field: dict[str, float] | None
    mean_unsure_per_field: float | None
    reviewed_object_count: int = Field(description="Objects whose class a clinician gave.")
    model_mean_per_field: dict[str, float] | None = Field(description="Without those reviews.")
    final_label: str | None = Field(
        validation_alias="verdict", description="The verdict, which includes corrections."
    )
    review_state: ReviewState
    reviewer: str | None = Field(description="Who last signed off or corrected a case of it.")
    reviewed_at: datetime | None
    signed_off: bool = Field(validation_alias="is_signed_off")
    changed_at: datetime


@router.post("/predictions", response=add_error_responses({201: Prediction, 409: Problem}))
def create_prediction(
    request: ApiRequest,
    form: Form[Submission],
    image: File[UploadedFile],
    headers: Header[RetryHeaders],
    timeout: Query[WaitTimeout],
) -> Status[Case]:
    """Classify one image or field. A repeat with the same `Idempotency-Key` makes no new case."""
    token = request.auth
    try:
        case = cases.submit_case(
            token.user,
            _resolve_version(token, form.model, headers.idempotency_key),
            image,
            reference=form.reference,
            team=access.get_token_team(token),
            as_field=form.field,
            token_id=token.pk,
            idempotency_key=headers.idempotency_key,
        )
    except cases.KeyReusedError as error:
        raise HttpError(409, str(error)) from error
    return Status(201, wait_for_prediction(case, timeout.wait or form.wait))


@router.get("/predictions", response=add_error_responses({200: list[Prediction]}))
@paginate(Pagination)
def list_predictions(request: ApiRequest, filters: Query[CaseFilter]) -> QuerySet[Case]:
    """Your own and your teams', newest first. To poll, use `/predictions/changes`."""
    record_event(request.auth.user, "cases.listed")
    return filters.filter_cases(access.get_visible_cases(request.auth))


@router.get("/predictions/{int:id}", response=add_error_responses({200: Prediction}))
def get_prediction(request: ApiRequest, id: int, timeout: Query[WaitTimeout]) -> Case:
    case = wait_for_prediction(get_visible_case(request, id), timeout.wait)
    if case.outcome:
        record_event(request.auth.user, "case.viewed", case)
    return case


@router.delete("/predictions/{int:id}", response=add_error_responses({204: None}))
def remove_prediction(request: ApiRequest, id: int) -> Status[None]:
    """Delete the case with its image."""
    case = get_visible_case(request, id)
    if request.auth.device:
        raise HttpError(403, "A device cannot delete cases. A person can, on the site.")
    deletion.delete_case(case, request.auth.user)
    return Status(204, None)


@router.post(
    "/predictions/{int:id}/boxes",
    response=add_error_responses({200: Prediction}),
    operation_id="webapp_api_predictions_settle_boxes",
    summary="Settle Boxes",
)
def replace_boxes(request: ApiRequest, id: int, body: Boxes, timeout: Query[WaitTimeout]) -> Case:
    """Confirm or replace a field's boxes. They are then classified and counted."""
    case = get_visible_case(request, id)
    if request.auth.user.is_device and case.owner_id != request.auth.user_id:
        raise HttpError(403, "A device can set the boxes only of the cases that it submitted.")
    review.enqueue_recount(case, body.boxes, request.auth.user)
    return wait_for_prediction(case, timeout.wait)


@router.get(
    "/predictions/{int:id}/heat-map",
    response=add_error_responses({200: None}),
    openapi_extra={"responses": {200: {"content": {"image/png": {}}}}},
)
def get_heat_map(request: ApiRequest, id: int) -> HttpResponse:
    """A PNG of the regions that supported the model's decision."""
    case = get_visible_case(request, id)
    if not evidence.has_heat_map(case):
        raise HttpError(404, "Only an answered or unsure single image has a heat map.")
    return HttpResponse(evidence.get_or_render_heat_map(case), "image/png")


@router.get("/specimens", response=add_error_responses({200: list[Specimen]}))
def summarise_specimen(
    request: ApiRequest, query: Query[SpecimenName]
) -> list[specimens.SpecimenSummary]:
    """Counts, verdict and mean count per field of one reference, by model, batch and team."""
    return specimens.summarise_specimens(
        access.get_visible_cases(request.auth).filter(reference=query.reference)
    )


@router.post("/specimens/complete", response=add_error_responses({200: list[Specimen]}))
def complete_specimen(
    request: ApiRequest, body: SpecimenName, timeout: Query[WaitTimeout]
) -> list[specimens.SpecimenSummary]:
    """Declare that the reference has all its images, which releases its verdict."""
    # Another team of the user may have its own specimen with this reference.
    specimen_cases = access.get_visible_cases(request.auth).filter(
        Q(team=access.get_token_team(request.auth)) | Q(team=None), reference=body.reference
    )
    specimens.complete_specimen(specimen_cases, request.auth.user)
    deadline = time.monotonic() + timeout.wait
    pending_cases = specimen_cases.filter(job__status__in=ACTIVE_STATUSES)
    while (remaining := deadline - time.monotonic()) > 0 and (case := pending_cases.first()):
        wait_for_prediction(case, remaining)
    return specimens.summarise_specimens(specimen_cases)


def get_visible_case(request: ApiRequest, id: int) -> Case:
    return get_object_or_404(access.get_visible_cases(request.auth), pk=id)


def _resolve_version(token: Token, id_or_name: str, idempotency_key: str) -> ModelVersion:
    """Return the requested version; for a retry, the first attempt's, even if since retired."""
    if idempotency_key:
        key_hash = cases.hash_idempotency_key(idempotency_key)
        previous = cases.find_case_by_key(token.user, token.pk, key_hash)
        version = previous.version if previous else None
        if version and id_or_name in (str(version.pk), version.model.name):
            return version
    return find_version(token, id_or_name)
