"""One submitted image, with its prediction and its review."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.signals import pre_delete
from django.dispatch import receiver
from django.urls import reverse
from django.utils import timezone

from classifier_core.inference.prediction import (
    ScreeningResult,
    describe_frame_choice,
    describe_prediction_set,
)
from webapp.accounts.models import User
from webapp.jobs.models import ACTIVE_STATUSES
from webapp.predictions.case_states import Outcome, ReviewState, derive_review_state
from webapp.predictions.models.feeds import build_change_fields
from webapp.predictions.models.requests import Batch, DeletedVersion, PredictionRequest
from webapp.predictions.object_reviews import (
    count_object_labels,
    format_box_key,
    iterate_reviewed_objects,
)
from webapp.predictions.probability_vectors import ProbabilityVectorField
from webapp.predictions.text_keys import TextKeyField
from webapp.registry.models import ModelVersion, Status
from webapp.runs.external_validation.summary import (
    serialize_external_validations,
)

MAX_NAME_LENGTH = 255
#: The correction for an image that belongs to no class of the model.
NONE_OF_THESE = "(none of these)"


class Case(PredictionRequest):
    """One submitted image and its prediction."""

    PREDICTION_FIELDS = (
        "outcome",
        "label",
        "probabilities",
        "probability_vector",
        "prediction_set",
        "screening",
        "findings",
        "confidence",
        "reason",
        "model_note",
        "boxes",
        "counts",
        "unsure_count",
        "proposed",
        "target_error",
        "search_text",
        "label_key",
    )

    OBJECT_REVIEW_FIELDS = ("object_reviews", "unreviewed_counts", "corrected_by", "corrected_at")

    batch = models.ForeignKey(Batch, models.CASCADE, null=True)
    token = models.ForeignKey("api.Token", models.SET_NULL, null=True)
    #: The SHA-256 of the Idempotency-Key header, which clients may build from a patient's name.
    idempotency_key = models.CharField(max_length=MAX_NAME_LENGTH, blank=True)
    #: Distinguishes a retry from a different request with the same ``idempotency_key``.
    request_digest = models.CharField(max_length=64, blank=True)
    file = models.CharField(max_length=MAX_NAME_LENGTH)
    #: The path of its files under ``cases/``, without suffix. Empty if it has none.
    image_name = models.CharField(max_length=64, blank=True)
    #: The SHA-256 of the pixel file. Empty for files written under data format 1.
    image_checksum = models.CharField(max_length=64, blank=True)
    #: Both are 0 if the file could not be read.
    width = models.PositiveIntegerField(default=0)
    height = models.PositiveIntegerField(default=0)
    #: More than one if the file was a clip or a stack, of which only the middle frame is kept.
    frames = models.PositiveIntegerField(default=1)
    #: Treat the image as a whole field, overriding ``Model.is_field``.
    as_field = models.BooleanField(default=False)
    #: A cropped field has a smaller area, so it is left out of the mean count per field.
    is_cropped = models.BooleanField(default=False)
    #: The result of ``Model.is_field`` on the image before it was cropped.
    is_cropped_from_field = models.BooleanField(default=False)
    #: The clinician's boxes that the current counts come from. They replace the model's own.
    given_boxes = models.JSONField(null=True)
    #: The boxes of a recount that has not succeeded yet. Until then the earlier counts stay.
    pending_boxes = models.JSONField(null=True)

    #: Empty until a worker has stored the prediction.
    outcome = models.CharField(max_length=10, choices=Outcome, blank=True)
    label = models.TextField(blank=True)
    probabilities = models.JSONField(null=True)
    probability_vector = ProbabilityVectorField(null=True)
    prediction_set = models.JSONField(null=True)
    #: A ``ScreeningResult``.
    screening = models.JSONField(null=True)
    #: For a multi-label model, each finding's probability.
    findings = models.JSONField(null=True)
    #: The screening probability, or else the first of ``ranking``: a column for tables to sort by.
    confidence = models.FloatField(null=True)
    reason = models.TextField(blank=True)
    #: The model's remark on how it read the image, such as that it ignored a display window.
    model_note = models.TextField(blank=True)
    #: For a whole field, the prediction's "objects". Django's manager uses that name.
    boxes = models.JSONField(null=True)
    counts = models.JSONField(null=True)
    unsure_count = models.PositiveIntegerField(null=True)
    proposed = models.BooleanField(null=True)
    #: The version's ``target_error`` at the time of the prediction.
    target_error = models.FloatField(null=True)

    #: The class according to the clinician; equal to ``label`` if they confirmed it.
    correction = models.TextField(blank=True)
    #: For a field, an ``ObjectReview`` by ``format_box_key``. ``counts`` and ``unsure_count``
    #: include them; ``boxes`` keeps the model's labels. Null if there are none.
    object_reviews = models.JSONField(null=True)
    #: The model's own ``counts``. Null unless ``object_reviews`` is set.
    unreviewed_counts = models.JSONField(null=True)
    #: Who stored ``correction`` or the latest of ``object_reviews``, and when.
    corrected_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    corrected_at = models.DateTimeField(null=True)
    #: While these are set, the case can be neither changed nor deleted, except by retention.
    signed_off_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    signed_off_at = models.DateTimeField(null=True)
    #: When its specimen was declared complete. A specimen is open while a case of it has none.
    completed_at = models.DateTimeField(null=True)

    changed_at = models.DateTimeField(default=timezone.now)
    #: Its position in the case feed. Null from a change until ``changes.number_changes`` runs.
    change_number = models.BigIntegerField(null=True, db_index=True)
    #: The same for the specimen feed. The deletion of another case of its specimen resets it too.
    specimen_change_number = models.BigIntegerField(null=True, db_index=True)

    search_text = TextKeyField(default="")
    file_key = TextKeyField(default="")
    reference_key = TextKeyField(default="")
    label_key = TextKeyField(default="")

    class Meta:
        ordering = ["-pk"]
        default_related_name = "cases"
        indexes = [
            models.Index(fields=["owner", "reference"]),
            models.Index(fields=["team", "reference"]),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["token", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="one_case_per_idempotency_key",
            )
        ]

    def __str__(self) -> str:
        # This reaches the audit log, so it holds neither the reference nor the file name.
        return f"Case {self.pk}"

    def save(self, **kwargs: Any) -> None:
        """Save the case, and mark it as changed for the feeds."""
        change_fields = build_change_fields()
        for name, value in change_fields.items():
            setattr(self, name, value)
        if kwargs.get("update_fields"):
            kwargs["update_fields"] = [*kwargs["update_fields"], *change_fields]
        super().save(**kwargs)

    def get_absolute_url(self) -> str:
        return reverse("predictions:case", args=[self.pk])

    @property
    def final_label(self) -> str | None:
        return self.correction or self.label or None

    @property
    def reviewed_objects(self) -> list[dict[str, Any]] | None:
        """``boxes`` with the keys "correction" and "final_label"."""
        if self.boxes is None:
            return None
        return list(iterate_reviewed_objects(self.boxes, self.object_reviews))

    @property
    def model_counts(self) -> dict[str, int] | None:
        return self.unreviewed_counts or self.counts

    def apply_object_reviews(self) -> None:
        """Drop the reviews of boxes that no longer exist, and count again, without saving."""
        keys = {format_box_key(detected["box"]) for detected in self.boxes or []}
        reviews = {key: value for key, value in (self.object_reviews or {}).items() if key in keys}
        self.object_reviews, self.unreviewed_counts = reviews or None, None
        if not reviews:
            self.corrected_by = self.corrected_at = None
        if self.counts is None:
            return
        objects = self.reviewed_objects or []
        self.counts, self.unsure_count = count_object_labels(
            (detected["final_label"] for detected in objects), self.counts
        )
        if reviews:
            model_labels = (detected["label"] for detected in objects)
            self.unreviewed_counts, _ = count_object_labels(model_labels, self.counts)

    @property
    def review_state(self) -> ReviewState:
        return derive_review_state(self)

    @property
    def reviewer(self) -> User | None:
        return self.signed_off_by or self.corrected_by

    @property
    def reviewed_at(self) -> datetime | None:
        return self.signed_off_at or self.corrected_at

    @property
    def pixels_path(self) -> Path:
        if not self.image_name:
            raise FileNotFoundError(f"{self} has no stored image: image_name is empty.")
        return settings.DATA_DIR / "cases" / f"{self.image_name}.pixels"

    @property
    def heat_map_path(self) -> Path:
        return self.pixels_path.with_suffix(".heat.png")

    @property
    def status(self) -> str:
        if self.outcome and self.pending_boxes is None:
            return "done"
        return self.job.status if self.job else "failed"

    @property
    def is_pending(self) -> bool:
        """Whether its first prediction or a recount is queued or running."""
        return self.status in ACTIVE_STATUSES

    @property
    def is_field(self) -> bool:
        return self.boxes is not None

    @property
    def model_in_use(self) -> bool:
        """Whether ``version`` may predict again. A retired version may be faulty."""
        return self.version is not None and self.version.status != Status.RETIRED

    @property
    def is_confirmed(self) -> bool:
        return bool(self.correction) and self.correction == self.label

    @property
    def is_corrected(self) -> bool:
        return bool(self.correction) and not self.is_confirmed

    @property
    def note(self) -> str | None:
        return " ".join(filter(None, (describe_frame_choice(self.frames), self.model_note))) or None

    @property
    def screening_text(self) -> str:
        return ScreeningResult(**self.screening).describe_result() if self.screening else ""

    @property
    def prediction_set_text(self) -> str:
        if not self.prediction_set:
            return ""
        return describe_prediction_set(self.prediction_set, [name for name, _ in self.ranking])

    @property
    def finding_ranking(self) -> list[tuple[str, float]]:
        return sorted((self.findings or {}).items(), key=lambda pair: -pair[1])

    @property
    def ranking(self) -> list[tuple[str, float]]:
        """(class, probability) pairs: ``label`` if any, then the others by descending probability.

        Under a target sensitivity, ``label`` need not be the most probable class.
        """
        pairs = (self.probabilities or {}).items()
        return sorted(pairs, key=lambda pair: (pair[0] != self.label, -pair[1]))


@receiver(pre_delete, sender=ModelVersion)
def record_deleted_version(instance: ModelVersion, **kwargs: Any) -> None:
    # The lock waits for transactions that are adding cases; see ``locking.lock_version``.
    instance.lock_row()
    querysets = [table.objects.filter(version=instance) for table in (Batch, Case)]
    if any(queryset.exists() for queryset in querysets):
        deleted_version = DeletedVersion.objects.create(
            intended_use=instance.intended_use,
            is_synthetic=instance.is_synthetic,
            external_validations=serialize_external_validations(instance),
            card_json=instance.card.model_dump(mode="json"),
        )
        for queryset in querysets:
            queryset.update(deleted_version=deleted_version)
