"""The pages that show datasets."""

import logging
from functools import wraps
from typing import Any

from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_safe

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, View, require_role
from webapp.accounts.models import Role, User
from webapp.datasets import forms, presentation
from webapp.datasets.interpretation_forms import ReadingForm, get_table_name
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.selection import collect_image_ids
from webapp.datasets.services import editing
from webapp.failures import UNREADABLE_FILE, is_unreadable_file_error
from webapp.pagination import get_page
from webapp.uploads.services import list_interrupted_uploads

logger = logging.getLogger(__name__)


def retry_on_stale_revision(view: View) -> View:
    """Publish pending labels, and retry ``view`` once if an edit or deletion removes its files.

    If they are still unreadable, show a page from which the dataset ``pk`` can be deleted.
    """

    @wraps(view)
    def handle_request(request: SignedInRequest, pk: int, **kwargs: Any) -> HttpResponseBase:
        for is_last_attempt in (False, True):
            try:
                editing.publish_pending_labels(get_visible_dataset(request, pk))
                return view(request, pk, **kwargs)
            except Exception as error:
                if not (isinstance(error, PatchlensError) or is_unreadable_file_error(error)):
                    raise
                if is_last_attempt:
                    logger.exception("A file of dataset %s cannot be read", pk)
                    reason = str(error) if isinstance(error, PatchlensError) else ""
        dataset = get_visible_dataset(request, pk)
        context = {
            "dataset": dataset,
            "editable": dataset.is_editable_by(request.user),
            "reason": reason,
            "deletion_question": dataset.describe_deletion(request.user),
        }
        return render(request, "datasets/unreadable.html", context, status=UNREADABLE_FILE.status)

    return handle_request


def get_visible_dataset(request: SignedInRequest, pk: int) -> Dataset:
    datasets = Dataset.objects.visible_to(request.user).select_related("job", "owner")
    return get_object_or_404(datasets, pk=pk)


def get_imported_dataset(request: SignedInRequest, pk: int) -> Dataset:
    dataset = get_visible_dataset(request, pk)
    if not dataset.revision_key:
        raise Http404
    return dataset


def build_tab_context(request: SignedInRequest, dataset: Dataset, tab: str) -> dict[str, Any]:
    """Return the context of datasets/frame.html."""
    context: dict[str, Any] = {
        "dataset": dataset,
        "tab": tab,
        "editable": dataset.is_editable_by(request.user),
        "labellable": dataset.is_labellable_by(request.user),
    }
    if dataset.revision_key:
        issues = dataset.overview["audit_issues"]
        context["overview"] = dataset.overview
        # Without a label source, unlabelled images are work to do and not a fault.
        has_label_source = dataset.overview["import_report"]["label_from"] != "none"
        context["warnings"] = [
            issue | {"index": index}
            for index, issue in enumerate(issues)
            if issue["level"] == "warning" and (has_label_source or issue["kind"] != "unlabelled")
        ]
    return context


def render_tab(
    request: SignedInRequest, dataset: Dataset, tab: str, **context: Any
) -> HttpResponse:
    context |= build_tab_context(request, dataset, tab)
    return render(request, f"datasets/{tab}.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def list_datasets(request: SignedInRequest) -> HttpResponse:
    datasets = Dataset.objects.visible_to(request.user).select_related("job", "owner")
    failed_imports = datasets.filter_failed_imports()
    context = {
        "page": get_page(request, datasets.exclude(pk__in=failed_imports.values("pk"))),
        "failed_imports": failed_imports.filter(owner=request.user),
        "interrupted_uploads": list_interrupted_uploads(request.user),
    }
    return render(request, "datasets/list.html", context)


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def show_overview(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_visible_dataset(request, pk)
    if not dataset.revision_key:
        return render_tab(request, dataset, "importing")
    runs = dataset.runs.visible_to(request.user).select_related("job")[:8]
    if request.GET.get("then") == "run" and runs:
        return redirect(runs[0])
    return render_tab(
        request,
        dataset,
        "overview",
        runs=runs,
        pending_tables=dataset.read_revision(Revision.read_history).pending_tables,
        **presentation.build_preview_context(dataset.overview),
    )


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def list_images(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    entries = dataset.revision.catalogue.filter_by_query(request.GET)
    return render_tab(request, dataset, "images", page=get_page(request, entries))


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def show_labels(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    sample = dataset.revision.catalogue.filter_by(state="used").sample_entries(
        dataset.image_count, 6
    )
    form = ReadingForm(dataset)
    return render_tab(
        request,
        dataset,
        "labels",
        form=form,
        sample=sample,
        columns=presentation.list_columns(dataset.overview["import_report"]),
        removed_tables={key: get_table_name(key) for key in form.current_choices.removed_tables},
    )


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def show_audit(request: SignedInRequest, pk: int) -> HttpResponse:
    return render_tab(request, get_imported_dataset(request, pk), "audit")


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def show_audit_issue(request: SignedInRequest, pk: int, number: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    if number >= len(dataset.overview["audit_issues"]):
        # The edit that redirected here has resolved the issue.
        return redirect("datasets:audit", pk)
    issue = dataset.overview["audit_issues"][number]
    page = get_page(request, issue["sets"])
    has_near_copies = issue["kind"].startswith("copies") and any(
        len({entry["digest"] for entry in entries}) > 1 for entries in page
    )
    return render_tab(
        request,
        dataset,
        "audit_issue",
        issue=issue,
        page=page,
        has_near_copies=has_near_copies,
        match_count=len(collect_image_ids(issue)),
    )


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def list_edits(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    history = dataset.read_revision(Revision.read_history)
    page = get_page(request, history.edits[::-1])
    users = User.objects.in_bulk({edit.user_id for edit in page})
    rows = [(edit, users.get(edit.user_id)) for edit in page]
    return render_tab(request, dataset, "edits", page=page, rows=rows)


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def list_skipped_files(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    skipped = dataset.revision.catalogue.filter_by(digest="")
    return render_tab(request, dataset, "files", page=get_page(request, skipped))


@require_role(Role.RESEARCHER)
@require_safe
@retry_on_stale_revision
def show_settings(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_imported_dataset(request, pk)
    if not dataset.is_editable_by(request.user):
        raise Http404
    return render_tab(
        request,
        dataset,
        "manage",
        deletion_question=dataset.describe_deletion(request.user),
        interrupted_uploads=list_interrupted_uploads(request.user),
        name_form=forms.NameForm(instance=dataset),
        margins_form=forms.MarginsForm(dataset),
        sample=dataset.revision.catalogue.filter_by(state="used").sample_entries(
            dataset.image_count, 3
        ),
    )
