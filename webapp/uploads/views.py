"""The JSON endpoints of the drop zone (static/js/upload.js)."""

from typing import IO, cast
from uuid import UUID

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST

from webapp.accounts.access import SignedInRequest, require_role
from webapp.parsing import parse_whole_number
from webapp.uploads import services
from webapp.uploads.forms import BeginUploadForm, ChunkForm
from webapp.uploads.models import Upload


@require_role()
@require_POST
def begin_upload(request: SignedInRequest) -> HttpResponse:
    form = BeginUploadForm(request.POST)
    if not form.is_valid():
        return _build_error_response("An upload needs a name, a size and a fingerprint.")
    try:
        return _build_state_response(services.begin_upload(request.user, **form.cleaned_data))
    except services.UploadError as error:
        return _build_error_response(str(error))


@require_role()
@require_http_methods(["PUT", "DELETE"])
def handle_chunk(request: SignedInRequest, pk: UUID) -> HttpResponse:
    upload = get_object_or_404(Upload, pk=pk, owner=request.user, claimed=False)
    if request.method == "DELETE":
        services.cancel_upload(upload)
        return HttpResponse(status=204)
    form = ChunkForm(request.GET)
    if not form.is_valid():
        return _build_error_response("A chunk needs its offset.")
    length = parse_whole_number(request.headers.get("Content-Length") or "0")
    if length is None:
        return _build_error_response("A chunk needs its length.")
    try:
        services.receive_chunk(upload, form.cleaned_data["offset"], length, cast(IO, request))
    except services.UploadError as error:
        return _build_error_response(str(error))
    return _build_state_response(upload)


def _build_state_response(upload: Upload) -> JsonResponse:
    return JsonResponse(
        {
            "id": upload.pk,
            "url": reverse("uploads:chunk", args=[upload.pk]),
            "received": upload.received,
            "chunk": services.CHUNK_BYTES,
        }
    )


def _build_error_response(reason: str) -> JsonResponse:
    return JsonResponse({"error": reason}, status=400)
