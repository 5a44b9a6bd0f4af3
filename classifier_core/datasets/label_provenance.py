"""How each label was obtained, and the label table's columns that record it."""

from collections.abc import Iterable, Mapping
from typing import Literal

from classifier_core.datasets.tables.columns import normalize_heading

#: - "random": entered without a suggestion, for an image of the random test sample.
#: - "entered": entered for an image that the model or the user selected.
#: - "accepted": a model's suggestion that a person accepted, for a new label or a correction.
#: - "undecided": a person could not tell the class, and the image has no label.
#:
#: An imported label has no provenance.
Provenance = Literal["random", "entered", "accepted", "undecided"]
#: These labels are no fair sample to score on.
BIASED_PROVENANCES = ("entered", "accepted")

ORIGIN_HEADING, SAMPLE_HEADING, AUTHOR_HEADING = "label_origin", "label_sample", "labelled_by"
PROVENANCE_HEADINGS = (ORIGIN_HEADING, SAMPLE_HEADING, AUTHOR_HEADING)
SUGGESTION_HEADINGS = ("suggested_label", "probability")
#: The disputed label in a list of label errors. Under "label", that list would be a label table.
CURRENT_LABEL_HEADING = "current_label"

_CELLS: dict[Provenance, tuple[str, str]] = {
    "random": ("entered", "random"),
    "entered": ("entered", "selected"),
    "accepted": ("accepted", "selected"),
    "undecided": ("undecided", ""),
}
_HEADINGS = {
    normalize_heading(heading): heading
    for heading in (
        *PROVENANCE_HEADINGS,
        "labelled_at",
        *SUGGESTION_HEADINGS,
        CURRENT_LABEL_HEADING,
    )
}


def format_provenance(provenance: Provenance | None, label: str | None) -> tuple[str, str]:
    """Return an image's cells under ``ORIGIN_HEADING`` and ``SAMPLE_HEADING``."""
    return _CELLS[provenance] if provenance else ("imported" if label else "", "")


def find_provenance_columns(headings: Iterable[str]) -> dict[str, str]:
    """Map each of ``headings`` that describes how labels were obtained to its standard spelling."""
    found = {
        name: _HEADINGS[key] for name in headings if (key := normalize_heading(name)) in _HEADINGS
    }
    suggestion, probability = SUGGESTION_HEADINGS
    has_suggestions = suggestion in found.values()
    ignored = () if has_suggestions else (probability, CURRENT_LABEL_HEADING)
    return {name: key for name, key in found.items() if key not in ignored}


def parse_provenance(cells: Mapping[str, str | None], label: str | None) -> Provenance | None:
    """Return an image's provenance from its ``cells``, which are keyed by standard heading.

    A label beside a suggestion counts as accepted if it is the same.
    """
    origin, sample, suggestion = (
        (cells.get(heading) or "").casefold()
        for heading in (ORIGIN_HEADING, SAMPLE_HEADING, SUGGESTION_HEADINGS[0])
    )
    if label is None:
        return "undecided" if origin == "undecided" else None
    if (cells.get(CURRENT_LABEL_HEADING) or "").casefold() == label.casefold():
        # The label is older than the suggestion that disputes it.
        suggestion = ""
    if origin == "accepted" or (not origin and suggestion == label.casefold()):
        return "accepted"
    if sample == "random" and not suggestion:
        return "random"
    return "entered" if origin == "entered" or sample == "selected" or suggestion else None
