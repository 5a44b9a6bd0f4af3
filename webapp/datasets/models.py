"""A dataset's row stores its permissions and its current revision key. The content is in files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django.urls import reverse
from django.utils import timezone

from classifier_core import datasets as core
from classifier_core.datasets import PixelStore
from classifier_core.datasets.choices import MAX_CLASS_NAME, Author
from classifier_core.datasets.class_mapping import map_class_names
from classifier_core.errors import DatasetError
from classifier_core.text import format_count
from webapp import storage
from webapp.accounts.models import User
from webapp.datasets.revisions import Revision
from webapp.jobs import lifecycle
from webapp.jobs.models import ACTIVE_STATUSES, Job, Status
from webapp.uploads.models import Upload

Result = TypeVar("Result")


class OwnedJobModel(models.Model):
    """A row that belongs to a user and whose content a background job produces."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="+")
    job = models.OneToOneField(Job, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True

    @property
    def status(self) -> str:
        return self.job.status if self.job else Status.FAILED

    @property
    def done(self) -> bool:
        return self.status == Status.DONE

    def cancel_job_and_delete_files(self, *directories: Path) -> None:
        """Cancel the job of a deleted row, and delete ``directories`` on commit."""
        if job := Job.objects.filter(pk=self.job_id or 0).first():
            lifecycle.cancel_job(job)
        storage.delete_on_commit(*directories)


class DatasetQuerySet(models.QuerySet["Dataset"]):
    def editable_by(self, user: User) -> DatasetQuerySet:
        if not user.can_research:
            return self.none()
        return self.all() if user.is_admin else self.filter(owner=user)

    def visible_to(self, user: User) -> DatasetQuerySet:
        if user.is_admin or not user.can_research:
            return self.editable_by(user)
        return self.filter(Q(owner=user) | Q(pk__in=user.shared_datasets.values("pk")))

    def filter_imported(self) -> DatasetQuerySet:
        return self.exclude(revision_key="")

    def filter_failed_imports(self) -> DatasetQuerySet:
        """Select the datasets whose first import failed or was cancelled. They hold no file."""
        return self.filter(revision_key="").exclude(job__status__in=ACTIVE_STATUSES)


class Dataset(OwnedJobModel):
    name = models.CharField(max_length=120)
    synthetic = models.BooleanField(default=False)
    #: These users may view and train. Only the owner and admins edit, share and delete.
    shared_with = models.ManyToManyField(User, related_name="shared_datasets")
    #: Whether those users may also label the images that have no label.
    colleagues_can_label = models.BooleanField(default=False)
    #: The uploaded files, until their import ends.
    upload = models.ForeignKey(Upload, models.SET_NULL, null=True)
    #: Whether the next job retains unused table columns until ``table_expires_at``.
    keep_table = models.BooleanField(default=True)
    #: When the unused table columns will be deleted; None if there are none.
    table_expires_at = models.DateTimeField(null=True)
    #: The directory name of the current revision; empty until the first import has finished.
    revision_key = models.CharField(max_length=32, blank=True)
    image_count = models.PositiveIntegerField(default=0)
    class_count = models.PositiveIntegerField(default=0)
    #: The number of patients or specimens.
    group_count = models.PositiveIntegerField(default=0)
    margins = models.JSONField(default=dict)
    #: Includes deleted runs, since the methods paragraph reports how many were tried.
    runs_started = models.PositiveIntegerField(default=0)

    objects = DatasetQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("datasets:detail", args=[self.pk])

    def is_editable_by(self, user: User) -> bool:
        return user.is_admin or self.owner_id == user.pk

    def is_labellable_by(self, user: User) -> bool:
        return self.is_editable_by(user) or (
            self.colleagues_can_label
            and Dataset.objects.visible_to(user).filter(pk=self.pk).exists()
        )

    @property
    def directory(self) -> Path:
        return settings.DATA_DIR / "datasets" / str(self.pk)

    @property
    def edit_path(self) -> Path:
        """The file that holds the choices of a queued edit job."""
        return self.directory / "edit" / "choices.json"

    @property
    def edit_history_path(self) -> Path:
        """The file that holds the history of a queued edit job."""
        return self.edit_path.with_name("history.json")

    @property
    def cache_directory(self) -> Path:
        return settings.DATA_DIR / "cache" / "datasets" / str(self.pk)

    @property
    def features_directory(self) -> Path:
        return self.cache_directory / "features"

    @property
    def thumbnails_directory(self) -> Path:
        return self.cache_directory / "thumbnails"

    @property
    def store(self) -> PixelStore:
        return PixelStore(self.directory / "pixels")

    @property
    def revision(self) -> Revision:
        return Revision(self.directory / "revisions" / self.revision_key, self.store)

    def read_revision(self, reader: Callable[[Revision], Result]) -> Result:
        """Return ``reader(revision)``, retrying once if a concurrent edit replaced the revision."""
        try:
            return reader(self.revision)
        except FileNotFoundError:
            try:
                self.refresh_from_db()
            except Dataset.DoesNotExist:
                raise DatasetError("This dataset has been deleted. Choose another.") from None
            vars(self).pop("overview", None)
            return reader(self.revision)

    @cached_property
    def overview(self) -> dict[str, Any]:
        return self.read_revision(Revision.read_overview)

    @property
    def classes(self) -> list[str]:
        return [entry["name"] for entry in self.overview["classes"]]

    def map_class_names(self, snapshot: core.Dataset) -> dict[str, str]:
        """Map each class of a run's ``snapshot`` to its current name."""
        labels = self.read_revision(Revision.read_choices).labels_by_image_id
        return map_class_names(snapshot, self.read_revision(Revision.read_contents), labels)

    @property
    def recently_stopped(self) -> bool:
        """Whether the last job failed or was cancelled within the last ten minutes."""
        finished = self.job.finished if self.job and not self.done else None
        return finished is not None and timezone.now() - finished < timedelta(minutes=10)

    def describe_deletion(self, user: User) -> str:
        """Return the question that ``user`` confirms before the dataset is deleted."""
        sentences = [f"Delete “{self.name}” and its images?"]
        runs = self.runs.model.objects.filter(Q(dataset=self) | Q(pk__in=self.combined_runs.all()))
        for noun, rows in (("run", runs), ("experiment", self.experiments)):
            counts = Counter(rows.values_list("owner__username", flat=True))
            if own_count := counts.pop(user.username, 0):
                sentences.append(f"Your {format_count(own_count, noun)} will be deleted too.")
            sentences += [
                f"{format_count(count, noun)} by {username} will be deleted too."
                for username, count in sorted(counts.items())
            ]
        return " ".join([*sentences, "This cannot be undone."])

    def read_summary(self) -> dict[str, Any]:
        """Return the output of ``patchlens inspect``, or an empty dict before the first import."""
        return self.read_revision(Revision.read_summary) if self.revision_key else {}

    def delete_upload(self) -> None:
        if self.upload_id:
            Upload.objects.filter(pk=self.upload_id).delete()


class PendingLabel(models.Model):
    """A row of the label journal: a label that is saved, and not yet part of a revision."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="pending_labels")
    image_id = models.CharField(max_length=64)
    #: Empty for "cannot tell"; None withdraws the image's label.
    label = models.CharField(max_length=MAX_CLASS_NAME, null=True)  # noqa: DJ001
    #: ``Item.provenance``, with "" for None.
    provenance = models.CharField(max_length=16, blank=True)
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"pending label {self.pk}"

    @property
    def author(self) -> Author:
        return build_author(self.user_id or 0, self.created_at)


def build_author(user_id: int, time: datetime | None = None) -> Author:
    """Return an entry of ``Choices.authors_by_image_id``. ``time`` defaults to now."""
    return user_id, (time or timezone.now()).isoformat(timespec="seconds")


@receiver(post_save, sender=Dataset)
def delete_stale_files(instance: Dataset, created: bool, raw: bool, **kwargs: Any) -> None:
    """Clear the directories of a new row, whose key may once have been another dataset's.

    That happens if the database is older than the files. A ``raw`` row is being restored.
    """
    if created and not raw:
        storage.delete_path(instance.directory)
        storage.delete_path(instance.cache_directory)


@receiver(post_delete, sender=Dataset)
def delete_dataset_files(instance: Dataset, **kwargs: Any) -> None:
    instance.cancel_job_and_delete_files(instance.directory, instance.cache_directory)
    instance.delete_upload()
