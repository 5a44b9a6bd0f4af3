"""Pages that start, show and delete external validations."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role, User
from webapp.pagination import get_page
from webapp.registry.views import get_visible_version
from webapp.runs.external_validation import services
from webapp.runs.external_validation.forms import ExternalValidationForm
from webapp.runs.external_validation.results import ValidationResult
from webapp.runs.external_validation.summary import summarize_external_validation
from webapp.runs.models import Evaluation


@require_role(Role.RESEARCHER)
@require_http_methods(["GET", "HEAD", "POST"])
def start_validation(request: SignedInRequest, pk: int) -> HttpResponse:
    version = get_visible_version(request, pk)
    form = ExternalValidationForm(request.user, version, request.POST or None)
    if form.is_valid():
        dataset = form.cleaned_data["dataset"]
        return redirect(services.start_validation(request.user, version, dataset))
    unresolved = services.list_unresolved_validations(request.user, version)
    context = {"version": version, "form": form, "unresolved_validations": unresolved}
    return render(request, "runs/external_validation/start.html", context)


def get_visible_validation(user: User, pk: int) -> Evaluation:
    validations = Evaluation.objects.visible_to(user).select_related("job", "version__model")
    return get_object_or_404(validations, pk=pk)


def render_validation_tab(
    request: SignedInRequest, result: ValidationResult, tab: str, **context: Any
) -> HttpResponse:
    validation = result.validation
    context |= {"validation": validation, "tab": tab, "result": result}
    context["can_edit"] = validation.is_editable_by(request.user)
    return render(request, f"runs/external_validation/{tab}.html", context)


@require_role(Role.RESEARCHER)
@require_safe
def show_validation(request: SignedInRequest, pk: int) -> HttpResponse:
    from classifier_core.reporting.external_report import ExternalScore

    validation = get_visible_validation(request.user, pk)
    result = ValidationResult(validation, request.user)
    details = result.details
    return render_validation_tab(
        request,
        result,
        "detail",
        summary=summarize_external_validation(validation),
        report=validation.report,
        score=ExternalScore.model_validate(validation.score) if validation.score else None,
        details=details,
        page=get_page(request, details["seen_in_training"] + details["shared_patient_files"]),
    )


@require_role(Role.RESEARCHER)
@require_POST
def resolve_ambiguous_ids(request: SignedInRequest, pk: int) -> HttpResponse:
    """Record whether equal patient ids denote the same patients, and compute the score."""
    validation = _get_editable_validation(request.user, pk)
    ids_are_shared = {"same": True, "different": False}.get(request.POST.get("patients", ""))
    if ids_are_shared is not None:
        services.resolve_ambiguous_ids(request.user, validation, ids_are_shared)
    return redirect(validation)


@require_role(Role.RESEARCHER)
@require_POST
def delete_validation(request: SignedInRequest, pk: int) -> HttpResponse:
    services.delete_validation(request.user, _get_editable_validation(request.user, pk))
    messages.success(request, "The test was removed from the model's card.")
    return redirect("registry:list")


def _get_editable_validation(user: User, pk: int) -> Evaluation:
    validation = get_object_or_404(Evaluation.objects.visible_to(user), pk=pk)
    if not validation.is_editable_by(user):
        raise Http404
    return validation
