from webapp.predictions.models.cases import MAX_NAME_LENGTH, NONE_OF_THESE, Case
from webapp.predictions.models.feeds import (
    CaseDeletion,
    ChangeCounter,
    build_change_fields,
    build_specimen_change_fields,
)
from webapp.predictions.models.preferences import ChosenModel, Retention
from webapp.predictions.models.requests import (
    MAX_REFERENCE_LENGTH,
    Batch,
    DeletedVersion,
    OwnedQuerySet,
    PredictionRequest,
)

__all__ = [
    "MAX_NAME_LENGTH",
    "MAX_REFERENCE_LENGTH",
    "NONE_OF_THESE",
    "Batch",
    "Case",
    "CaseDeletion",
    "ChangeCounter",
    "ChosenModel",
    "DeletedVersion",
    "OwnedQuerySet",
    "PredictionRequest",
    "Retention",
    "build_change_fields",
    "build_specimen_change_fields",
]
