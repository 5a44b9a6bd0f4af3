"""Sign off a case or its specimen, withdraw a sign-off, and download a specimen's report."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST, require_safe

from classifier_core.errors import PatchlensError
from classifier_core.text import format_count
from webapp.accounts.access import SignedInRequest, require_role
from webapp.audit.services import record_event
from webapp.predictions import fhir
from webapp.predictions.models import Case
from webapp.predictions.services import sign_off, specimens
from webapp.predictions.views.cases import get_visible_case


@require_role()
@require_POST
def sign_off_case(request: SignedInRequest, pk: int) -> HttpResponse:
    case = _get_signable_case(request, pk)
    cases: QuerySet[Case] = Case.objects.filter(pk=pk)
    if "specimen" in request.POST and case.reference:
        cases = specimens.filter_specimen_cases(case)
    try:
        count = sign_off.sign_off_cases(cases, request.user, request.POST.get("digest", ""))
    except PatchlensError as error:
        messages.error(request, str(error))
    else:
        remaining_count = cases.filter(signed_off_at=None).count()
        note = f" Another member must sign off the {remaining_count} that you submitted."
        summary = f"You signed off {format_count(count, 'case')}."
        messages.success(request, summary + note if remaining_count else summary)
    return redirect(case)


@require_role()
@require_POST
def withdraw_sign_off(request: SignedInRequest, pk: int) -> HttpResponse:
    case = _get_signable_case(request, pk)
    sign_off.withdraw_sign_off(Case.objects.filter(pk=pk), request.user)
    return redirect(case)


@require_role()
@require_safe
def download_report(request: SignedInRequest, pk: int) -> HttpResponse:
    case = get_visible_case(request, pk)
    if not case.reference:
        raise Http404
    (specimen,) = specimens.summarise_specimens(specimens.filter_specimen_cases(case))
    try:
        report = fhir.build_diagnostic_report(specimen)
    except fhir.IncompleteSpecimenError as error:
        messages.error(request, str(error))
        return redirect(case)
    record_event(request.user, "specimen.exported", case)
    headers = {"Content-Disposition": f'attachment; filename="specimen-{specimen.id}.json"'}
    return JsonResponse(report, content_type=fhir.MEDIA_TYPE, headers=headers)


def _get_signable_case(request: SignedInRequest, pk: int) -> Case:
    case = get_visible_case(request, pk)
    if not sign_off.can_sign_off(request.user, case):
        raise PermissionDenied
    return case
