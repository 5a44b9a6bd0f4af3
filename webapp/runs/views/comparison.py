"""The run comparison page and its figure."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.parsing import parse_whole_number
from webapp.runs.models import Run
from webapp.runs.services import comparison
from webapp.runs.views.results import FIGURE_HEADERS


def _get_selected_runs(request: SignedInRequest) -> list[Run]:
    pks = {pk for pk in map(parse_whole_number, request.GET.getlist("run")) if pk is not None}
    visible = Run.objects.visible_to(request.user).select_related("job", "dataset")
    runs = list(visible.filter(pk__in=pks).order_by("pk"))
    if len(runs) < len(pks):
        raise Http404
    comparison.check_comparable(runs)
    return runs


@require_role(Role.RESEARCHER)
@require_safe
def show_comparison(request: SignedInRequest) -> HttpResponse:
    """Render the page without results; htmx then requests the comparison from the same URL."""
    try:
        runs = _get_selected_runs(request)
    except PatchlensError as error:
        messages.error(request, str(error))
        return redirect("runs:list")
    finished = [run for run in runs if run.done]
    context: dict[str, Any] = {"runs": runs, "finished": finished, "dataset": runs[0].dataset}
    if not request.htmx or len(finished) < 2:
        return render(request, "runs/compare.html", context)
    context["comparison"] = result = comparison.compare_runs(finished)
    runs_by_name = {str(run): run for run in finished}
    context["rows"] = [(runs_by_name[row.name], row) for row in result.rows]
    return render(request, "runs/parts/comparison.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def serve_comparison_figure(request: SignedInRequest) -> HttpResponse:
    try:
        finished = [run for run in _get_selected_runs(request) if run.done]
        comparison.check_comparable(finished)
        return HttpResponse(
            comparison.render_comparison_figure(finished), "image/svg+xml", headers=FIGURE_HEADERS
        )
    except PatchlensError as error:
        raise Http404 from error
