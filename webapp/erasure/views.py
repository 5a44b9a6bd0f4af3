"""The confirmation pages. They are reached by POST, so that no URL holds a patient's id."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from classifier_core.datasets.erasure.patients import Redactor, select_patient
from classifier_core.errors import DatasetError
from classifier_core.images.margins import Margins
from webapp.accounts.access import SignedInRequest, View, require_role
from webapp.accounts.models import Role
from webapp.datasets.models import Dataset
from webapp.datasets.revisions import Revision, derive_patient_key
from webapp.erasure import services
from webapp.erasure.forms import PatientForm
from webapp.erasure.impact import (
    ErasureImpact,
    assess_margin_erasure,
    assess_patient_erasure,
    describe_versions,
    find_near_copies,
)


def _wrap_erasure_view(view: Callable[[SignedInRequest, Dataset], HttpResponse | None]) -> View:
    """Load the editable dataset, and return to its Settings tab unless `view` renders a page."""

    @require_role(Role.RESEARCHER)
    @require_POST
    @wraps(view)
    def handle_request(request: SignedInRequest, pk: int) -> HttpResponse:
        dataset = get_object_or_404(
            Dataset.objects.editable_by(request.user).filter_imported(), pk=pk
        )
        try:
            services.check_erasable(dataset)
            if response := view(request, dataset):
                return response
        except DatasetError as error:
            messages.error(request, str(error))
        return redirect("datasets:manage", pk)

    return handle_request


@_wrap_erasure_view
def erase_margins(request: SignedInRequest, dataset: Dataset) -> HttpResponse | None:
    margins = Margins(**dataset.margins)
    if not margins:
        raise DatasetError("There are no margins to erase. Set and save them first.")
    if _is_confirmed(request, dataset):
        services.request_margin_erasure(request.user, dataset)
        return None
    scan, _ = dataset.read_revision(Revision.read_inputs)
    sides = {side: getattr(margins, side) for side in ("left", "top", "right", "bottom")}
    return _render_confirmation(
        request,
        dataset,
        "margins",
        assess_margin_erasure(dataset, scan, margins),
        sides=[f"{side} {100 * fraction:g}%" for side, fraction in sides.items() if fraction],
        file_count=len(scan.images),
    )


@_wrap_erasure_view
def erase_patient(request: SignedInRequest, dataset: Dataset) -> HttpResponse | None:
    form = PatientForm(request.POST)
    if not form.is_valid():
        raise DatasetError("That is not a patient's id or a file name.")
    query = form.cleaned_data["patient"]
    scan, choices = dataset.read_revision(Revision.read_inputs)
    contents = dataset.read_revision(Revision.read_contents)
    selection = select_patient(scan, choices, contents, query, key=derive_patient_key())
    near_copies = find_near_copies(scan, selection)
    near_copy_files = {copy.file for copy in near_copies}
    if _is_confirmed(request, dataset):
        retained_files = near_copy_files.intersection(form.cleaned_data["keep"])
        selection.copies = [file for file in selection.copies if file not in retained_files]
        services.request_patient_erasure(request.user, dataset, selection)
        return None
    return _render_confirmation(
        request,
        dataset,
        "patient",
        assess_patient_erasure(dataset, scan, selection),
        query=query,
        selection=selection,
        exact_copies=[file for file in selection.copies if file not in near_copy_files],
        near_copies=near_copies,
        is_grouped=contents.import_report.group_from != "none",
        is_in_dataset_name=Redactor(scan, selection).is_mentioned(dataset.name),
    )


def _compute_confirmation_token(dataset: Dataset) -> str:
    """An edit or a new run changes the token, so that only what was shown can be confirmed."""
    return f"{dataset.revision_key}-{dataset.runs_started}"


def _is_confirmed(request: SignedInRequest, dataset: Dataset) -> bool:
    return request.POST.get("confirmation") == _compute_confirmation_token(dataset)


def _render_confirmation(
    request: SignedInRequest, dataset: Dataset, kind: str, impact: ErasureImpact, **context: Any
) -> HttpResponse:
    context |= {
        "dataset": dataset,
        "confirmation": _compute_confirmation_token(dataset),
        "is_outdated": "confirmation" in request.POST,
        "deleted_runs": impact.deleted_runs,
        "trained_versions": describe_versions(impact.trained_versions, dataset, request.user),
        "unchecked_versions": describe_versions(impact.unchecked_versions, dataset, request.user),
    }
    return render(request, f"erasure/{kind}.html", context)
