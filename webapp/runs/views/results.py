"""The tabs of a run's result page, and its files and figures."""

import mimetypes
from io import BytesIO
from typing import IO, Any

from django.http import FileResponse, Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_POST, require_safe

from classifier_core.errors import ModelFileError
from classifier_core.reporting import wording
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.audit.services import Keyword, record_event
from webapp.jobs.models import Status
from webapp.pagination import get_page
from webapp.registry.models import ModelVersion
from webapp.registry.services import transfer
from webapp.runs.models import Download, Run
from webapp.runs.services import downloads, results
from webapp.runs.services.model_files import find_run_version
from webapp.runs.views.training import get_visible_run

#: matplotlib's SVG needs inline styles and data: images. The policy blocks everything else.
FIGURE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
}
_FILE_NAMES = ("predictions.csv", "report.json", "model.zip", *Download.Kind.values)


def get_finished_run(request: SignedInRequest, pk: int) -> Run:
    run = get_visible_run(request, pk)
    if not run.done:
        raise Http404
    return run


def render_tab(request: SignedInRequest, run: Run, tab: str, **context: Any) -> HttpResponse:
    context |= {"run": run, "dataset": run.dataset, "tab": tab}
    context["can_delete"] = run.is_deletable_by(request.user)
    if run.done:
        context["report"] = run.read_report()
        context["version"] = ModelVersion.objects.usable_by(request.user).filter(run=run).first()
    return render(request, f"runs/{tab}.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def show_summary(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_visible_run(request, pk)
    if not run.done:
        return render_tab(request, run, "waiting")
    report = run.read_report()
    return render_tab(
        request,
        run,
        "summary",
        headline=wording.build_headline(report),
        paper_note=wording.describe_paper_protocol(report),
        abstention_note=wording.describe_decision_rule(report),
    )


@require_role(Role.RESEARCHER)
@require_safe
def show_test_set(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_finished_run(request, pk)
    if run.read_report().test is None:
        raise Http404
    return render_tab(request, run, "test")


@require_role(Role.RESEARCHER)
@require_safe
def show_confidence(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_finished_run(request, pk)
    report = run.read_report()
    abstention = report.abstention
    targets = sorted({0.01, 0.02, 0.05, 0.1, 0.2, abstention.target_error})
    return render_tab(
        request,
        run,
        "confidence",
        note=wording.describe_abstention(report),
        point=abstention.operating_point,
        points=[abstention.find_operating_point(target) for target in targets],
    )


@require_role(Role.RESEARCHER)
@require_safe
def show_images(request: SignedInRequest, pk: int) -> HttpResponse:
    """List the images in one cell of the confusion matrix, or else the misclassified ones."""
    run = get_finished_run(request, pk)
    report, is_test = run.read_report(), "test" in request.GET
    cell = {name: value for name in ("label", "predicted") if (value := request.GET.get(name))}
    page = get_page(request, run.catalogue.filter_by_run_query(request.GET))
    # Relabelling edits one dataset's labels, which a run with another target did not use.
    has_own_labels = not report.cohort.datasets and (
        report.target is None or report.target.keeps_labels
    )
    editable = has_own_labels and run.dataset.is_editable_by(request.user)
    edits = results.describe_later_edits(run, list(page)) if has_own_labels else [""] * len(page)
    return render_tab(
        request,
        run,
        "images",
        page=page,
        rows=list(zip(page, edits, strict=True)),
        is_test=is_test,
        editable=editable,
        renames=results.list_class_renames(run) if editable else [],
        **cell,
    )


@require_role(Role.RESEARCHER)
@require_safe
def show_method(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_finished_run(request, pk)
    report = run.read_report()
    # An option such as the backbone's SHA-256 is left out if a fact already gives it.
    facts = list(report.details.facts.values())
    options = {
        name: value
        for name, value in report.settings.get("options", {}).items()
        if value not in facts
    }
    edits = wording.describe_cohort_edits(report.cohort)
    return render_tab(request, run, "method", edits=edits, options=options)


@require_role(Role.RESEARCHER)
@require_safe
def show_part(request: SignedInRequest, pk: int, number: int) -> HttpResponse:
    run = get_finished_run(request, pk)
    if number >= len(parts := run.read_report().parts):
        raise Http404
    return render_tab(request, run, "part", part=parts[number])


@require_role(Role.RESEARCHER)
@require_safe
def show_downloads(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_finished_run(request, pk)
    downloads_by_kind = {
        download.kind: download for download in run.downloads.select_related("job")
    }
    return render_tab(
        request,
        run,
        "downloads",
        result=downloads_by_kind.get(Download.Kind.RESULT),
        package=downloads_by_kind.get(Download.Kind.PACKAGE),
        features=downloads_by_kind.get(Download.Kind.FEATURES),
        has_model=find_run_version(run) is not None,
    )


@require_role(Role.RESEARCHER)
@require_POST
def prepare_download(request: SignedInRequest, pk: int, name: str) -> HttpResponse:
    run = get_finished_run(request, pk)
    if name not in Download.Kind.values:
        raise Http404
    if name == Download.Kind.FEATURES and find_run_version(run) is None:
        raise Http404
    downloads.request_download(request.user, run, Download.Kind(name))
    return redirect("runs:downloads", pk)


@require_role(Role.RESEARCHER)
@require_safe
def serve_file(request: SignedInRequest, pk: int, name: str) -> FileResponse:
    run = get_finished_run(request, pk)
    stream = _open_file(request, run, name)
    record_event(request.user, "run.exported", run, file=Keyword(name, _FILE_NAMES))
    return FileResponse(stream, as_attachment=True, filename=format_download_name(run, name))


def format_download_name(run: Run, name: str) -> str:
    return f"{slugify(f'{run.dataset.name} {run.method} {run.pk}')}-{name}"


def build_result_file_response(content: bytes, filename: str) -> HttpResponse:
    """Return ``content`` as an attachment, or inline if it is an SVG figure."""
    response = HttpResponse(content, mimetypes.guess_type(filename)[0], headers=FIGURE_HEADERS)
    if not filename.endswith(".svg"):
        response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    return response


def _open_file(request: SignedInRequest, run: Run, name: str) -> IO[bytes]:
    if name == "predictions.csv":
        if (report := run.read_report()).training_target_error is not None:
            from classifier_core.reporting.predictions import encode_predictions
            from classifier_core.runs.rescoring import load_scored_images

            return BytesIO(encode_predictions(load_scored_images(run.core_run, report)))
        return (run.results_directory / name).open("rb")
    if name == "report.json":
        return BytesIO(run.read_report().model_dump_json().encode())
    if name == "model.zip" and (version := find_run_version(run)):
        try:
            return transfer.export_version(version, request.user)
        except ModelFileError as error:
            raise Http404(str(error)) from error
    return get_object_or_404(run.downloads, kind=name, job__status=Status.DONE).path.open("rb")


@require_role(Role.RESEARCHER)
@require_safe
def serve_figure(request: SignedInRequest, pk: int, name: str) -> HttpResponse:
    run = get_finished_run(request, pk)
    path = run.results_directory / "figures" / f"{name}.svg"
    if not path.exists():
        raise Http404
    if name == "abstention" and (report := run.read_report()).training_target_error is not None:
        from classifier_core.reporting.figures import render_figure

        content = render_figure(report, name)
    else:
        content = path.read_bytes()
    return HttpResponse(content, "image/svg+xml", headers=FIGURE_HEADERS)
