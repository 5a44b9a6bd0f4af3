from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.urls import reverse

from webapp.accounts.models import User

if TYPE_CHECKING:
    from classifier_core.evaluation.abstention import OperatingPoint
    from classifier_core.inference.card import Card


class NamedModel(models.Model):
    """A model as clinicians and API clients select it. At most one version is approved."""

    name = models.CharField(max_length=80, unique=True)
    intended_use = models.TextField(blank=True, max_length=2000)
    #: Printed reports quote version numbers, so this row outlives its versions to prevent reuse.
    last_number = models.PositiveIntegerField(default=0)
    #: Replaces the name once no version is left. A new model of that name continues the numbering.
    name_digest = models.CharField(max_length=64, blank=True)
    #: Whether the name came from a dataset or file, and not from a user who chose it.
    is_name_generated = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Status(models.TextChoices):
    DRAFT = "draft"
    APPROVED = "approved"
    RETIRED = "retired"


class VersionQuerySet(models.QuerySet["ModelVersion"]):
    def with_names(self) -> VersionQuerySet:
        return self.select_related("model")

    def filter_approved(self) -> VersionQuerySet:
        return self.filter(status=Status.APPROVED)

    def visible_to(self, user: User) -> VersionQuerySet:
        if user.is_admin:
            return self.all()
        if user.can_research:
            return self.filter(Q(status=Status.APPROVED) | Q(owner=user))
        return self.filter_approved()

    def usable_by(self, user: User) -> VersionQuerySet:
        return self.visible_to(user).exclude(status=Status.RETIRED)


class ModelVersion(models.Model):
    """One trained model. It has its own copy of the model file, so it outlives its run."""

    model = models.ForeignKey(NamedModel, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    status = models.CharField(max_length=10, choices=Status, default=Status.DRAFT)
    owner = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    run = models.OneToOneField("runs.Run", models.SET_NULL, null=True, related_name="version")
    #: The training dataset. Unlike ``run``, it stays set when the run is deleted.
    dataset = models.ForeignKey("datasets.Dataset", models.SET_NULL, null=True, related_name="+")
    #: Random, and not the primary key, which the database may assign again.
    file_name = models.CharField(max_length=40)
    #: The name of the dataset, or of the imported file.
    origin = models.CharField(max_length=255)
    #: A copy of the model file's card, so that pages need not load the file.
    card_json = models.JSONField()
    target_error = models.FloatField()
    created_at = models.DateTimeField(auto_now_add=True)
    #: A username and not a foreign key, so that it survives the deletion of the account.
    approved_by = models.CharField(max_length=150, blank=True)
    approved_at = models.DateTimeField(null=True)

    objects = VersionQuerySet.as_manager()

    class Meta:
        ordering = ["model__name", "-number"]
        constraints = [
            models.UniqueConstraint(fields=["model", "number"], name="one_version_per_number"),
            models.UniqueConstraint(
                fields=["model"], condition=Q(status="approved"), name="one_approved_version"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.model.name} v{self.number}"

    def get_absolute_url(self) -> str:
        return reverse("registry:version", args=[self.pk])

    def lock_row(self) -> None:
        """Lock this row alone: the default ordering would join its model, and lock that too."""
        ModelVersion.objects.select_for_update().filter(pk=self.pk).order_by("pk").first()

    @property
    def path(self) -> Path:
        return settings.DATA_DIR / "models" / self.file_name

    @property
    def classes(self) -> list[str]:
        return self.card_json["classes"]

    @property
    def anonymous_title(self) -> str:
        """The title without the model's name, which may derive from a patient's."""
        return f"model {self.model_id} v{self.number}"

    @property
    def is_synthetic(self) -> bool:
        return self.card_json.get("synthetic", False)

    @property
    def intended_use(self) -> str:
        """The model's intended use, then any other that this version was imported or moved with."""
        statements = (self.model.intended_use, self.card_json.get("intended_use", ""))
        return "\n".join(dict.fromkeys(filter(None, statements)))

    @property
    def card(self) -> Card:
        """The deployed card: the file's, with the current target error and intended use."""
        stored = self._stored_card
        abstention = stored.abstention.model_copy(update={"target_error": self.target_error})
        overrides = {"abstention": abstention, "intended_use": self.intended_use}
        return stored.model_copy(update=overrides)

    @cached_property
    def _stored_card(self) -> Card:
        from classifier_core.inference.card import Card

        return Card.from_stored(self.card_json)

    @property
    def operating_point(self) -> OperatingPoint:
        return self.card.abstention.operating_point
