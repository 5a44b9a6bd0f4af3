"""Authenticate and rate-limit tokens, and restrict querysets to what a token may access."""

from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja.errors import HttpError, Throttled
from ninja.security import HttpBearer

from webapp.accounts.models import Team, User
from webapp.api.models import Token
from webapp.api.rate_limits import count_request
from webapp.api.services import find_token
from webapp.audit.services import format_reference
from webapp.datasets.models import Dataset, DatasetQuerySet
from webapp.experiments.models import Experiment
from webapp.predictions.models import Case, CaseDeletion, OwnedQuerySet
from webapp.registry.models import ModelVersion, VersionQuerySet
from webapp.runs.models import Run, RunQuerySet


class ApiRequest(HttpRequest):
    auth: Token


class BearerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Token | None:
        api_token = find_token(token)
        if api_token is None:
            return None
        if seconds := count_request(api_token):
            raise Throttled(wait=seconds)
        issuer = f", issued by {api_token.issuer}" if api_token.issuer else ""
        api_token.user.credential_description = f"through {format_reference(api_token)}{issuer}"
        return api_token


def require_researcher(token: Token) -> User:
    if token.device or not token.user.can_research:
        raise HttpError(403, "This needs the token of a researcher or an admin.")
    return token.user


def get_visible_datasets(token: Token) -> DatasetQuerySet:
    visible = Dataset.objects.visible_to(token.user).select_related("job")
    return visible.none() if token.device else visible


def get_visible_runs(token: Token) -> RunQuerySet:
    visible = Run.objects.visible_to(token.user).select_related("job")
    return visible.none() if token.device else visible


def get_finished_run(token: Token, pk: int) -> Run:
    run = get_object_or_404(get_visible_runs(token), pk=pk)
    if not run.done:
        raise HttpError(409, f"Run {pk} has status “{run.status}”; results need status “done”.")
    return run


def require_editor(token: Token, row: Run | Experiment) -> User:
    if not row.is_deletable_by(token.user):
        raise HttpError(403, "Only whoever started it, the dataset's owner or an admin can.")
    return token.user


def get_visible_versions(token: Token) -> VersionQuerySet:
    visible = ModelVersion.objects.visible_to(token.user).with_names()
    return visible.filter_approved() if token.device else visible


def get_visible_cases(token: Token) -> OwnedQuerySet:
    return _filter_visible(token, Case.objects.all()).select_related("job")


def get_visible_deletions(token: Token) -> OwnedQuerySet:
    return _filter_visible(token, CaseDeletion.objects.all())


def _filter_visible(token: Token, rows: OwnedQuerySet) -> OwnedQuerySet:
    """Return the user's rows; for a person's device or delegated token, only those it submitted."""
    visible = rows.visible_to(token.user)
    is_restricted = (token.device or token.is_delegated) and not token.user.is_device
    return visible.filter(token=token) if is_restricted else visible


def get_token_team(token: Token) -> Team | None:
    """Return the team of the token's new cases: its own, or else its user's only team."""
    teams = list(token.user.teams.all())
    if token.team_id is None:
        return teams[0] if len(teams) == 1 else None
    for team in teams:
        if team.pk == token.team_id:
            return team
    raise HttpError(403, "This token sends cases to a team that its user has left. Make a new one.")


def require_reviewer(token: Token) -> User:
    if token.device or token.is_delegated:
        raise HttpError(403, "Reviewing needs a token that its user made, and not a device's.")
    return token.user
