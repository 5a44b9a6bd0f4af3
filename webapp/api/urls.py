from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponse
from django.http.multipartparser import MultiPartParserError
from django.urls import path
from ninja import NinjaAPI, Swagger
from ninja.errors import AuthenticationError, Throttled, ValidationError

from classifier_core.errors import DamagedRecordError, PatchlensError
from webapp.api import (
    adaptations,
    analyses,
    contributions,
    datasets,
    experiments,
    label_errors,
    labelling,
    paper_protocol,
    predictions,
    registry,
    results,
    runs,
    version_comparison,
)
from webapp.api.access import BearerToken
from webapp.api.query_parameters import reject_unknown_parameters
from webapp.jobs.disk import DiskFullError
from webapp.predictions.services.locking import SignedOffError


class ReferencePage(Swagger):
    template = "api/reference.html"
    # The validator is on the internet, and deep links put links inside buttons.
    default_settings: dict[str, Any] = {"validatorUrl": None, "deepLinking": False}


api = NinjaAPI(
    title="Patchlens API",
    version="1",
    description="Press Authorize and paste a token. You can make one under your account.",
    urls_namespace="api",
    auth=BearerToken(),
    docs=ReferencePage(),
)
api.add_decorator(reject_unknown_parameters)
for module in (
    predictions,
    results,
    contributions,
    registry,
    version_comparison,
    datasets,
    runs,
    adaptations,
    paper_protocol,
    analyses,
    experiments,
    label_errors,
    labelling,
):
    api.add_router("", module.router)


def _build_error_response(request: HttpRequest, status: int, detail: str) -> HttpResponse:
    return api.create_response(request, {"detail": detail}, status=status)


@api.exception_handler(PatchlensError)
def handle_patchlens_error(request: HttpRequest, error: PatchlensError) -> HttpResponse:
    return _build_error_response(request, 422, str(error))


@api.exception_handler(SignedOffError)
def handle_signed_off_case(request: HttpRequest, error: SignedOffError) -> HttpResponse:
    return _build_error_response(request, 409, str(error))


@api.exception_handler(DamagedRecordError)
@api.exception_handler(DiskFullError)
@api.exception_handler(Exception)
def handle_unexpected_error(request: HttpRequest, error: Exception) -> HttpResponse:
    """Leave the error to ``FailureMiddleware``, which serves pages and the API alike."""
    raise error


@api.exception_handler(ValidationError)
def handle_validation_error(request: HttpRequest, error: ValidationError) -> HttpResponse:
    messages = (
        f"{detail['loc'][-1]}: {detail['msg'].removeprefix('Value error, ')}"
        for detail in error.errors
    )
    return _build_error_response(request, 422, "; ".join(messages))


@api.exception_handler(MultiPartParserError)
@api.exception_handler(SuspiciousOperation)
def handle_malformed_request(request: HttpRequest, error: Exception) -> HttpResponse:
    return _build_error_response(
        request, 400, "The request's body is malformed, or too large for its type."
    )


@api.exception_handler(Http404)
def handle_not_found(request: HttpRequest, error: Http404) -> HttpResponse:
    return _build_error_response(request, 404, "Nothing that you may see has this id.")


@api.exception_handler(AuthenticationError)
def handle_authentication_error(request: HttpRequest, error: AuthenticationError) -> HttpResponse:
    response = _build_error_response(
        request,
        401,
        "Send a token that is neither revoked nor expired, as “Authorization: Bearer TOKEN”.",
    )
    response["WWW-Authenticate"] = "Bearer"
    return response


@api.exception_handler(Throttled)
def handle_throttled_request(request: HttpRequest, error: Throttled) -> HttpResponse:
    response = _build_error_response(
        request, 429, f"This token is over its rate. Wait {error.wait} seconds."
    )
    response["Retry-After"] = str(error.wait)
    return response


urlpatterns = [path("", api.urls)]
