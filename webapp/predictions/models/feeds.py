"""The tables and the values by which the feeds report changes."""

from __future__ import annotations

from typing import Any

from django.db import models
from django.utils import timezone

from webapp.accounts.models import Team, User
from webapp.predictions.models.requests import OwnedQuerySet


def build_change_fields() -> dict[str, Any]:
    """Return the values that an UPDATE of cases must include for the feeds to report it."""
    return {**build_specimen_change_fields(), "change_number": None}


def build_specimen_change_fields() -> dict[str, Any]:
    """Return those values for a change that only the specimen feed must report."""
    return {"changed_at": timezone.now(), "specimen_change_number": None}


class CaseDeletion(models.Model):
    """The tombstone of a case that a user deleted, for the case feed. It holds only ids."""

    case_id = models.BigIntegerField()
    owner = models.ForeignKey(User, models.CASCADE, related_name="+")
    team = models.ForeignKey(Team, models.CASCADE, null=True, related_name="+")
    token = models.ForeignKey("api.Token", models.SET_NULL, null=True, related_name="+")
    changed_at = models.DateTimeField(default=timezone.now)
    change_number = models.BigIntegerField(null=True, db_index=True)

    objects = OwnedQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Deletion of case {self.case_id}"


class ChangeCounter(models.Model):
    """The highest change number assigned, in a single row, whose lock orders the assignments."""

    value = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return str(self.value)
