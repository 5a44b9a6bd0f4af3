from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST, require_safe
from django_htmx.http import HttpResponseClientRefresh

from classifier_core.errors import PatchlensError
from webapp.accounts.access import SignedInRequest, require_role
from webapp.audit.services import Keyword, record_event
from webapp.jobs import lifecycle
from webapp.jobs.health import check_health
from webapp.jobs.kinds import get_job_kinds
from webapp.jobs.models import Job


@require_safe
def report_health(request: HttpRequest) -> HttpResponse:
    health = check_health()
    return JsonResponse(health, status=200 if all(health.values()) else 503)


@require_role()
@require_safe
def show_progress(request: SignedInRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    rows = get_job_kinds()[job.kind].model.objects.visible_to(request.user)
    if not rows.filter(job=job).exists():
        raise Http404
    if not job.active:
        return HttpResponseClientRefresh()
    return render(request, "jobs/meter.html", {"job": job})


@require_role()
@require_POST
def cancel_job(request: SignedInRequest, pk: int) -> HttpResponse:
    job = _get_own_job(request, pk)
    if job.active:
        lifecycle.cancel_job(job)
        record_event(request.user, "job.cancelled", job, kind=Keyword(job.kind, get_job_kinds()))
    return _redirect_to_referer(request)


@require_role()
@require_POST
def retry_job(request: SignedInRequest, pk: int) -> HttpResponse:
    try:
        lifecycle.retry_job(_get_own_job(request, pk))
    except PatchlensError as error:
        messages.error(request, str(error))
    return _redirect_to_referer(request)


def _get_own_job(request: SignedInRequest, pk: int) -> Job:
    job = get_object_or_404(Job, pk=pk)
    if not lifecycle.can_control_job(job, request.user):
        raise Http404
    return job


def _redirect_to_referer(request: HttpRequest) -> HttpResponse:
    page = request.headers.get("Referer", "")
    return redirect(page if url_has_allowed_host_and_scheme(page, request.get_host()) else "home")
