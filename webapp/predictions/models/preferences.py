"""The selected model of each user, and the site's retention period."""

from __future__ import annotations

from django.db import models

from webapp.accounts.models import User


class ChosenModel(models.Model):
    """The model version that a user last selected, which the Classify page preselects."""

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    #: Null once deleted. The row stays, so that no other model is preselected in its stead.
    model = models.ForeignKey("registry.NamedModel", models.SET_NULL, null=True, related_name="+")
    number = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"{self.model} v{self.number}"


class Retention(models.Model):
    """The retention period of cases, in a single row. With no row, cases never expire."""

    days = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"{self.days} days"
