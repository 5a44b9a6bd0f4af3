"""Users and their roles."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from classifier_core.errors import PatchlensError
from classifier_core.text import format_count
from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role, User
from webapp.accounts.services import create_password_path, revoke_password_links
from webapp.accounts.sessions import delete_sessions
from webapp.accounts.totp import disable_totp
from webapp.administration import teams
from webapp.administration.forms import NewUserForm, TransferForm, UserLimitsForm
from webapp.administration.views.resubmission import is_resubmission, register_submission
from webapp.audit.services import record_event
from webapp.jobs.quotas import measure_storage
from webapp.pagination import get_page

USERS_PER_PAGE = 100


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def list_users(request: SignedInRequest) -> HttpResponse:
    if is_resubmission(request):
        return _reject_resubmission(request)
    form = NewUserForm(request.POST or None, initial={"role": Role.CLINICIAN})
    if form.is_valid():
        user = User.objects.create_user(**form.cleaned_data)
        record_event(request.user, "user.created", user, role=Role(user.role))
        return _show_password_link(request, user)
    users = User.objects.exclude_devices().select_related("totp_device")
    page = get_page(request, users, USERS_PER_PAGE)
    context = {"form": form, "page": page, "roles": Role.choices}
    return render(request, "administration/users.html", context)


@require_role(Role.ADMIN)
@require_POST
def update_user(request: SignedInRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(User.objects.exclude_devices(), pk=pk)
    role, active = request.POST.get("role"), request.POST.get("active")
    if user == request.user:
        # This also guarantees that one admin remains.
        messages.error(request, "You cannot change your own access. Ask another admin.")
    elif active in ("yes", "no"):
        if not (user.is_active and active == "yes"):
            # Otherwise they would be valid again after reactivation.
            delete_sessions(user)
            revoke_password_links(user)
        user.is_active = active == "yes"
        user.save(update_fields=["is_active"])
        change = "reactivated" if user.is_active else "deactivated"
        record_event(request.user, f"user.{change}", user)
        messages.success(request, f"{user} was {change}.")
    elif user.oidc_identity:
        messages.error(request, f"The role of {user} follows their single sign-on groups.")
    elif role in Role.values:
        user.role = role
        user.save(update_fields=["role"])
        record_event(request.user, "user.role_changed", user, role=Role(role))
        messages.success(request, f"The role of {user} is now {role}.")
    return redirect("administration:users")


@require_role(Role.ADMIN)
@require_POST
def create_password_link(request: SignedInRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(
        User.objects.exclude_devices(), pk=pk, is_active=True, oidc_identity=None
    )
    if is_resubmission(request):
        return _reject_resubmission(request)
    record_event(request.user, "user.password_link_made", user)
    return _show_password_link(request, user)


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def configure_user(request: SignedInRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(User.objects.exclude_devices(), pk=pk)
    form = UserLimitsForm(request.POST or None, instance=user)
    if form.is_valid():
        user.save(update_fields=list(form.fields))
        record_event(request.user, "user.limits_changed", user, **form.cleaned_data)
        messages.success(request, f"The limits of {user} are saved.")
        return redirect("administration:users")
    context = {"form": form, "subject": user, "used_bytes": measure_storage(user)}
    return render(request, "administration/user.html", context)


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def transfer_user(request: SignedInRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(User.objects.exclude_devices(), pk=pk)
    form = TransferForm(user, request.POST or None)
    if form.is_valid():
        recipient, team = form.cleaned_data["recipient"], form.cleaned_data["team"]
        try:
            case_count = teams.transfer_ownership(user, recipient, team, request.user)
        except PatchlensError as error:
            form.add_error(None, str(error))
        else:
            cases = format_count(case_count, "case")
            messages.success(request, f"{recipient} now has the work of {user}, with {cases}.")
            return redirect("administration:users")
    context = {
        "form": form,
        "subject": user,
        "case_count": teams.filter_private_cases(user).count(),
    }
    return render(request, "administration/transfer.html", context)


@require_role(Role.ADMIN)
@require_POST
def reset_totp(request: SignedInRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(User.objects.exclude_devices(), pk=pk)
    if user == request.user:
        # A session alone must not be enough to remove its own second factor.
        return redirect("accounts:totp")
    disable_totp(user, request.user)
    delete_sessions(user)
    messages.success(request, f"The authenticator app and recovery codes of {user} are removed.")
    return redirect("administration:user", pk)


def _show_password_link(request: SignedInRequest, user: User) -> HttpResponse:
    register_submission(request)
    context = {"subject": user, "link": request.build_absolute_uri(create_password_path(user))}
    return render(request, "administration/password_link.html", context)


def _reject_resubmission(request: SignedInRequest) -> HttpResponse:
    messages.info(request, "That form was already sent. A password link is shown only once.")
    return redirect("administration:users")
