"""The paper protocol's tab, and the files that the tab and the API serve."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from django.http import Http404, HttpResponse
from django.views.decorators.http import require_safe

from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role, User
from webapp.audit.services import Keyword, record_event
from webapp.runs.models import Run
from webapp.runs.services.downloads import build_origin
from webapp.runs.views.results import (
    build_result_file_response,
    format_download_name,
    get_finished_run,
    render_tab,
)

if TYPE_CHECKING:
    from classifier_core.runs.paper_protocol import PaperProtocol

_AUDITED_FILE = "paper-protocol/predictions.csv"


def load_paper_protocol(run: Run) -> PaperProtocol:
    # Imported here, so that a web process loads matplotlib only when it needs it.
    from classifier_core.runs.paper_protocol import PaperProtocol

    report = run.read_report()
    return PaperProtocol(run.core_run, report, build_origin(run, report))


def build_file_response(user: User, run: Run, path: str) -> HttpResponse:
    """Render the file ``paper-protocol/<path>``."""
    render = load_paper_protocol(run).list_files().get(path)
    if render is None:
        raise Http404
    filename = format_download_name(run, f"paper-protocol-{PurePosixPath(path).name}")
    response = build_result_file_response(render(), filename)
    if f"paper-protocol/{path}" == _AUDITED_FILE:
        record_event(user, "run.exported", run, file=Keyword(_AUDITED_FILE, [_AUDITED_FILE]))
    return response


@require_role(Role.RESEARCHER)
@require_safe
def show_paper_protocol(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_finished_run(request, pk)
    return render_tab(request, run, "paper_protocol", results=load_paper_protocol(run).results)


@require_role(Role.RESEARCHER)
@require_safe
def serve_paper_file(request: SignedInRequest, pk: int, path: str) -> HttpResponse:
    return build_file_response(request.user, get_finished_run(request, pk), path)
