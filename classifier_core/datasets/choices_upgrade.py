"""Convert format-1 choices, which record neither their label source nor what was inferred."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from classifier_core.datasets.choices import Choices, Inferences
from classifier_core.datasets.interpretation import pin_choices
from classifier_core.datasets.scan import Scan
from classifier_core.errors import DatasetError

_UNPINNED = ("none", "boxes")


def upgrade_choices(
    scan: Scan, choices: Choices, import_report: Mapping[str, Any], key: bytes
) -> Choices:
    """Pin the sources in the stored ``import_report``, and bind the edits to them."""
    # Under a wrong match_column, the stored sources and classes are not the intended ones.
    is_reliable = choices.match_column == "auto"
    pins = {
        name: import_report[name]
        for name in ("label_from", "group_from")
        if is_reliable and getattr(choices, name) == "auto" and import_report[name] not in _UNPINNED
    }
    choices = choices.replace_fields(
        edits_source=import_report["label_from"] if is_reliable else None,
        inferred=Inferences(**pins, last_joint_upload_index=scan.upload_count - 1),
    )
    # The page on which to correct the choices must open even if they are no longer accepted.
    with suppress(DatasetError):
        choices = pin_choices(scan, choices, key=key)
    if is_reliable and choices.source_labels is not None:
        # Format 1 also recorded intermediate names, which would capture images added under them.
        labels = set(choices.source_labels)
        names = {read: name for read, name in choices.class_names.items() if read in labels}
        choices = choices.replace_fields(class_names=names)
    return choices
