"""Pages that create, show, review, list and delete cases."""

from typing import Any

from django.contrib import messages
from django.db.models import Count, prefetch_related_objects
from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe
from pydantic import TypeAdapter, ValidationError

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.audit.services import record_event
from webapp.predictions import forms
from webapp.predictions.case_states import REVIEW_STATE_CONDITIONS, ReviewState
from webapp.predictions.models import Batch, Case
from webapp.predictions.services import (
    cases,
    deletion,
    evidence,
    locking,
    model_selection,
    retention,
    review,
    sign_off,
    specimens,
)
from webapp.predictions.services.completion import wait_for_prediction
from webapp.predictions.services.reliability import find_label_record
from webapp.predictions.views.tables import build_cases_csv_response, build_table_context
from webapp.registry.models import ModelVersion

RECENT_CASE_COUNT = 5
_BOX = TypeAdapter(tuple[int, int, int, int])
_BOXES = TypeAdapter(list[tuple[int, int, int, int]])


def build_model_choice_context(request: SignedInRequest) -> dict[str, Any]:
    """Return the context of ``predictions/model_choice.html``."""
    usable_versions = list(ModelVersion.objects.usable_by(request.user).with_names())
    if requested_id := request.POST.get("model") or request.GET.get("model"):
        # No fallback: a requested version that is not offered must not become another model.
        selected = next(
            (version for version in usable_versions if str(version.pk) == requested_id), None
        ) or model_selection.find_successor(requested_id)
    else:
        selected = model_selection.get_default_version(request.user, usable_versions)
    teams = list(request.user.teams.all())
    default_team = model_selection.get_default_team(request.user, teams)
    return {
        "usable_versions": usable_versions,
        "version": selected,
        "teams": teams,
        "team_id": request.POST.get("team", str(default_team.pk) if default_team else ""),
    }


def announce_successor(request: SignedInRequest, version: ModelVersion) -> None:
    """Tell the user if ``version`` is not the one that the submitted form named."""
    if request.POST["model"] != str(version.pk):
        messages.info(request, f"The version that you chose was replaced, so {version} was used.")


@require_role()
@require_http_methods(["GET", "HEAD", "POST"])
def create_case(request: SignedInRequest) -> HttpResponse:
    user = request.user
    form = forms.CaseForm(user, request.POST or None, request.FILES or None)
    if form.is_valid():
        options = form.cleaned_data
        model_selection.save_selection(user, options["model"])
        try:
            case = cases.submit_case(
                user,
                options["model"],
                options["image"],
                reference=options["reference"],
                team=options["team"],
                region=form.get_crop_region(),
                as_field=options["as_field"],
            )
        except PatchlensError as error:
            form.add_error(None, str(error))
        else:
            announce_successor(request, options["model"])
            return redirect(case)
    recent = (
        Case.objects.visible_to(user).filter(batch=None).select_related("job")[:RECENT_CASE_COUNT]
    )
    context = {"form": form, "recent": recent, **build_model_choice_context(request)}
    return render(request, "predictions/home.html", context)


@require_role()
@require_POST
def choose_model(request: SignedInRequest) -> HttpResponse:
    form = forms.ModelChoiceForm(request.user, request.POST)
    if not form.is_valid():
        raise Http404
    version = form.cleaned_data["model"]
    model_selection.save_selection(request.user, version)
    return render(request, "predictions/model_summary.html", {"version": version})


