"""Training runs, their downloads, and external validations."""

from __future__ import annotations

import uuid
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.db import models
from django.urls import reverse

from classifier_core import runs as core
from classifier_core.images.margins import Margins
from classifier_core.runs.combining import CombinedStore
from webapp.accounts.models import User
from webapp.datasets.catalogue import Catalogue
from webapp.datasets.models import Dataset, OwnedJobModel
from webapp.datasets.services.previews import build_margins_query
from webapp.registry.models import ModelVersion

if TYPE_CHECKING:
    from classifier_core.reporting.report import Report

MAX_NAME_LENGTH = 120


class RunQuerySet(models.QuerySet["Run"]):
    def visible_to(self, user: User) -> RunQuerySet:
        datasets = Dataset.objects.visible_to(user)
        hidden_links = Run.other_datasets.through.objects.exclude(dataset__in=datasets)
        return self.filter(dataset__in=datasets).exclude(pk__in=hidden_links.values("run"))


class Run(OwnedJobModel):
    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="runs")
    #: The further sites of a combined run. ``settings["other_datasets"]`` lists their ids too.
    other_datasets = models.ManyToManyField(Dataset, related_name="combined_runs")
    #: The name of the run's directory, which is written before the row exists.
    key = models.UUIDField(default=uuid.uuid4)
    #: The user's name for the run, if any.
    name = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    method = models.CharField(max_length=40)
    method_title = models.CharField(max_length=80)
    settings = models.JSONField()
    #: The settings that differ from the defaults, formatted for display.
    changes = models.TextField(blank=True)
    #: The scores that lists show; empty until the run is done.
    headline = models.JSONField(default=dict)

    objects = RunQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.name or self.method_title} #{self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("runs:detail", args=[self.pk])

    def is_deletable_by(self, user: User) -> bool:
        return self.owner_id == user.pk or self.dataset.is_editable_by(user)

    @property
    def directory(self) -> Path:
        # Not through self.dataset, which is gone by the time that a cascade removes the files.
        return Dataset(pk=self.dataset_id).directory / "runs" / self.key.hex

    @property
    def is_combined(self) -> bool:
        return "other_datasets" in self.settings

    @property
    def features_directory(self) -> Path:
        """A combined run has its own, so that no dataset's cache outlives another's images."""
        dataset = Dataset(pk=self.dataset_id)
        if self.is_combined:
            return dataset.cache_directory / f"features-{self.key.hex}"
        return dataset.features_directory

    @property
    def core_run(self) -> core.Run:
        """The ``classifier_core`` run in ``directory``, which plans and executes the steps."""
        store = self.dataset.store
        if self.is_combined:
            other_stores = [Dataset(pk=pk).store for pk in self.settings["other_datasets"]]
            store = CombinedStore([store, *other_stores])
        return core.Run(self.directory, store, self.features_directory)

    @property
    def results_directory(self) -> Path:
        return self.core_run.results_directory

    @property
    def catalogue(self) -> Catalogue:
        """The scored images with their held-out predictions, by descending confidence."""
        return Catalogue(self.directory / "catalogue.sqlite3")

    @cached_property
    def margins_query(self) -> str:
        """The query string with which an image URL shows the margins that this run used."""
        return build_margins_query(Margins(**self.read_report().cohort.margins or {}))

    def read_report(self) -> Report:
        """Return the report at the target error with which the run's model is deployed."""
        rows = Run.objects.filter(pk=self.pk)
        target_error = rows.values_list("version__target_error", flat=True).first()
        # Another process can save new analyses at any time.
        analyses_path = self.directory / "analyses.json"
        revision = analyses_path.stat().st_mtime_ns if analyses_path.exists() else 0
        report = _read_report(self, self.directory, target_error, revision)
        # Format 1 reports lack this flag. The flag of a dataset never changes.
        if report.format_version == 1 and self.dataset.synthetic:
            return report.model_copy(update={"synthetic": True})
        return report


