"""Change teams and devices, and transfer what a departing user owns."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from classifier_core.errors import PatchlensError
from webapp.accounts.models import Role, Team, User
from webapp.audit.services import record_event
from webapp.datasets.models import Dataset
from webapp.experiments.models import Experiment
from webapp.jobs.models import ACTIVE_STATUSES, Job
from webapp.predictions.models import Batch, Case, build_change_fields
from webapp.registry.models import ModelVersion
from webapp.runs.models import Evaluation, Run

_RESEARCH_MODELS = (Dataset, Run, Experiment, Evaluation, ModelVersion)


@transaction.atomic
def set_members(team: Team, members: Iterable[User], admin: User) -> None:
    """Replace the people in ``team``, and keep its devices."""
    current, expected = set(team.members.filter(is_device=False)), set(members)
    for user in current ^ expected:
        _bind_tokens(user)
    team.members.add(*(expected - current))
    team.members.remove(*(current - expected))
    for user in current ^ expected:
        action = "team.member_added" if user in expected else "team.member_removed"
        record_event(admin, action, team, member=user)


def _bind_tokens(user: User) -> None:
    """Store the team of the tokens that follow the only team of ``user``.

    After a change of teams or owner, they would otherwise send cases elsewhere without notice.
    """
    if len(teams := list(user.teams.all())) == 1:
        user.tokens.filter(team=None).update(team=teams[0])


@transaction.atomic
def create_device(team: Team, name: str, admin: User) -> User:
    device = User(username=name, role=Role.CLINICIAN, is_device=True)
    device.set_unusable_password()
    device.save()
    team.members.add(device)
    record_event(admin, "device.created", device, team=team)
    return device


def filter_private_cases(user: User) -> QuerySet[Case]:
    return Case.objects.filter(owner=user, team=None)


def count_shared_references(user: User, recipient: User, team: Team | None) -> int:
    """Return the number of references under which a transfer would merge two specimens."""
    existing = team.cases.all() if team else filter_private_cases(recipient)
    references = filter_private_cases(user).filter(batch=None).exclude(reference="")
    shared = existing.filter(batch=None, reference__in=references.values("reference"))
    return shared.order_by().values("reference").distinct().count()


@transaction.atomic
def transfer_ownership(user: User, recipient: User, team: Team | None, admin: User) -> int:
    """Give ``recipient`` the private cases, research and device tokens of ``user``.

    The cases, and the tokens that have no team, get ``team``. Returns the case count.
    """
    research = [model._default_manager.filter(owner=user) for model in _RESEARCH_MODELS]
    if not recipient.can_research and any(rows.exists() for rows in research):
        raise PatchlensError(
            f"{user} owns datasets, runs or models. Choose a researcher or an admin."
        )
    if team and not team.members.contains(recipient):
        raise PatchlensError(f"{recipient} is not in {team}. Add them to it first.")
    batches = Batch.objects.filter(owner=user, team=None)
    if batches.filter(job__status__in=ACTIVE_STATUSES).exists():
        raise PatchlensError(f"A batch of {user} is still running. Try again when it has ended.")
    _bind_tokens(user)
    device_tokens = user.tokens.filter(device=True)
    shared_tokens = device_tokens.filter(revoked_at=None, team__isnull=False)
    if token := shared_tokens.exclude(team__members=recipient).first():
        raise PatchlensError(
            f"The token “{token}” sends cases to {token.team}. Add {recipient} to that team, "
            "or revoke the token."
        )
    # Jobs come first in the lock order.
    Job.objects.filter(owner=user).update(owner=recipient)
    for rows in research:
        rows.update(owner=recipient)
    device_tokens.filter(team=None).update(team=team)
    device_tokens.update(user=recipient)
    values = {
        "original_owner": Coalesce("original_owner", "owner"),
        "owner": recipient,
        "team": team,
    }
    batches.update(**values)
    case_count = filter_private_cases(user).update(**values, **build_change_fields())
    record_event(admin, "user.transferred", user, recipient=recipient, team=team, cases=case_count)
    return case_count
