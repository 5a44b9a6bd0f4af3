"""Enrol, enter and remove the second factor."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods

from webapp.accounts import sessions, totp
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.forms import CodeForm, EnrolmentForm
from webapp.accounts.models import Policy, User
from webapp.audit.services import record_event

_SECRET_KEY = "unconfirmed_totp_secret"


@require_http_methods(["GET", "POST"])
def verify_second_factor(request: HttpRequest) -> HttpResponse:
    """The second step of signing in. A user who must have a second factor enrols here."""
    if (user := sessions.get_pending_user(request)) is None:
        return redirect(reverse("accounts:sign_in", query={"next": "/"}))
    if not user.has_totp:
        return _enrol_user(request, user, is_signing_in=True)
    form = CodeForm(user, request.POST or None)
    if not form.is_valid():
        return render(request, "accounts/second_factor.html", {"form": form})
    return HttpResponseRedirect(sessions.complete_sign_in(request, user))


@require_role()
@require_http_methods(["GET", "POST"])
def configure_totp(request: SignedInRequest) -> HttpResponse:
    user = request.user
    if user.oidc_identity:
        return redirect("accounts:account")
    if not user.has_totp:
        return _enrol_user(request, user, is_signing_in=False)
    is_required = Policy.load().requires_totp
    action = request.POST.get("action")
    is_allowed = action == "replace_codes" or (action == "disable" and not is_required)
    form = CodeForm(user, request.POST if is_allowed else None)
    if not form.is_valid():
        context = {"form": form, "is_required": is_required}
        return render(request, "accounts/totp.html", context)
    if action == "disable":
        totp.disable_totp(user, user)
        messages.success(request, "Two-step sign-in is off.")
        return redirect("accounts:account")
    record_event(user, "totp.recovery_codes_replaced", user)
    codes = totp.replace_recovery_codes(user.totp_device)
    return render(request, "accounts/recovery_codes.html", {"codes": codes})


def _enrol_user(request: HttpRequest, user: User, *, is_signing_in: bool) -> HttpResponse:
    secret = request.session.setdefault(_SECRET_KEY, totp.generate_secret())
    form = EnrolmentForm(user, secret, request.POST or None)
    if is_signing_in:
        del form.fields["password"]  # it was entered a moment ago
    if not form.is_valid():
        context = {
            "form": form,
            "secret": " ".join(secret[index : index + 4] for index in range(0, len(secret), 4)),
            "qr_code": totp.render_qr_code(user, secret),
            "is_signing_in": is_signing_in,
        }
        return render(request, "accounts/totp_enrolment.html", context)
    codes = totp.enable_totp(user, request.session.pop(_SECRET_KEY), form.time_step)
    sessions.delete_sessions(user, except_key=request.session.session_key)
    next_url = sessions.complete_sign_in(request, user) if is_signing_in else None
    return render(request, "accounts/recovery_codes.html", {"codes": codes, "next_url": next_url})