@lru_cache(maxsize=8)
def _read_report(run: Run, directory: Path, target_error: float | None, revision: int) -> Report:
    """``directory`` is part of the cache key because runs compare equal by primary key alone."""
    return run.core_run.load_report(target_error)


class DownloadQuerySet(models.QuerySet["Download"]):
    def visible_to(self, user: User) -> DownloadQuerySet:
        return self.filter(run__in=Run.objects.visible_to(user))


class Download(OwnedJobModel):
    """A file that a background job builds from a finished run, on request."""

    class Kind(models.TextChoices):
        RESULT = "result.zip"
        FEATURES = "features.csv"
        PACKAGE = "submission.zip"

    run = models.ForeignKey(Run, models.CASCADE, related_name="downloads")
    kind = models.CharField(max_length=20, choices=Kind)

    objects = DownloadQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "kind"], name="one_download_a_kind")]

    def __str__(self) -> str:
        return f"{self.kind} of run {self.run_id}"

    @property
    def path(self) -> Path:
        return self.run.directory / "downloads" / self.kind


class EvaluationQuerySet(models.QuerySet["Evaluation"]):
    def visible_to(self, user: User) -> EvaluationQuerySet:
        if user.is_admin:
            return self.all()
        condition = models.Q(owner=user) | models.Q(dataset__in=Dataset.objects.visible_to(user))
        return self.filter(condition) if user.can_research else self.none()


class Evaluation(OwnedJobModel):
    """An external validation. Its score stays on the model card if its dataset is deleted."""

    version = models.ForeignKey("registry.ModelVersion", models.CASCADE, related_name="evaluations")
    dataset = models.ForeignKey(Dataset, models.SET_NULL, null=True, related_name="evaluations")
    #: Empty once the dataset has been deleted.
    dataset_name = models.CharField(max_length=120, blank=True)
    #: An ``ExternalReport``, without file names and table values.
    report = models.JSONField(default=dict)
    #: The number of images excluded from the score as copies of training images.
    seen_count = models.PositiveIntegerField(default=0)
    #: Whether ids that both datasets contain denote the same patients; None until a user decides.
    ids_are_shared = models.BooleanField(null=True)
    #: The file with the file names and table values, which is deleted with the dataset.
    details_name = models.CharField(max_length=64, blank=True)

    objects = EvaluationQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Test on {self.dataset_name or 'a deleted dataset'}"

    def get_absolute_url(self) -> str:
        return reverse("runs:evaluation", args=[self.pk])

    def is_editable_by(self, user: User) -> bool:
        return user.is_admin or self.owner_id == user.pk

    @property
    def score(self) -> dict[str, Any] | None:
        return self.report.get("test")

    @property
    def details_path(self) -> Path | None:
        if not (self.dataset_id and self.details_name):
            return None
        return Dataset(pk=self.dataset_id).directory / "evaluations" / self.details_name


class VersionComparisonQuerySet(models.QuerySet["VersionComparison"]):
    def visible_to(self, user: User) -> VersionComparisonQuerySet:
        versions = ModelVersion.objects.visible_to(user)
        datasets = Dataset.objects.visible_to(user)
        return self.filter(dataset__in=datasets, candidate__in=versions, baseline__in=versions)


class VersionComparison(OwnedJobModel):
    """Two model versions, scored on the images of ``dataset`` that both held out."""

    candidate = models.ForeignKey(ModelVersion, models.CASCADE, related_name="comparisons")
    baseline = models.ForeignKey(ModelVersion, models.CASCADE, related_name="+")
    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="+")
    #: Changes with the dataset's revision and with either target error.
    inputs_key = models.CharField(max_length=100)
    #: The core's ``VersionComparison``. Null until it is done, and if no image is held out.
    result = models.JSONField(null=True)

    objects = VersionComparisonQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Comparison {self.pk}"
