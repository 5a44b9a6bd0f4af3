"""Give a model version a screening rule, as a new draft."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from webapp import storage
from webapp.accounts.models import User
from webapp.audit.services import record_event
from webapp.registry.models import ModelVersion
from webapp.registry.services.loading import load_version_calibrator
from webapp.registry.services.versions import add_version

if TYPE_CHECKING:
    from classifier_core.evaluation.screening import ScreeningCurve


def load_curve(version: ModelVersion, positive_classes: Sequence[str]) -> ScreeningCurve:
    """Return the operating points for ``positive_classes``. Raises PatchlensError."""
    from classifier_core.inference.screening import build_screening_curve

    calibrator = load_version_calibrator(version)
    return build_screening_curve(version.classes, calibrator, positive_classes)


def create_screening_version(
    source: ModelVersion,
    user: User,
    positive_classes: Sequence[str],
    target_sensitivity: float,
    prevalence: float | None,
) -> ModelVersion:
    """Add a draft that is ``source`` with this rule. Raises PatchlensError."""
    from classifier_core.inference.screening import build_screening_card

    card = build_screening_card(
        source.card,
        load_version_calibrator(source),
        positive_classes,
        target_sensitivity,
        prevalence,
    )
    # The model's own statement must stay editable in one place.
    card.intended_use = source.card_json.get("intended_use", "")
    with storage.open_transaction():
        version = add_version(
            source.model,
            source.path,
            card,
            owner=user,
            origin=source.origin,
            dataset_id=source.dataset_id,
        )
        record_event(
            user,
            "model.screening_set",
            version,
            from_number=source.number,
            target_sensitivity=target_sensitivity,
            prevalence=prevalence,
        )
    return version
