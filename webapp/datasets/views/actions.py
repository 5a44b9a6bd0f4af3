"""The requests that create, change and delete datasets."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from django import forms as django_forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from classifier_core.errors import DatasetError, PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.datasets import forms
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision
from webapp.datasets.services import editing, importing
from webapp.datasets.services.concurrency import detect_deletion
from webapp.datasets.views.pages import render_tab
from webapp.uploads.services import claim_upload

_SAVED_MESSAGE = 'Saved: {}. Earlier runs do not change. <a href="{}">See or undo edits</a>'


@contextmanager
def report_outcome(request: SignedInRequest, success_message: str = "") -> Iterator[None]:
    """Queue the message of a PatchlensError from the block, or else ``success_message``."""
    try:
        yield
    except PatchlensError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, success_message)


@require_role(Role.RESEARCHER)
@require_POST
def create_dataset(request: SignedInRequest) -> HttpResponse:
    return redirect(importing.claim_and_import(request.user, request.POST.get("upload")))


@require_role(Role.RESEARCHER)
@require_POST
def add_files(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_editable_dataset(request, pk)
    with report_outcome(request), detect_deletion(dataset):
        upload = claim_upload(request.user, request.POST.get("upload"))
        importing.add_files(request.user, dataset, upload)
    return redirect(dataset)


@require_role(Role.RESEARCHER)
@require_POST
def edit_dataset(
    request: SignedInRequest, pk: int, form_class: type[forms.ChoicesForm]
) -> HttpResponse:
    dataset = get_editable_dataset(request, pk)
    with report_outcome(request), detect_deletion(dataset):
        editing.check_ready(dataset)
        form = form_class(dataset, request.POST, request.user.pk)
        _validate_form(form)
        choices = form.update_choices(form.current_choices)
        if confirmation := form.build_confirmation():
            return render_tab(request, dataset, "merge", **confirmation)
        summary = form.describe_edit()
        if choices == form.current_choices and form.keep_table:
            messages.info(request, "Nothing was changed: the dataset is like that already.")
            return _redirect_back(request, dataset)
        is_published = editing.apply_choices(
            request.user, dataset, choices, summary, keep_table=form.keep_table
        )
        # The preview updates in place, and a message would shift it under the pointer.
        if is_published and "HX-Request" not in request.headers:
            url = reverse("datasets:edits", args=[pk])
            messages.success(request, format_html(_SAVED_MESSAGE, summary, url))
    return _redirect_back(request, dataset)


@require_role(Role.RESEARCHER)
@require_POST
def undo_edit(request: SignedInRequest, pk: int) -> HttpResponse:
    """Undo one edit. If later edits depend on it, list them for confirmation first."""
    dataset, edit_id = get_editable_dataset(request, pk), request.POST.get("edit", "")
    with report_outcome(request), detect_deletion(dataset):
        editing.check_ready(dataset)
        edit, *later = dataset.read_revision(Revision.read_history).list_edits_to_undo(edit_id)
        if later and request.POST.getlist("later") != [each.id for each in later]:
            return render_tab(request, dataset, "undo", edit=edit, later_edits=later)
        if editing.undo_edit(request.user, dataset, edit_id):
            messages.success(request, f"Undone: {edit.summary}.")
    return redirect("datasets:edits", pk)


@require_role(Role.RESEARCHER)
@require_POST
def discard_pending_tables(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_editable_dataset(request, pk)
    with report_outcome(request, "The labels stay as they were."), detect_deletion(dataset):
        editing.check_ready(dataset)
        editing.discard_pending_tables(request.user, dataset)
    return _redirect_back(request, dataset)


def _redirect_back(request: SignedInRequest, dataset: Dataset) -> HttpResponse:
    referer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referer, request.get_host()):
        return redirect(dataset)
    if urlsplit(referer).path == request.path:
        # A confirmation page has the URL of its form, which accepts only POST.
        return redirect("datasets:labels", dataset.pk)
    return redirect(referer)


@require_role(Role.RESEARCHER)
@require_POST
def rename_dataset(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_editable_dataset(request, pk)
    with report_outcome(request, "Renamed."), detect_deletion(dataset):
        _validate_form(form := forms.NameForm(request.POST))
        editing.rename_dataset(dataset, form.cleaned_data["name"])
    return redirect("datasets:manage", pk)


@require_role(Role.RESEARCHER)
@require_POST
def share_dataset(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_editable_dataset(request, pk)
    change = editing.unshare_dataset if "stop" in request.POST else editing.share_dataset
    with report_outcome(request), detect_deletion(dataset):
        _validate_form(form := forms.ShareForm(request.POST))
        change(request.user, dataset, form.cleaned_data["username"])
    return redirect("datasets:manage", pk)


@require_role(Role.RESEARCHER)
@require_POST
def share_labelling(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_editable_dataset(request, pk)
    editing.allow_colleague_labels(request.user, dataset, "allow" in request.POST)
    return redirect("datasets:manage", pk)


@require_role(Role.RESEARCHER)
@require_POST
def delete_dataset(request: SignedInRequest, pk: int) -> HttpResponse:
    dataset = get_editable_dataset(request, pk)
    editing.delete_dataset(request.user, dataset)
    if dataset.revision_key:
        messages.success(request, f"Deleted “{dataset.name}”, with its images and runs.")
    return redirect("datasets:list")


def get_editable_dataset(request: SignedInRequest, pk: int) -> Dataset:
    return get_object_or_404(Dataset.objects.editable_by(request.user), pk=pk)


def _validate_form(form: django_forms.BaseForm) -> None:
    if any(form.has_error(name, "invalid_choice") for name in form.fields):
        raise DatasetError(f"Nothing was changed. {forms.STALE_PAGE_MESSAGE}")
    if not form.is_valid():
        problems = [f"{field.label}: {error}" for field in form for error in field.errors]
        raise DatasetError(f"Nothing was changed. {' '.join(problems)}")
