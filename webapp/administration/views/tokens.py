"""API tokens: everyone's for admins, and their own for every user."""

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.administration.forms import OwnTokenForm, TokenForm
from webapp.administration.views.resubmission import is_resubmission, register_submission
from webapp.api.models import Token
from webapp.api.services import issue_token, revoke_token
from webapp.pagination import get_page

TOKENS_PER_PAGE = 50


@require_role(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def list_all_tokens(request: SignedInRequest) -> HttpResponse:
    return _render_tokens_page(request, TokenForm, Token.objects.all())


@require_role()
@require_http_methods(["GET", "POST"])
def list_own_tokens(request: SignedInRequest) -> HttpResponse:
    return _render_tokens_page(request, OwnTokenForm, Token.objects.filter(user=request.user))


def _render_tokens_page(
    request: SignedInRequest, form_class: type[OwnTokenForm], tokens: QuerySet[Token]
) -> HttpResponse:
    form, secret = form_class(request.user, request.POST or None), None
    if form.is_valid():
        if is_resubmission(request):
            messages.info(request, "That token was already made. It cannot be shown again.")
            return redirect(request.path)
        register_submission(request)
        # Shown in this response only: a redirect would have to store it somewhere.
        secret = issue_token(**{"user": request.user, **form.cleaned_data}, issuer=request.user)
        form = form_class(request.user)
    tokens = tokens.select_related("user", "issuer", "team")
    context = {
        "form": form,
        "secret": secret,
        "page": get_page(request, tokens, TOKENS_PER_PAGE),
        "shows_all_users": form_class is TokenForm,
    }
    return render(request, "administration/tokens.html", context)


@require_role()
@require_POST
def submit_revocation(request: SignedInRequest, pk: int) -> HttpResponse:
    user = request.user
    token = get_object_or_404(Token.objects.all() if user.is_admin else user.tokens, pk=pk)
    revoke_token(token, user)
    messages.success(request, f"The token “{token.name}” no longer works.")
    if token.user.is_device:
        return redirect(token.user.teams.get())
    return redirect("administration:tokens" if user.is_admin else "administration:own_tokens")