@require_role()
@require_safe
def show_case(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    if request.htmx:
        case = wait_for_prediction(case, timeout_seconds=2)
        if case.job and case.job.active:
            return HttpResponse(status=204)
    else:
        record_event(request.user, "case.viewed", case)
    return _render_case(request, case)


def _render_case(request: SignedInRequest, case: Case) -> HttpResponse:
    card = case.card
    point = card.abstention.find_operating_point(case.target_error) if card else None
    specimen = _summarise_case_specimen(case)
    context: dict[str, object] = {
        "case": case,
        "version": case.version,
        "card": card,
        "point": point,
        "label_record": find_label_record(card, point, case.label) if card and point else None,
        "model_is_visible": (
            ModelVersion.objects.visible_to(request.user).filter(cases=case).exists()
        ),
        "has_heat_map": evidence.has_heat_map(case),
        "is_reframed": evidence.may_be_reframed(case),
        "has_similar": evidence.find_visible_run(request.user, case) is not None,
        "corrections": review.list_correction_choices(case),
        "object_choices": review.list_object_choices(case),
        "specimen": specimen,
    }
    if sign_off.can_sign_off(request.user, case):
        context["result_digest"] = sign_off.compute_case_digest(case)
        if case.signed_off_at:
            context["next_case"] = sign_off.find_next_case(request.user, case)
        if specimen:
            context["specimen_digest"] = sign_off.compute_tally_digest(specimen.all_tallies)
    template = "predictions/prediction.html" if request.htmx else "predictions/case.html"
    return render(request, template, context)


def _summarise_case_specimen(case: Case) -> specimens.SpecimenSummary | None:
    if not case.reference:
        return None
    summaries = specimens.summarise_specimens(specimens.filter_specimen_cases(case))
    # One field can hold enough objects for a verdict. A team's report needs a complete specimen.
    can_stand_alone = (case.is_field and case.gives_verdicts) or case.team_id is not None
    return next((summary for summary in summaries if summary.images > 1 or can_stand_alone), None)


@require_role()
@require_POST
def complete_specimen(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    if case.reference:
        specimens.complete_specimen(specimens.filter_specimen_cases(case), request.user)
    return redirect(f"{case.get_absolute_url()}#specimen")


@require_role()
@require_POST
def save_boxes(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    try:
        review.enqueue_recount(
            case, _BOXES.validate_json(request.POST.get("boxes", "")), request.user
        )
    except ValidationError:
        messages.error(request, "The boxes did not arrive whole. Edit them and try again.")
    except PatchlensError as error:
        messages.error(request, str(error))
    return redirect(case)


@require_role()
@require_POST
def review_case(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    try:
        review.review_case(case, request.POST.get("label", ""), request.user)
    except PatchlensError as error:
        messages.error(request, str(error))
    return redirect(case)


@require_role()
@require_POST
def review_object(request: SignedInRequest, pk: int) -> HttpResponse:
    """Classify one object. The box editor gets the updated result, or the error as plain text."""
    case = get_visible_case(request, pk)
    try:
        box = _BOX.validate_json(request.POST.get("box", ""))
        review.review_object(case, box, request.POST.get("label", ""), request.user)
    except (ValidationError, PatchlensError) as error:
        message = str(error) if isinstance(error, PatchlensError) else "Select an object first."
        return HttpResponse(message, "text/plain; charset=utf-8", status=422)
    return _render_case(request, case) if request.htmx else redirect(case)


@require_role()
@require_POST
def delete_case(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    try:
        deletion.delete_case(case, request.user)
    except locking.SignedOffError as error:
        messages.error(request, str(error))
        return redirect(case)
    messages.success(request, f"{case} and its image were deleted.")
    return redirect(case.batch or "predictions:history")


@require_role()
@require_safe
def list_cases(request: SignedInRequest) -> HttpResponse:
    prefetch_related_objects([request.user], "teams")
    form = forms.SearchForm(request.user, request.GET)
    visible_cases = Case.objects.visible_to(request.user)
    delegated_cases = visible_cases.filter(
        token__user=request.user, token__revoked_at=None, token__issuer__isnull=False
    ).exclude(token__issuer=request.user)
    context = {
        "form": form,
        "has_delegated_cases": delegated_cases.exists(),
        "days_kept": retention.get_retention_days(),
        "has_batches": Batch.objects.visible_to(request.user).exists(),
        **build_table_context(form.filter_cases(visible_cases), request, default_sort="-time"),
    }
    if form.teams:
        counts = Case.objects.filter(team__in=list(form.teams)).aggregate(
            **{str(state): Count("pk", filter=q) for state, q in REVIEW_STATE_CONDITIONS.items()}
        )
        context["worklist"] = [
            (state, label, counts[state]) for state, label in ReviewState.choices
        ]
    return render(request, "predictions/history.html", context)


@require_role()
@require_safe
def export_cases(request: SignedInRequest) -> HttpResponseBase:
    """Return the cases that match the filters of the Cases page, as CSV."""
    form = forms.SearchForm(request.user, request.GET)
    record_event(request.user, "cases.exported")
    return build_cases_csv_response(form.filter_cases(Case.objects.visible_to(request.user)))


def get_visible_case(request: SignedInRequest, pk: int) -> Case:
    visible_cases = Case.objects.visible_to(request.user)
    return get_object_or_404(visible_cases.select_related("job", "version"), pk=pk)
