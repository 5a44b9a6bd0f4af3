"""Teams, with their members, devices and webhooks."""

from typing import Any

from django.contrib import messages
from django.db import transaction
from django.db.models import ProtectedError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role, Team, User
from webapp.administration import teams
from webapp.administration.forms import DeviceForm, ExpiryForm, TeamForm, WebhookForm
from webapp.administration.views.resubmission import is_resubmission, register_submission
from webapp.api import webhooks
from webapp.api.models import Webhook
from webapp.api.services import issue_token
from webapp.audit.services import record_event


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def list_teams(request: SignedInRequest) -> HttpResponse:
    form = TeamForm(request.POST or None)
    if form.is_valid():
        return redirect(_save_team(request, form, "team.created"))
    context = {"form": form, "teams": Team.objects.prefetch_related("members")}
    return render(request, "administration/teams.html", context)


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def configure_team(request: SignedInRequest, pk: int) -> HttpResponse:
    team = get_object_or_404(Team, pk=pk)
    if request.method == "GET":
        return _render_team(request, team)
    form = TeamForm(request.POST, instance=team)
    if not form.is_valid():
        return _render_team(request, Team.objects.get(pk=pk), form=form)
    messages.success(request, "Saved.")
    return redirect(_save_team(request, form, "team.changed"))


@require_role(Role.ADMIN)
@require_POST
def delete_team(request: SignedInRequest, pk: int) -> HttpResponse:
    team = get_object_or_404(Team, pk=pk)
    try:
        with transaction.atomic():
            record_event(request.user, "team.deleted", team)
            # A device has no cases but its team's.
            team.members.filter(is_device=True).delete()
            team.delete()
    except ProtectedError:
        messages.error(request, f"{team} has cases or batches, so it cannot be deleted.")
        return redirect("administration:team", pk)
    return redirect("administration:teams")


@require_role(Role.ADMIN)
@require_POST
def add_device(request: SignedInRequest, pk: int) -> HttpResponse:
    team = get_object_or_404(Team, pk=pk)
    if is_resubmission(request):
        return _reject_resubmission(request, team)
    form = DeviceForm(request.POST)
    if not form.is_valid():
        return _render_team(request, team, device_form=form)
    device = teams.create_device(team, form.cleaned_data["username"], request.user)
    return _show_new_token(request, device, form.cleaned_data["valid_days"])


@require_role(Role.ADMIN)
@require_POST
def issue_device_token(request: SignedInRequest, pk: int) -> HttpResponse:
    device = get_object_or_404(User, pk=pk, is_device=True)
    if is_resubmission(request):
        return _reject_resubmission(request, device.teams.get())
    form = ExpiryForm(request.POST)
    if not form.is_valid():
        messages.error(request, str(form.errors["valid_days"][0]))
        return redirect(device.teams.get())
    return _show_new_token(request, device, form.cleaned_data["valid_days"])


@require_role(Role.ADMIN)
@require_POST
def add_webhook(request: SignedInRequest, pk: int) -> HttpResponse:
    team = get_object_or_404(Team, pk=pk)
    if is_resubmission(request):
        return _reject_resubmission(request, team)
    form = WebhookForm(request.POST)
    if not form.is_valid():
        return _render_team(request, team, webhook_form=form)
    register_submission(request)
    webhook = webhooks.create_webhook(team, form.cleaned_data["url"], request.user)
    return _render_team(request, team, secret=webhook.secret, secret_title="signing secret")


@require_role(Role.ADMIN)
@require_POST
def retry_webhook(request: SignedInRequest, pk: int) -> HttpResponse:
    webhook = get_object_or_404(Webhook, pk=pk)
    webhooks.retry_webhook(webhook)
    messages.info(request, "It will be tried again within a few seconds.")
    return redirect(webhook.team)


@require_role(Role.ADMIN)
@require_POST
def delete_webhook(request: SignedInRequest, pk: int) -> HttpResponse:
    webhook = get_object_or_404(Webhook, pk=pk)
    webhooks.delete_webhook(webhook, request.user)
    return redirect(webhook.team)


@transaction.atomic
def _save_team(request: SignedInRequest, form: TeamForm, action: str) -> Team:
    team = form.save()
    record_event(request.user, action, team)
    teams.set_members(team, form.cleaned_data["people"], request.user)
    return team


def _show_new_token(request: SignedInRequest, device: User, valid_days: int | None) -> HttpResponse:
    register_submission(request)
    secret = issue_token(device, device.username[:80], issuer=request.user, valid_days=valid_days)
    return _render_team(request, device.teams.get(), secret=secret, secret_title="token")


def _reject_resubmission(request: SignedInRequest, team: Team) -> HttpResponse:
    messages.info(request, "That form was already sent. A secret is shown only once.")
    return redirect(team)


def _render_team(request: SignedInRequest, team: Team, **overrides: Any) -> HttpResponse:
    context = {
        "team": team,
        "form": TeamForm(instance=team, initial={"people": team.members.all()}),
        "devices": team.members.filter(is_device=True).prefetch_related("tokens"),
        "device_form": DeviceForm(),
        "webhook_form": WebhookForm(),
    }
    return render(request, "administration/team.html", context | overrides)
