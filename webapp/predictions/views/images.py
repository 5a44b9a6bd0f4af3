"""Serve a case's image, its heat map and similar training images."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from classifier_core.errors import ModelFileError, PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.predictions.models import Case
from webapp.predictions.services import case_images, evidence
from webapp.predictions.views.cases import get_visible_case

if TYPE_CHECKING:
    from classifier_core.datasets import Picture

logger = logging.getLogger(__name__)
PREVIEW_SIDE = 1600
THUMBNAIL_SIDE = 96


@require_role()
@require_POST
def preview_upload(request: SignedInRequest) -> HttpResponse:
    """Return the decoded upload as a web image, since browsers cannot open DICOM or TIFF."""
    try:
        if "image" not in request.FILES:
            raise PatchlensError("Choose an image first.")
        image, _ = case_images.decode_upload(request.FILES.getlist("image")[0])
    except PatchlensError as error:
        # Status 200: an unreadable file is an expected result, whose reason the page shows.
        return HttpResponse(str(error), "text/plain; charset=utf-8")
    return _build_preview_response(image, PREVIEW_SIDE)


@require_role()
@require_safe
def serve_image(request: SignedInRequest, pk: int, side: int = PREVIEW_SIDE) -> HttpResponse:
    try:
        return _build_preview_response(case_images.load_image(get_visible_case(request, pk)), side)
    except case_images.StoredImageError:
        raise Http404 from None


@require_role()
@require_safe
def serve_classified_image(request: SignedInRequest, pk: int) -> HttpResponse:
    try:
        image = evidence.load_classified_image(get_visible_case(request, pk))
    except PatchlensError:
        # The case page needs its image even if the model is deleted or unreadable.
        return redirect("predictions:image", pk)
    return _build_preview_response(image, PREVIEW_SIDE)


@require_role()
@require_safe
def serve_heat_map(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    if not evidence.has_heat_map(case):
        raise Http404
    try:
        return HttpResponse(evidence.get_or_render_heat_map(case), "image/png")
    except PatchlensError as error:
        return HttpResponse(_describe_error(case, error), "text/plain; charset=utf-8", status=404)


@require_role()
@require_safe
def show_similar_images(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    run = evidence.find_visible_run(request.user, case)
    if run is None:
        raise Http404
    context: dict[str, Any]
    try:
        context = {"images": evidence.find_similar_images(case, run)}
    except PatchlensError as error:
        context = {"problem": _describe_error(case, error)}
    return render(request, "predictions/similar.html", context)


def _describe_error(case: Case, error: PatchlensError) -> str:
    if not isinstance(error, ModelFileError):
        return str(error)
    logger.exception("Model version %s does not load", case.version_id)
    return (
        f"The file of {case.model_title} cannot be read, so there is no evidence to show. "
        "Ask an admin to restore it from a backup."
    )


def _build_preview_response(image: Picture, side: int) -> HttpResponse:
    from classifier_core.images.previews import detect_media_type, render_preview

    data = render_preview(image, side)
    return HttpResponse(data, detect_media_type(data))
