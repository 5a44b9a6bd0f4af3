from __future__ import annotations

from django.db import models
from django.db.models import Q

from classifier_core.datasets.contributed import NAME_PREFIX
from webapp import storage
from webapp.accounts.models import Team, User
from webapp.datasets.models import Dataset
from webapp.predictions.models import Case


class ContributionPolicy(models.Model):
    """Who, besides its editors, may contribute to a dataset. Without a row, nobody may."""

    dataset = models.OneToOneField(Dataset, models.CASCADE, related_name="contribution_policy")
    is_open_to_everyone = models.BooleanField(default=False)
    teams = models.ManyToManyField(Team, related_name="+")

    def __str__(self) -> str:
        return f"Contribution policy of dataset {self.dataset_id}"


def generate_source_name() -> str:
    return f"{NAME_PREFIX}{storage.generate_name()[:16]}"


class ContributionQuerySet(models.QuerySet["Contribution"]):
    def filter_active(self) -> ContributionQuerySet:
        return self.filter(is_withdrawn=False)

    def filter_withdrawable(self, user: User) -> ContributionQuerySet:
        """Return the rows of ``user``, of their teams and of their cases; for an admin, all."""
        if user.is_admin:
            return self.filter_active()
        teams = list(user.teams.all())
        return self.filter_active().filter(
            Q(user=user) | Q(team__in=teams) | Q(case__owner=user, case__team=None)
        )


class Contribution(models.Model):
    """The link from a case to its copy in a dataset. Nothing in the dataset refers to it.

    The JSON fields are keyed by ``format_box_key`` for a field's objects, or else by "".
    """

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="contributions")
    #: Null once the case is deleted or has expired.
    case = models.ForeignKey(Case, models.SET_NULL, null=True, related_name="contributions")
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    team = models.ForeignKey(Team, models.SET_NULL, null=True, related_name="+")
    #: The copy's ``ImageFile.name``.
    source_name = models.CharField(max_length=40, default=generate_source_name)
    #: The keyed hash of the case's reference; empty without one.
    group_key = models.CharField(max_length=40, blank=True, db_index=True)
    #: The ``ReviewedLabel`` that each contributed image should have, as a list, or null.
    labels = models.JSONField()
    #: The value of ``labels`` that the dataset's revision reflects.
    applied_labels = models.JSONField(default=dict)
    #: The ``Item.id`` of each processed image. Null if it was a duplicate or unreadable.
    image_ids = models.JSONField(default=dict)
    #: Whether ``labels`` differs from ``applied_labels``.
    is_pending = models.BooleanField(default=True, db_index=True)
    #: The ``Case.changed_at`` at which ``labels`` was derived.
    case_changed_at = models.DateTimeField()
    #: The row is deleted when the erasure of its images starts.
    is_withdrawn = models.BooleanField(default=False, db_index=True)

    objects = ContributionQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["dataset", "case"], name="one_contribution_per_case")
        ]

    def __str__(self) -> str:
        return f"Contribution {self.pk}"

    @property
    def image_count(self) -> int:
        """The number of images that it added to the dataset."""
        return sum(map(bool, self.image_ids.values()))
