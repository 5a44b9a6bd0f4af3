"""The rows through which a dataset's cache files have jobs, and the labels that a review kept."""

from __future__ import annotations

from typing import Any

from django.db import models
from django.db.models.signals import post_delete
from django.dispatch import receiver

from webapp.accounts.models import User
from webapp.datasets.models import Dataset
from webapp.jobs import lifecycle
from webapp.jobs.models import Job


class DatasetJobQuerySet(models.QuerySet[Any]):
    def visible_to(self, user: User) -> DatasetJobQuerySet:
        return self.filter(dataset__in=Dataset.objects.visible_to(user))


class FeatureMatrix(models.Model):
    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="feature_matrices")
    job = models.OneToOneField(Job, models.SET_NULL, null=True, related_name="+")

    objects = DatasetJobQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset"], name="one_matrix_per_dataset")]

    def __str__(self) -> str:
        return f"feature matrix of dataset {self.dataset_id}"


class DatasetMap(models.Model):
    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="maps")
    job = models.OneToOneField(Job, models.SET_NULL, null=True, related_name="+")

    objects = DatasetJobQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset"], name="one_map_per_dataset")]

    def __str__(self) -> str:
        return f"map of dataset {self.dataset_id}"


class KeptLabel(models.Model):
    """A disputed label that a person confirmed. It is not listed as a probable error again."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="kept_labels")
    image_id = models.CharField(max_length=64)
    #: ``Choices.edits_source``. The class is not stored, so that it can be renamed.
    label_source = models.TextField(blank=True)
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["dataset", "image_id", "label_source"], name="one_kept_label_per_image"
            )
        ]

    def __str__(self) -> str:
        return f"kept label in dataset {self.dataset_id}"


@receiver(post_delete, sender=DatasetMap)
@receiver(post_delete, sender=FeatureMatrix)
def cancel_row_job(instance: FeatureMatrix | DatasetMap, **kwargs: Any) -> None:
    if job := Job.objects.filter(pk=instance.job_id or 0).first():
        lifecycle.cancel_job(job)
