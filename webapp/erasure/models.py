from __future__ import annotations

from pathlib import Path

from django.db import models

from webapp.datasets.models import Dataset


class Erasure(models.Model):
    """One confirmed erasure. The row never identifies the patient."""

    class Kind(models.TextChoices):
        MARGINS = "margins"
        PATIENT = "patient"

    class State(models.TextChoices):
        REQUESTED = "requested"
        #: The current revision and the runs no longer refer to the erased data.
        UNLINKED = "unlinked"
        PURGED = "purged"

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="erasures")
    user = models.ForeignKey("accounts.User", models.SET_NULL, null=True, related_name="+")
    kind = models.CharField(max_length=10, choices=Kind)
    state = models.CharField(max_length=10, choices=State, default=State.REQUESTED)
    created_at = models.DateTimeField(auto_now_add=True)
    #: The models that were trained on the erased pixels.
    versions = models.ManyToManyField("registry.ModelVersion", related_name="+")
    #: The models whose files could not be read at the time.
    unchecked_versions = models.ManyToManyField("registry.ModelVersion", related_name="+")

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Erasure {self.pk}"

    @classmethod
    def find_pending(cls, dataset: Dataset) -> Erasure | None:
        return cls.objects.filter(dataset=dataset).exclude(state=cls.State.PURGED).first()

    @property
    def selection_path(self) -> Path:
        """The `PatientSelection`, which exists until the erasure is complete."""
        return self.dataset.directory / "erasure" / "request.json"
