"""The values by which the page colours a map, with one entry for each image of the layout."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any

from classifier_core.datasets.dataset import sort_naturally
from classifier_core.datasets.metadata import Value
from classifier_core.datasets.patient_ids import get_patient_id
from classifier_core.labelling.review import METADATA_PREFIX, collect_columns, format_value
from webapp.datasets.services.labels import LabelState
from webapp.labelling.map.storage import Layout

CLASS_COLUMN, PATIENT_COLUMN = "class", "patient"
#: The codes of an image without a value, and of one that is no longer in the dataset.
MISSING, EXCLUDED = -1, -2
#: A numeric column with up to this many values, such as a site's number, gets distinct colours.
_MAX_NUMERIC_CATEGORIES = 8


def collect_colour_columns(state: LabelState, layout: Layout) -> dict[str, Sequence[Value]]:
    """Return each column's values for ``state.items``, by key."""
    uploads = dict(zip(layout.image_ids, layout.uploads, strict=True))
    columns: dict[str, Sequence[Value]] = {CLASS_COLUMN: [item.label for item in state.items]}
    if any(patients := [get_patient_id(item) for item in state.items]):
        columns[PATIENT_COLUMN] = patients
    return columns | collect_columns(state.contents, [uploads.get(i.id) for i in state.items])


def format_column_title(key: str) -> str:
    return key.removeprefix(METADATA_PREFIX) if key.startswith(METADATA_PREFIX) else key.title()


def encode_colouring(state: LabelState, layout: Layout, key: str) -> dict[str, Any]:
    """Return the distinct values of column ``key`` in order, and each image's index among them.

    A column that an edit has reduced to one value has only missing values.
    """
    values = collect_colour_columns(state, layout).get(key, [None] * len(state.items))
    distinct: list[Any] = list(set(values) - {None})
    is_ordered = any(isinstance(value, float | date) for value in distinct[:1])
    if key == CLASS_COLUMN:
        # Includes the empty classes, so that labelling changes no colour.
        distinct = state.class_names
    else:
        distinct = sorted(distinct) if is_ordered else sort_naturally(distinct)
    codes: dict[Value, int] = {value: code for code, value in enumerate(distinct)}
    indices = map(state.indices.get, layout.image_ids)
    return {
        "names": list(map(format_value, distinct)),
        "is_continuous": is_ordered and len(distinct) > _MAX_NUMERIC_CATEGORIES,
        "codes": [EXCLUDED if i is None else codes.get(values[i], MISSING) for i in indices],
    }
