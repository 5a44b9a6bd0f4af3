"""The map page, and the requests that it sends."""

from __future__ import annotations

from functools import wraps
from typing import Any, Literal, cast, get_args

import numpy as np
from django.http import Http404, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.utils.cache import get_conditional_response
from django.views.decorators.http import require_POST, require_safe
from pydantic import BaseModel, NonNegativeInt, ValidationError

from classifier_core.errors import DatasetError, PatchlensError
from classifier_core.labelling import sprites
from classifier_core.labelling.review import encode_label_errors
from classifier_core.text import format_count
from webapp.accounts.access import SignedInRequest, View, require_role
from webapp.accounts.models import Role
from webapp.datasets.models import Dataset
from webapp.datasets.services.label_snapshots import restore_labels
from webapp.datasets.services.labels import LabelState, read_label_state
from webapp.datasets.views.actions import get_editable_dataset
from webapp.datasets.views.pages import (
    build_tab_context,
    get_imported_dataset,
    retry_on_stale_revision,
)
from webapp.labelling.map import actions, colouring, services, storage
from webapp.labelling.services.export import build_csv_download
from webapp.pagination import PAGE_SIZE
from webapp.parsing import parse_whole_number

ERRORS_PER_PAGE = 12


class SelectionRequest(BaseModel):
    action: Literal["inspect", "label", "unlabel", "exclude", "restore"]
    version: str
    #: Indices in the layout.
    indices: list[NonNegativeInt] = []
    label: str = ""
    undo_token: str = ""


def report_errors_as_json(view: View) -> View:
    @wraps(view)
    def handle_request(request: SignedInRequest, pk: int) -> HttpResponseBase:
        try:
            return view(request, pk)
        except PatchlensError as error:
            return JsonResponse({"message": str(error)}, status=409)

    return handle_request


def _require_layout(dataset: Dataset, version: str | None) -> storage.Layout:
    layout = storage.load_layout(dataset)
    if layout is None or layout.version != version or _is_being_erased(dataset):
        raise DatasetError("The map has been redrawn since this page was opened. Reload the page.")
    return layout


def _is_being_erased(dataset: Dataset) -> bool:
    return dataset.erasures.exclude(state="purged").exists()


