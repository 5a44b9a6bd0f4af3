"""Select what to compare, and start or reuse the comparison."""

from django.db import transaction

from classifier_core.errors import PatchlensError
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.jobs import lifecycle
from webapp.registry.models import ModelVersion
from webapp.runs.models import Evaluation, VersionComparison


def find_default_dataset(
    user: User, candidate: ModelVersion, baseline: ModelVersion
) -> Dataset | None:
    """Return the training dataset of either version, or else one that either was validated on."""
    validations = Evaluation.objects.filter(version__in=[candidate, baseline])
    ids = [
        candidate.dataset_id,
        baseline.dataset_id,
        *validations.values_list("dataset", flat=True),
    ]
    datasets = Dataset.objects.visible_to(user).filter_imported().in_bulk(filter(None, ids))
    return next((datasets[pk] for pk in ids if pk in datasets), None)


def find_comparison(
    candidate: ModelVersion, baseline: ModelVersion, dataset: Dataset
) -> VersionComparison | None:
    """Return the comparison, unless the dataset or a target error has changed since it started."""
    if dataset.pending_labels.exists():
        return None
    return VersionComparison.objects.filter(
        candidate=candidate,
        baseline=baseline,
        dataset=dataset,
        inputs_key=_build_inputs_key(candidate, baseline, dataset),
    ).first()


def start_comparison(
    user: User, candidate: ModelVersion, baseline: ModelVersion, dataset: Dataset
) -> VersionComparison:
    """Return the current comparison, or enqueue a new one in place of an outdated or failed one."""
    if candidate == baseline:
        raise PatchlensError("A version cannot be compared with itself. Choose another.")
    editing.check_ready(dataset)
    with transaction.atomic():
        dataset = Dataset.objects.select_for_update().get(pk=dataset.pk)
        current = find_comparison(candidate, baseline, dataset)
        if current and current.job and (current.done or current.job.active):
            return current
        subjects = {"candidate": candidate, "baseline": baseline, "dataset": dataset}
        VersionComparison.objects.filter(**subjects).delete()
        comparison = VersionComparison.objects.create(
            owner=user, inputs_key=_build_inputs_key(candidate, baseline, dataset), **subjects
        )
        lifecycle.enqueue_job("comparison", comparison, user)
        record_event(user, "model.compared", candidate, baseline=baseline, dataset=dataset)
    return comparison


def _build_inputs_key(candidate: ModelVersion, baseline: ModelVersion, dataset: Dataset) -> str:
    return f"{dataset.revision_key} {candidate.target_error} {baseline.target_error}"
