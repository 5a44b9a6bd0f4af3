"""Keep the files of runs and external validations consistent with the rows that they depend on."""

from collections.abc import Collection
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models.signals import post_delete, post_save, pre_delete
from django.dispatch import receiver

from webapp import storage
from webapp.datasets.models import Dataset
from webapp.registry.models import ModelVersion
from webapp.runs.external_validation.files import redact_external_validations
from webapp.runs.models import Evaluation, Run, VersionComparison
from webapp.runs.services import downloads, model_files


@receiver(post_delete, sender=Run)
def delete_run_files(instance: Run, **kwargs: Any) -> None:
    own_cache = [instance.features_directory] if instance.is_combined else []
    instance.cancel_job_and_delete_files(instance.directory, *own_cache)


@receiver(pre_delete, sender=Dataset)
def delete_combined_runs(instance: Dataset, **kwargs: Any) -> None:
    """Delete other datasets' runs whose snapshots list this one's images."""
    instance.combined_runs.all().delete()


@receiver(post_delete, sender=Evaluation)
def delete_external_validation_files(instance: Evaluation, **kwargs: Any) -> None:
    instance.cancel_job_and_delete_files()
    if path := instance.details_path:
        storage.delete_on_commit(path)


@receiver(post_delete, sender=VersionComparison)
def cancel_comparison_job(instance: VersionComparison, **kwargs: Any) -> None:
    instance.cancel_job_and_delete_files()


@receiver(pre_delete, sender=Dataset)
def redact_dataset_validations(instance: Dataset, **kwargs: Any) -> None:
    redact_external_validations(instance)
    instance.evaluations.update(dataset_name="")


@receiver(post_save, sender=ModelVersion)
def delete_outdated_result(
    instance: ModelVersion, update_fields: Collection[str] | None, **kwargs: Any
) -> None:
    """Delete a prepared result.zip, which quotes the target error, when that changes."""
    if "target_error" in (update_fields or ()) and instance.run:
        downloads.delete_result_downloads(instance.run)


@receiver(post_delete, sender=ModelVersion)
def delete_model_copy(instance: ModelVersion, **kwargs: Any) -> None:
    """Delete the copy of the model in its run's directory, and the prepared result.zip."""
    if run := Run.objects.filter(pk=instance.run_id or 0).first():
        # The report reverts to the training target error, which the download may contradict.
        transaction.on_commit(partial(downloads.delete_result_downloads, run))
        transaction.on_commit(partial(model_files.delete_run_model, run))
