"""What cases and batches share, and the batch itself."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.models import Q
from django.urls import reverse

from webapp.accounts.models import Team, User
from webapp.registry.models import ModelVersion
from webapp.runs.external_validation.summary import (
    ExternalValidationSummary,
    list_external_validations,
)

if TYPE_CHECKING:
    from classifier_core.inference.card import Card


MAX_REFERENCE_LENGTH = 255


class OwnedQuerySet(models.QuerySet[Any]):
    def visible_to(self, user: User) -> OwnedQuerySet:
        """Return the private rows of ``user`` and the rows of their teams, also for an admin."""
        # A list and not a subquery, so that a user without a team has a query on one index.
        return self.filter(Q(owner=user, team=None) | Q(team__in=list(user.teams.all())))


class DeletedVersion(models.Model):
    """The scores and warnings of a deleted model version, kept while it has cases or batches."""

    intended_use = models.TextField(blank=True)
    is_synthetic = models.BooleanField(default=False)
    #: The fields of each ``ExternalValidationSummary``.
    external_validations = models.JSONField(default=list)
    #: The deployed card. Null if the release that deleted the version did not keep it.
    card_json = models.JSONField(null=True)

    def __str__(self) -> str:
        return f"Deleted version {self.pk}"

    @property
    def card(self) -> Card | None:
        from classifier_core.inference.card import Card

        return Card.from_stored(self.card_json) if self.card_json else None


class PredictionRequest(models.Model):
    """The fields that ``Case`` and ``Batch`` share."""

    owner = models.ForeignKey(User, models.PROTECT)
    #: The submitter, if a transfer has changed ``owner``.
    original_owner = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    #: If set, exactly its members have access. Otherwise only ``owner`` has.
    team = models.ForeignKey(Team, models.PROTECT, null=True)
    version = models.ForeignKey(ModelVersion, models.SET_NULL, null=True)
    #: Replaces ``version`` when that is deleted. Null for deletions under data format 1.
    deleted_version = models.ForeignKey(DeletedVersion, models.PROTECT, null=True)
    #: The version's title at submission. It outlives the version.
    model_title = models.CharField(max_length=100)
    #: Whether each of the model's training specimens carried a single label.
    gives_verdicts = models.BooleanField()
    job = models.OneToOneField("jobs.Job", models.SET_NULL, null=True, related_name="+")
    #: Names the case or specimen. Images that share one are summarised together.
    reference = models.CharField(max_length=MAX_REFERENCE_LENGTH, blank=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    objects = OwnedQuerySet.as_manager()

    class Meta:
        abstract = True

    @property
    def submitter(self) -> User:
        return self.original_owner or self.owner

    @property
    def intended_use(self) -> str:
        version = self.version or self.deleted_version
        return version.intended_use if version else ""

    @property
    def is_synthetic(self) -> bool:
        """Whether the model was trained on synthetic data."""
        version = self.version or self.deleted_version
        return version is not None and version.is_synthetic

    @cached_property
    def card(self) -> Card | None:
        version = self.version or self.deleted_version
        return version.card if version else None

    @cached_property
    def external_validations(self) -> list[ExternalValidationSummary]:
        """The model's external validations, worst first."""
        if self.version:
            summaries = list_external_validations(self.version)
        else:
            stored = self.deleted_version.external_validations if self.deleted_version else []
            summaries = [ExternalValidationSummary(**fields) for fields in stored]
        return sorted(summaries, key=lambda summary: summary.balanced_accuracy)


class Batch(PredictionRequest):
    """An upload of many images, each of which becomes a ``Case``."""

    upload = models.ForeignKey("uploads.Upload", models.SET_NULL, null=True)
    #: If True, each image's reference is the path of its directory in the upload.
    by_folder = models.BooleanField(default=False)
    classes = models.JSONField()
    #: The number of processed files, including ignored ones, and their fraction of the upload.
    files_done = models.PositiveIntegerField(default=0)
    share_done = models.FloatField(default=0)
    ignored = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["-pk"]
        default_related_name = "batches"

    def __str__(self) -> str:
        return f"Batch {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("predictions:batch", args=[self.pk])
