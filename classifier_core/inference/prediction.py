"""The schema of a model's prediction for one image."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from classifier_core.formatting import format_list

Outcome = Literal["answered", "unsure", "unfamiliar", "unreadable"]
_MAX_EXCLUDED_NAMES = 6


class DetectedObject(BaseModel):
    box: tuple[int, int, int, int] = Field(description="x0, y0, x1, y1, in pixels.")
    outcome: Outcome
    label: str | None
    probability: float | None = Field(description="Of the likeliest class.")
    probabilities: dict[str, float] | None = Field(
        default=None, description="If answered or unsure."
    )


class ScreeningResult(BaseModel):
    result: Literal["refer", "no_sign"]
    positive_classes: list[str]
    probability: float = Field(description="Of any positive class, at the clinic's prevalence.")

    def describe_result(self) -> str:
        """Return "Refer: possible a or b" or "No sign of a or b"."""
        names = format_list(self.positive_classes, "or")
        return f"Refer: possible {names}" if self.result == "refer" else f"No sign of {names}"


class Prediction(BaseModel):
    outcome: Outcome
    #: None unless ``outcome`` is "answered", and always None for a whole field.
    label: str | None = None
    probabilities: dict[str, float] | None = None
    #: The classes that are not excluded, most likely first. None without ``probabilities``, and
    #: for a model that has no calibration data.
    prediction_set: list[str] | None = None
    #: Set by a screening model, for which ``label`` is the likeliest class that fits this result.
    screening: ScreeningResult | None = None
    #: Set by a multi-label model: each finding's own probability. They need not sum to 1.
    findings: dict[str, float] | None = None
    #: Why there is no label, in plain words.
    reason: str | None = None
    note: str | None = None

    #: The rest is for whole fields only.
    objects: list[DetectedObject] | None = None
    counts: dict[str, int] | None = None
    #: Objects that were found but given no label. They are in no count.
    unsure_count: int | None = None
    #: True if the boxes are guesses, which someone must confirm before anything is counted.
    proposed: bool | None = None

    @classmethod
    def from_read_error(cls, reason: str) -> "Prediction":
        return cls(outcome="unreadable", reason=reason)

    def add_note(self, note: str | None) -> "Prediction":
        """Return a copy with ``note`` appended to any existing note."""
        if note is None:
            return self
        return self.model_copy(update={"note": f"{self.note} {note}" if self.note else note})

    def as_dict(self) -> dict[str, Any]:
        field_keys = {"objects", "counts", "unsure_count", "proposed"}
        excluded_keys = field_keys if self.objects is None else set()
        if self.findings is None:
            excluded_keys.add("findings")
        return self.model_dump(mode="json", exclude=excluded_keys)


def describe_frame_choice(count: int) -> str | None:
    """Return a note for a file of ``count`` frames, or None if it has only one."""
    return f"This file holds {count} frames; the middle one was classified." if count > 1 else None


def describe_prediction_set(prediction_set: Sequence[str], classes: Sequence[str]) -> str:
    """Return a sentence such as "Bacterial or viral; normal is ruled out", without a full stop."""
    excluded = [name for name in classes if name not in prediction_set]
    if not excluded:
        return "No class is ruled out"
    possible = format_list(prediction_set, "or")
    # Capitalizing a name such as "pT1" would change its meaning.
    if prediction_set[0].islower():
        possible = possible[0].upper() + possible[1:]
    if len(excluded) > _MAX_EXCLUDED_NAMES:
        return f"{possible}; the other {len(excluded)} classes are ruled out"
    # Without quotation marks, "no finding is ruled out" would say the opposite.
    excluded = [
        f"“{name}”" if name.lower().startswith(("no ", "not ", "none")) else name
        for name in excluded
    ]
    return f"{possible}; {format_list(excluded)} {'is' if len(excluded) == 1 else 'are'} ruled out"
