"""Start, resume and delete external validations."""

from django.db import transaction
from django.db.models import QuerySet

from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.datasets.models import Dataset
from webapp.datasets.services import editing
from webapp.jobs import lifecycle
from webapp.registry.models import ModelVersion
from webapp.runs.models import Evaluation


def start_validation(user: User, version: ModelVersion, dataset: Dataset) -> Evaluation:
    """Enqueue the external validation of ``version`` on ``dataset``."""
    editing.publish_pending_labels(dataset)
    with transaction.atomic():
        validation = Evaluation.objects.create(
            owner=user, version=version, dataset=dataset, dataset_name=dataset.name
        )
        lifecycle.enqueue_job("evaluation", validation, user)
        record_event(user, "model.tested", version, dataset=dataset)
    return validation


def list_unresolved_validations(user: User, version: ModelVersion) -> QuerySet[Evaluation]:
    """Return the validations by ``user`` that are waiting for ``resolve_ambiguous_ids``."""
    return _filter_unresolved().filter(version=version, owner=user).exclude(dataset=None)


@transaction.atomic
def resolve_ambiguous_ids(user: User, validation: Evaluation, ids_are_shared: bool) -> None:
    """Record whether equal patient ids denote the same patients, and enqueue the scoring.

    Does nothing if the validation found no ambiguous ids, or if they are already resolved.
    """
    if _filter_unresolved().filter(pk=validation.pk).update(ids_are_shared=ids_are_shared):
        lifecycle.enqueue_job("evaluation", validation, user)
        record_event(
            user,
            "model.tested",
            validation.version,
            dataset=validation.dataset,
            ids_are_shared=ids_are_shared,
        )


@transaction.atomic
def delete_validation(user: User, validation: Evaluation) -> None:
    record_event(user, "model.test-deleted", validation.version, dataset=validation.dataset)
    validation.delete()


def _filter_unresolved() -> QuerySet[Evaluation]:
    return Evaluation.objects.filter(report__has_key="equal_id_count", ids_are_shared=None)
