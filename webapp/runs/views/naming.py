"""The action that renames a run."""

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from webapp.accounts.access import SignedInRequest, require_role
from webapp.accounts.models import Role
from webapp.runs.forms import build_name_field
from webapp.runs.services import naming
from webapp.runs.views.training import get_visible_run


@require_role(Role.RESEARCHER)
@require_POST
def rename_run(request: SignedInRequest, pk: int) -> HttpResponse:
    run = get_visible_run(request, pk)
    if not run.is_deletable_by(request.user):
        raise Http404
    try:
        naming.rename_run(request.user, run, build_name_field().clean(request.POST.get("name")))
    except ValidationError as error:
        messages.error(request, f"The name was not changed. {' '.join(error.messages)}")
    return redirect(run)
