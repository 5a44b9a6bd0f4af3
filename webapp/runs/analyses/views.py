"""The Analyses tabs, an external validation's mistakes, and the files that the API serves too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_http_methods, require_safe

from classifier_core.errors import PatchlensError
from classifier_core.evaluation.analysis_settings import AnalysisRequest
from classifier_core.reporting.analyses.files import list_section_files
from classifier_core.reporting.analyses.sections import list_report_sections, list_sections
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role, User
from webapp.audit.services import Keyword, record_event
from webapp.pagination import get_page
from webapp.runs.analyses import services
from webapp.runs.analyses.forms import AnalysisForm
from webapp.runs.external_validation.results import IDENTIFYING_FILES, ValidationResult
from webapp.runs.models import Run
from webapp.runs.views.external_validation import get_visible_validation, render_validation_tab
from webapp.runs.views.results import (
    build_result_file_response,
    format_download_name,
    get_finished_run,
    render_tab,
)

if TYPE_CHECKING:
    from classifier_core.evaluation.analyses import Analyses
    from classifier_core.reporting.scored_images import ScoredImages


def build_run_file_response(run: Run, path: str) -> HttpResponse:
    sections = list_report_sections(services.read_analysed_report(run))
    if (render := list_section_files(sections).get(path)) is None:
        raise Http404
    filename = format_download_name(run, PurePosixPath(path).name)
    return build_result_file_response(render(), filename)


def build_validation_file_response(user: User, pk: int, path: str) -> HttpResponse:
    validation = get_visible_validation(user, pk)
    result = ValidationResult(validation, user)
    if path not in result.list_files():
        raise Http404
    if path in IDENTIFYING_FILES:
        file = Keyword(path, IDENTIFYING_FILES)
        record_event(
            user, "model.test-exported", validation.version, dataset=validation.dataset, file=file
        )
    filename = f"external-validation-{pk}-{PurePosixPath(path).name}"
    return build_result_file_response(result.render_file(path), filename)


def _process_form(
    request: SignedInRequest,
    load_images: Callable[[], ScoredImages],
    analyses: Analyses,
    update: Callable[[AnalysisRequest], None] | None,
) -> dict[str, Any] | None:
    """Return the form's context, or None once it is saved. Without ``update`` there is no form."""
    is_posted = request.method == "POST"
    if update is None:
        if is_posted:
            raise PermissionDenied
        return {}
    form = AnalysisForm(load_images(), analyses, request.POST if is_posted else None)
    if form.is_valid():
        try:
            update(form.build_request())
        except PatchlensError as error:
            form.add_error(None, str(error))
        else:
            return None
    return {"form": form}


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
def show_run_analyses(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_finished_run(request, pk)
    report = services.read_analysed_report(run)
    can_edit = run.is_deletable_by(request.user)
    update = partial(services.update_run_analyses, run) if can_edit else None
    context = _process_form(request, partial(services.load_run_images, run), report, update)
    if context is None:
        return redirect(request.path)
    return render_tab(request, run, "analyses", sections=list_report_sections(report), **context)


@require_role(Role.RESEARCHER)
@require_safe
def serve_run_file(request: SignedInRequest, pk: int, path: str) -> HttpResponse:
    return build_run_file_response(get_finished_run(request, pk), path)


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
def show_validation_analyses(request: SignedInRequest, pk: int) -> HttpResponse:
    result = ValidationResult(get_visible_validation(request.user, pk), request.user)
    if not ((report := result.report) and (scored := report.scored_images)):
        return redirect(result.validation)
    update = partial(services.update_validation_analyses, request.user, result.validation)
    can_edit = result.validation.is_editable_by(request.user)
    context = _process_form(request, lambda: scored, report, update if can_edit else None)
    if context is None:
        return redirect(request.path)
    sections = list_sections(report)
    return render_validation_tab(request, result, "analyses", sections=sections, **context)


@require_role(Role.RESEARCHER)
@require_safe
def show_validation_images(request: SignedInRequest, pk: int) -> HttpResponse:
    """List the images in one cell of the confusion matrix, or else the misclassified ones."""
    result = ValidationResult(get_visible_validation(request.user, pk), request.user)
    if not (result.report and (scored := result.report.scored_images)):
        return redirect(result.validation)
    held_out, classes = scored.held_out, scored.classes
    label, predicted = request.GET.get("label", ""), request.GET.get("predicted", "")
    if label in classes and predicted in classes:
        rows = held_out.find_cell_rows(classes.index(label), classes.index(predicted))
    else:
        rows, label = held_out.find_confident_errors(len(scored.files)), ""
    page = get_page(request, rows.tolist())
    entries = [
        {
            "file": scored.files[row],
            "digest": scored.digests[row],
            "label": classes[scored.truth[row]],
            "predicted": classes[scored.predicted[row]],
            "confidence": scored.probabilities[row][scored.predicted[row]],
            "outcome": scored.outcomes[row],
        }
        for row in page
    ]
    context = {"label": label, "predicted": predicted, "dataset": result.validation.dataset}
    return render_validation_tab(request, result, "images", page=page, entries=entries, **context)


@require_role(Role.RESEARCHER)
@require_safe
def serve_validation_file(request: SignedInRequest, pk: int, path: str) -> HttpResponse:
    return build_validation_file_response(request.user, pk, path)
