"""An experiment's row. Its design, snapshot and results are in its directory."""

from __future__ import annotations

import uuid
from pathlib import Path
from typing import Any

from django.db import models
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.urls import reverse

from classifier_core import runs as core
from webapp.accounts.models import User
from webapp.datasets.models import Dataset, OwnedJobModel
from webapp.runs.models import MAX_NAME_LENGTH

ARCHIVE_NAME = "experiment.zip"


class ExperimentQuerySet(models.QuerySet["Experiment"]):
    def visible_to(self, user: User) -> ExperimentQuerySet:
        return self.filter(dataset__in=Dataset.objects.visible_to(user))


class Experiment(OwnedJobModel):
    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="experiments")
    #: The name of the experiment's directory, which is written before the row exists.
    key = models.UUIDField(default=uuid.uuid4)
    #: The dataset's revision when the experiment started.
    revision_key = models.CharField(max_length=32)
    #: The user's name for it, or else the title of its design.
    name = models.CharField(max_length=MAX_NAME_LENGTH)
    #: An ``ExperimentSettings``.
    settings = models.JSONField()
    variant_count = models.PositiveIntegerField()

    objects = ExperimentQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.name} (experiment {self.pk})"

    def get_absolute_url(self) -> str:
        return reverse("experiments:detail", args=[self.pk])

    def is_deletable_by(self, user: User) -> bool:
        return self.owner_id == user.pk or self.dataset.is_editable_by(user)

    @property
    def directory(self) -> Path:
        # Not through self.dataset, which is gone by the time that a cascade removes the files.
        return Dataset(pk=self.dataset_id).directory / "experiments" / self.key.hex

    @property
    def core_run(self) -> core.Experiment:
        """The ``classifier_core`` experiment in ``directory``, which is a kind of run."""
        return core.Experiment(self.directory, self.dataset.store, self.dataset.features_directory)

    @property
    def archive_path(self) -> Path:
        return self.core_run.results_directory.with_name(ARCHIVE_NAME)


@receiver(post_delete, sender=Experiment)
def delete_experiment_files(instance: Experiment, **kwargs: Any) -> None:
    instance.cancel_job_and_delete_files(instance.directory)