def _build_review_context(dataset: Dataset, state: LabelState, start: int = 0) -> dict[str, Any]:
    review = storage.load_review(dataset)
    errors = services.list_open_errors(dataset, state, review)
    remaining = [error for error in errors if error.rank >= start]
    return {
        "review": review,
        "error_count": len(errors),
        "errors": remaining[:ERRORS_PER_PAGE],
        "next_error": next(iter(remaining[ERRORS_PER_PAGE:]), None),
        "has_classes": len({item.label for item in state.items} - {None}) > 1,
    }


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def show_map(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    state = read_label_state(dataset)
    context = build_tab_context(request, dataset, "map")
    context["map_job"] = services.request_map(request.user, dataset, state)
    context["has_images"] = bool(state.items)
    layout = storage.load_layout(dataset)
    if layout and storage.is_layout_current(layout, state) and not _is_being_erased(dataset):
        keys = colouring.collect_colour_columns(state, layout)
        context |= _build_review_context(dataset, state) | {
            "version": layout.version,
            "class_names": state.class_names,
            "columns": {key: colouring.format_column_title(key) for key in keys},
        }
    return render(request, "labelling/map/page.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def poll_review(request: SignedInRequest, pk: int) -> HttpResponse:
    """Answer 204 until the review has been updated, and then with the parts that show it."""
    dataset = get_imported_dataset(request, pk)
    row = dataset.maps.select_related("job").first()
    if row and row.job and row.job.active:
        return HttpResponse(status=204)
    context = build_tab_context(request, dataset, "map") | {"map_job": row and row.job}
    context |= _build_review_context(dataset, read_label_state(dataset))
    return render(request, "labelling/map/status.html", context)


@require_role(Role.RESEARCHER)
@require_safe
@report_errors_as_json
def get_positions(request: SignedInRequest, pk: int) -> HttpResponse:
    layout = _require_layout(get_imported_dataset(request, pk), request.GET.get("version"))
    x, y = np.round(layout.positions.astype(float), 5).T.tolist()
    return JsonResponse(
        {"x": x, "y": y, "tile_side": sprites.TILE_SIDE, "sheet_columns": sprites.SHEET_COLUMNS}
    )


@require_role(Role.RESEARCHER)
@require_safe
@report_errors_as_json
def get_colouring(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    layout = _require_layout(dataset, request.GET.get("version"))
    key = request.GET.get("column", colouring.CLASS_COLUMN)
    return JsonResponse(colouring.encode_colouring(read_label_state(dataset), layout, key))


@require_role(Role.RESEARCHER)
@require_safe
@report_errors_as_json
def serve_sprite_sheet(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    layout = _require_layout(dataset, request.GET.get("version"))
    if (index := parse_whole_number(request.GET.get("sheet", ""))) is None:
        raise Http404
    name = layout.get_sheet_name(index)
    # no-cache forces revalidation, so that revoking access also applies to cached sheets.
    headers = {"ETag": f'"{name}"', "Cache-Control": "private, no-cache"}
    if get_conditional_response(request, etag=headers["ETag"]):
        return HttpResponse(status=304, headers=headers)
    try:
        data = (storage.get_map_directory(dataset) / storage.LAYOUT / name).read_bytes()
    except FileNotFoundError:
        raise Http404 from None
    return HttpResponse(data, content_type="image/jpeg", headers=headers)


@require_role(Role.RESEARCHER)
@require_POST
@report_errors_as_json
def handle_selection(request: SignedInRequest, pk: int) -> HttpResponse:
    """Render one page of the selected images, or apply an edit to all of them."""
    dataset, user = get_imported_dataset(request, pk), request.user
    try:
        body = SelectionRequest.model_validate_json(request.body)
        all_ids = _require_layout(dataset, body.version).image_ids
        image_ids = {index: all_ids[index] for index in body.indices}
    except (ValidationError, IndexError):
        return JsonResponse({"message": "The selection is invalid. Reload the page."}, status=400)
    match body.action:
        case "inspect":
            state = read_label_state(dataset)
            items = {
                index: state.items[state.indices[image_id]]
                for index, image_id in list(image_ids.items())[:PAGE_SIZE]
                if image_id in state.indices
            }
            context = build_tab_context(request, dataset, "map") | {"items": items}
            return render(request, "labelling/map/selection.html", context)
        case "label":
            result = actions.label_images(user, dataset, [*image_ids.values()], body.label)
            return JsonResponse(vars(result))
        case "unlabel":
            count = restore_labels(user, dataset, body.undo_token)
            return JsonResponse({"message": f"Restored {format_count(count, 'label')}."})
    summary = actions.set_exclusion(
        user, dataset, [*image_ids.values()], is_excluded=body.action == "exclude"
    )
    return JsonResponse({"message": f"{summary}."})


@require_role(Role.RESEARCHER)
@require_safe
def list_label_errors(request: SignedInRequest, pk: int) -> HttpResponse:
    """Render the entries from the rank ``start``."""
    dataset = get_imported_dataset(request, pk)
    start = parse_whole_number(request.GET.get("start", "")) or 0
    context = build_tab_context(request, dataset, "map")
    context |= _build_review_context(dataset, read_label_state(dataset), start)
    return render(request, "labelling/map/error_page.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def download_label_errors(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    if (review := storage.load_review(dataset)) is None:
        return redirect("labelling:map", pk)
    errors = services.list_open_errors(dataset, read_label_state(dataset), review)
    content = encode_label_errors((e.item, e.suggested_label, e.probability) for e in errors)
    return build_csv_download(content, "label-errors.csv")


@require_role(Role.RESEARCHER)
@require_POST
def decide_label_error(request: SignedInRequest, pk: int) -> HttpResponse:
    """Apply "keep", "change" or "undo", and render the entry's buttons as they are then."""
    dataset, user = get_editable_dataset(request, pk), request.user
    decision, image_id, suggestion, token = (
        request.POST.get(name, "") for name in ("decision", "image_id", "suggestion", "undo_token")
    )
    context = {"dataset": dataset, "image_id": image_id, "suggestion": suggestion}
    try:
        if decision in get_args(actions.Decision):
            choice = cast(actions.Decision, decision)
            token = actions.decide_label_error(user, dataset, image_id, choice, suggestion)
            context |= {"decision": decision, "undo_token": token}
        elif decision == "undo":
            actions.undo_decision(user, dataset, image_id, token)
    except PatchlensError as error:
        context["failure"] = str(error)
    response = render(request, "labelling/map/decision.html", context | {"is_focused": True})
    response["HX-Trigger"] = "labels-changed"
    return response
