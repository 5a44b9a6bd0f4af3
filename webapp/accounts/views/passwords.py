"""Signing in with a password, and the account page."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from webapp.accounts import expiry, services, sessions
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.forms import (
    ChangePasswordForm,
    ChoosePasswordForm,
    EmailForm,
    FirstAdminForm,
    SignInForm,
)
from webapp.accounts.models import Role, User
from webapp.audit.services import record_event


class SignInView(LoginView):
    template_name = "accounts/sign_in.html"
    form_class = SignInForm
    extra_context = {
        "needs_first_admin": services.needs_first_admin,
        "has_single_sign_on": lambda: bool(settings.OIDC),
    }

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response = sessions.begin_sign_in(self.request, form.get_user(), self.get_success_url())
        if expiry.UNSAVED in self.request.GET:
            expiry.add_unsaved_message(self.request)
        return response


sign_in = SignInView.as_view()
sign_out = LogoutView.as_view()


@require_role()
def redirect_home(request: SignedInRequest) -> HttpResponse:
    return redirect("datasets:list" if request.user.can_research else "predictions:home")


def create_first_admin(request: HttpRequest) -> HttpResponse:
    if not services.is_valid_setup_token(request.GET.get("token", "")):
        return render(request, "accounts/expired.html", status=404)
    form = FirstAdminForm(request.POST or None, instance=User(role=Role.ADMIN))
    if not form.is_valid():
        return render(request, "accounts/setup.html", {"form": form})
    admin = form.save()
    record_event(admin, "user.created", admin, role=Role.ADMIN, first_admin=True)
    return sessions.begin_sign_in(request, admin)


def choose_password(request: HttpRequest) -> HttpResponse:
    user = services.authenticate_password_link(
        request.GET.get("user", ""), request.GET.get("token", "")
    )
    if user is None:
        return render(request, "accounts/expired.html", status=404)
    form = ChoosePasswordForm(user, request.POST or None)
    if not form.is_valid():
        return render(request, "accounts/choose_password.html", {"form": form})
    record_event(form.save(), "password.changed", user)
    return sessions.begin_sign_in(request, user)


@require_role()
def show_account(request: SignedInRequest) -> HttpResponse:
    form = ChangePasswordForm(request.user, request.POST or None)
    if not form.is_valid():
        return _render_account(request, form, EmailForm(instance=request.user))
    update_session_auth_hash(request, form.save())
    record_event(request.user, "password.changed", request.user)
    messages.success(request, "Your password is changed, and your other browsers are signed out.")
    return redirect("accounts:account")


@require_role()
@require_POST
def change_email(request: SignedInRequest) -> HttpResponse:
    form = EmailForm(request.POST, instance=request.user)
    if not form.is_valid():
        return _render_account(request, ChangePasswordForm(request.user), form)
    request.user.save(update_fields=["email"])
    record_event(request.user, "user.email_changed", request.user)
    messages.success(request, "Saved.")
    return redirect("accounts:account")


def _render_account(
    request: SignedInRequest, password_form: ChangePasswordForm, email_form: EmailForm
) -> HttpResponse:
    tokens = request.user.tokens.filter(revoked_at=None)
    context = {
        "form": password_form,
        "email_form": email_form if settings.SMTP else None,
        "delegated_token_count": sum(token.is_delegated for token in tokens),
        "has_single_sign_on": bool(settings.OIDC),
    }
    return render(request, "accounts/account.html", context)
