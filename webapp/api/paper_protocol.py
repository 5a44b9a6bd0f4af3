"""API endpoints for a run's results under the paper protocol."""

from typing import Any

from django.http import HttpResponse
from ninja import Router

from webapp.api import access
from webapp.api.access import ApiRequest
from webapp.api.conventions import add_error_responses
from webapp.runs.views.paper_protocol import build_file_response, load_paper_protocol

router = Router(tags=["runs"])


@router.get("/runs/{int:id}/paper-protocol", response=add_error_responses({200: dict[str, Any]}))
def get_paper_protocol(request: ApiRequest, id: int) -> dict[str, Any]:
    """The tables of the method's paper, the data of its figures, and the paths of all `files`."""
    protocol = load_paper_protocol(access.get_finished_run(request.auth, id))
    return protocol.results.model_dump(mode="json") | {"files": list(protocol.list_files())}


@router.get("/runs/{int:id}/paper-protocol/{path:file}", response=add_error_responses({200: bytes}))
def get_paper_protocol_file(request: ApiRequest, id: int, file: str) -> HttpResponse:
    """One of `files`, such as `predictions.csv` or `figures/confusion-matrix.svg`."""
    return build_file_response(request.auth.user, access.get_finished_run(request.auth, id), file)
