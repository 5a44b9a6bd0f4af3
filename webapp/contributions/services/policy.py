"""Which datasets a user may contribute to."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import Q

from webapp.accounts.models import Team, User
from webapp.audit.services import record_event
from webapp.contributions.models import ContributionPolicy
from webapp.datasets.models import Dataset, DatasetQuerySet


def filter_target_datasets(user: User) -> DatasetQuerySet:
    """Return the user's own datasets, and those that their owners opened to the user."""
    policies = ContributionPolicy.objects.filter(
        Q(is_open_to_everyone=True) | Q(teams__members=user)
    )
    editable = Dataset.objects.editable_by(user)
    return Dataset.objects.filter_imported().filter(
        Q(pk__in=policies.values("dataset")) | Q(pk__in=editable.values("pk"))
    )


def list_viewers(dataset: Dataset) -> list[str]:
    """Return the usernames of those who can see the images of ``dataset``, besides admins."""
    return [dataset.owner.username, *sorted(user.username for user in dataset.shared_with.all())]


@transaction.atomic
def set_policy(user: User, dataset: Dataset, *, everyone: bool, teams: Iterable[Team]) -> None:
    """Replace who may contribute to ``dataset``. Earlier contributions stay."""
    policy, _ = ContributionPolicy.objects.update_or_create(
        dataset=dataset, defaults={"is_open_to_everyone": everyone}
    )
    policy.teams.set(teams)
    record_event(
        user, "dataset.contributors_changed", dataset, everyone=everyone, teams=policy.teams.count()
    )
