"""API endpoints that review cases, and that hand results to other systems."""

from typing import Any

from django.http import HttpResponse, JsonResponse
from ninja import Field, Query, Router, Schema
from ninja.errors import HttpError

from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import add_error_responses
from webapp.api.predictions import (
    CaseFilter,
    Prediction,
    ResultFilter,
    Specimen,
    VerdictOutcome,
    get_visible_case,
)
from webapp.audit.services import record_event
from webapp.predictions import fhir
from webapp.predictions.models import Case, CaseDeletion
from webapp.predictions.services import changes, review, sign_off, specimens

router = Router(tags=["results"])


class FeedPosition(Schema):
    cursor: int = Field(0, ge=0, lt=2**63, description="From the previous response; 0 at first.")
    limit: int = Field(50, ge=1, le=500)


class FeedPage(Schema):
    cursor: int = Field(description="Store it with the items, and send it in the next request.")
    has_more: bool = Field(description="If true, ask again at once, even if there were no items.")


class CasePage(FeedPage):
    items: list[Prediction]
    deleted: list[int] = Field(description="The ids of deleted cases, whatever the filters.")


class SpecimenPage(FeedPage):
    items: list[Specimen]


class SpecimenFilter(ResultFilter):
    outcome: VerdictOutcome | None = Field(None, description="Its `verdict_outcome`.")

    def matches_specimen(self, specimen: specimens.SpecimenSummary) -> bool:
        return (
            (not self.outcome or specimen.verdict_outcome == self.outcome)
            and (not self.review_state or specimen.review_state == self.review_state)
            and (not self.changed_since or specimen.changed_at >= self.changed_since)
        )


class Review(Schema):
    label: str = Field(description="A class, or `(none of these)`. Empty undoes the review.")


class ObjectReview(Review):
    box: tuple[int, int, int, int] = Field(description="The `box` of one of the case's `objects`.")


class SignOff(Schema):
    result_digest: str = Field(description="The case's `result_digest`, as you last read it.")


@router.get("/predictions/changes", response=add_error_responses({200: CasePage}))
def list_case_changes(
    request: ApiRequest, position: Query[FeedPosition], filters: Query[CaseFilter]
) -> dict[str, Any]:
    """The cases that changed after `cursor`, each once and in its current state."""
    page = changes.read_case_changes(
        filters.filter_cases(access.get_visible_cases(request.auth)),
        access.get_visible_deletions(request.auth),
        position.cursor,
        position.limit,
    )
    items = [item for item in page.items if isinstance(item, Case)]
    deleted = [item.case_id for item in page.items if isinstance(item, CaseDeletion)]
    if items:
        record_event(request.auth.user, "cases.listed", count=len(items))
    return {**vars(page), "items": items, "deleted": deleted}


@router.get("/specimens/changes", response=add_error_responses({200: SpecimenPage}))
def list_specimen_changes(
    request: ApiRequest, position: Query[FeedPosition], filters: Query[SpecimenFilter]
) -> dict[str, Any]:
    """The specimens that changed after `cursor`, each once and in its current state."""
    visible_cases = filters.filter_by_source(access.get_visible_cases(request.auth))
    page = changes.read_specimen_changes(visible_cases, position.cursor, position.limit)
    if items := list(filter(filters.matches_specimen, page.items)):
        record_event(request.auth.user, "specimens.listed", count=len(items))
    return {**vars(page), "items": items}


@router.get(
    "/specimens/{int:id}/diagnostic-report",
    response=add_error_responses({200: None}),
    openapi_extra={"responses": {200: {"content": {fhir.MEDIA_TYPE: {}}}}},
)
def get_diagnostic_report(request: ApiRequest, id: int) -> HttpResponse:
    """A complete specimen as a FHIR R4 DiagnosticReport. `id` is that of any of its cases."""
    case = get_visible_case(request, id)
    if not case.reference:
        raise HttpError(404, f"{case} has no reference, so it belongs to no specimen.")
    specimen_cases = specimens.filter_specimen_cases(case)
    if specimen_cases.exclude(pk__in=access.get_visible_cases(request.auth).values("pk")).exists():
        raise HttpError(403, "This token may read only some of the specimen's cases.")
    (specimen,) = specimens.summarise_specimens(specimen_cases)
    try:
        report = fhir.build_diagnostic_report(specimen)
    except fhir.IncompleteSpecimenError as error:
        raise HttpError(409, str(error)) from error
    record_event(request.auth.user, "specimen.exported", case)
    return JsonResponse(report, content_type=fhir.MEDIA_TYPE)


@router.post("/predictions/{int:id}/review", response=add_error_responses({200: Prediction}))
def review_prediction(request: ApiRequest, id: int, body: Review) -> Case:
    """Confirm or correct the label."""
    case = get_visible_case(request, id)
    review.review_case(case, body.label, access.require_reviewer(request.auth))
    return case


@router.post(
    "/predictions/{int:id}/objects/review", response=add_error_responses({200: Prediction})
)
def review_object(request: ApiRequest, id: int, body: ObjectReview) -> Case:
    """Confirm or correct the label of one object of a counted field."""
    case = get_visible_case(request, id)
    review.review_object(case, body.box, body.label, access.require_reviewer(request.auth))
    return case


@router.post("/predictions/{int:id}/sign-off", response=add_error_responses({200: Prediction}))
def sign_off_prediction(request: ApiRequest, id: int, body: SignOff) -> Case:
    """Lock a team's case, unless its result has changed. For a member other than its submitter."""
    _require_signer(request, id)
    sign_off.sign_off_cases(Case.objects.filter(pk=id), request.auth.user, body.result_digest)
    return get_visible_case(request, id)


@router.delete("/predictions/{int:id}/sign-off", response=add_error_responses({200: Prediction}))
def withdraw_sign_off(request: ApiRequest, id: int) -> Case:
    _require_signer(request, id)
    sign_off.withdraw_sign_off(Case.objects.filter(pk=id), request.auth.user)
    return get_visible_case(request, id)


def _require_signer(request: ApiRequest, id: int) -> None:
    case = get_visible_case(request, id)
    if not sign_off.can_sign_off(access.require_reviewer(request.auth), case):
        raise HttpError(403, "This needs a member of the case's team other than its submitter.")
