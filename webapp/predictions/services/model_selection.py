"""Store and restore each user's selected model version and team."""

from collections.abc import Sequence

from webapp.accounts.models import Team, User
from webapp.parsing import parse_whole_number
from webapp.predictions.models import Case, ChosenModel
from webapp.registry.models import ModelVersion, Status


def save_selection(user: User, version: ModelVersion) -> None:
    choice = {"model_id": version.model_id, "number": version.number}
    if not ChosenModel.objects.filter(user=user, **choice).exists():
        ChosenModel.objects.update_or_create(user=user, defaults=choice)


def find_successor(version_id: str) -> ModelVersion | None:
    """Return the approved version of the same model, if ``version_id`` names a retired one."""
    if (pk := parse_whole_number(version_id)) is None:
        return None
    approved = ModelVersion.objects.filter_approved().with_names()
    return approved.filter(model__versions=pk, model__versions__status=Status.RETIRED).first()


def get_default_version(user: User, usable_versions: Sequence[ModelVersion]) -> ModelVersion | None:
    """Return the user's last choice, or else the approved version of the same model.

    Returns None if neither is in ``usable_versions``: another model would predict unrelated
    classes. Only a user with no stored selection gets the first approved version.
    """
    approved = [version for version in usable_versions if version.status == Status.APPROVED]
    selection = ChosenModel.objects.filter(user=user).first()
    if selection is None:
        return next(iter(approved or usable_versions), None)
    candidates = [
        version for version in usable_versions if version.number == selection.number
    ] + approved
    return next((version for version in candidates if version.model_id == selection.model_id), None)


def get_default_team(user: User, teams: Sequence[Team]) -> Team | None:
    """Return the one of ``teams`` to which ``user`` last submitted, or else the first."""
    if len(teams) < 2:
        return next(iter(teams), None)
    latest = Case.objects.filter(owner=user, team__in=teams).values_list("team", flat=True).first()
    return next((team for team in teams if team.pk == latest), teams[0])
