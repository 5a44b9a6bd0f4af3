"""The labelling page, and the JSON requests that its script sends."""

from collections.abc import Callable
from typing import TypeVar

from django.http import Http404, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST, require_safe
from pydantic import BaseModel, ValidationError

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role, User
from webapp.datasets.models import Dataset
from webapp.datasets.services.concurrency import detect_deletion
from webapp.datasets.services.labels import read_label_state
from webapp.datasets.views.pages import (
    build_tab_context,
    get_imported_dataset,
    retry_on_stale_revision,
)
from webapp.labelling import schemas
from webapp.labelling.services import export, queue, saving

Body = TypeVar("Body", bound=BaseModel)


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def show_labelling(request: SignedInRequest, pk: int) -> HttpResponse:
    """The parameter ``next`` adds a link back, and ``per_class`` replaces the test sample."""
    dataset = _get_labellable_dataset(request, pk)
    return_url, per_class = request.GET.get("next", ""), request.GET.get("per_class", "")
    is_local = return_url.startswith("/") and url_has_allowed_host_and_scheme(return_url, None)
    context = {
        "counts": queue.count_labels(read_label_state(dataset)).model_dump(),
        "return_url": return_url if is_local else "",
        "labels_per_class": int(per_class) if per_class.isdecimal() and len(per_class) < 6 else 0,
    }
    context |= build_tab_context(request, dataset, "label")
    return render(request, "labelling/label.html", context)


@require_role(Role.RESEARCHER)
@require_POST
def save_labels(request: SignedInRequest, pk: int) -> HttpResponse:
    return _call_service(request, pk, saving.save_labels, schemas.NewLabels)


@require_role(Role.RESEARCHER)
@require_POST
def request_queue(request: SignedInRequest, pk: int) -> HttpResponse:
    return _call_service(request, pk, queue.build_queue, schemas.QueueQuery)


@require_role(Role.RESEARCHER)
@require_POST
def edit_classes(request: SignedInRequest, pk: int) -> HttpResponse:
    return _call_service(request, pk, saving.edit_classes, schemas.ClassEdit)


@require_role(Role.RESEARCHER)
@require_safe
def export_labels(request: SignedInRequest, pk: int) -> HttpResponse:
    return export.build_csv_response(get_imported_dataset(request, pk))


def _get_labellable_dataset(request: SignedInRequest, pk: int) -> Dataset:
    dataset = get_imported_dataset(request, pk)
    if not dataset.is_labellable_by(request.user):
        raise Http404
    return dataset


def _call_service(
    request: SignedInRequest,
    pk: int,
    service: Callable[[User, Dataset, Body], BaseModel],
    body_class: type[Body],
) -> HttpResponse:
    dataset = _get_labellable_dataset(request, pk)
    try:
        body = body_class.model_validate_json(request.body)
    except ValidationError as error:
        return JsonResponse({"detail": f"{error.errors()[0]['msg']}."}, status=422)
    try:
        with detect_deletion(dataset):
            return JsonResponse(service(request.user, dataset, body).model_dump())
    except PatchlensError as error:
        return JsonResponse({"detail": str(error)}, status=409)
