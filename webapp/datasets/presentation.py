"""Arrange a dataset's overview for the preview and for the list of columns."""

import re
import shlex
from dataclasses import asdict
from typing import Any, NamedTuple

from classifier_core.datasets.audit_issues import SourceOption
from webapp.datasets.revisions import PREVIEW_IMAGES_PER_CLASS

#: Further columns are listed with the less common sources, behind a disclosure.
_MAX_VISIBLE_COLUMNS = 3
_MAX_PREVIEW_CLASSES = 100
#: A whole directory level, or one token of the file name.
_ATOMIC_SOURCE = re.compile(r"(folder|name):(\d+|last)")

#: The fields of a ``SourceOption``.
Option = dict[str, Any]


class SourcePicker(NamedTuple):
    """The selectable sources of one ``Choices`` field."""

    field_name: str
    title: str
    selected: Option | None
    #: The example path, as options and the text between them.
    path_segments: list[Option | str]
    listed_options: list[Option]
    collapsed_options: list[Option]


def build_preview_context(overview: dict[str, Any]) -> dict[str, Any]:
    report, images = overview["import_report"], overview["preview_images"]
    # An earlier release stored only digests.
    images = images or {
        entry["name"]: [
            {"digest": digest} for digest in entry["examples"][:PREVIEW_IMAGES_PER_CLASS]
        ]
        for entry in overview["classes"]
    }
    classes = [
        entry | {"samples": images[entry["name"]]}
        for entry in overview["classes"][:_MAX_PREVIEW_CLASSES]
    ]
    if "" in images:
        classes.append({"name": "", "images": overview["unlabelled"], "samples": images[""]})
    for entry in classes:
        entry["samples"] = list(map(_split_path, entry["samples"]))
    ambiguity = next(iter(report["ambiguities"]), None)
    return {
        "pickers": [
            build_source_picker(report, "label", "Label"),
            build_source_picker(report, "group", "Patient"),
        ],
        "preview_classes": classes,
        "max_class_size": max((entry["images"] for entry in classes), default=1),
        "ambiguity": ambiguity,
        "ambiguity_options": {
            shlex.join(option["flags"]): option for option in (ambiguity or {}).get("options", [])
        },
    }


def build_source_picker(report: dict[str, Any], kind: str, title: str) -> SourcePicker:
    """``kind`` is "label" or "group"."""
    options = {option["value"]: _add_column_name(option) for option in report[f"{kind}_options"]}
    options.setdefault("none", _add_column_name(asdict(SourceOption("none", "Not given"))))
    selected = options.get(report[f"{kind}_from"])
    path, position = report["example_path"], 0
    segments: list[Option | str] = []
    located = [
        o for o in options.values() if o.get("span") and _ATOMIC_SOURCE.fullmatch(o["value"])
    ]
    for option in sorted(located, key=lambda o: (o["span"], o is not selected, o["value"])):
        start, end = option["span"]
        if start >= position:
            segments += [path[position:start], options.pop(option["value"])]
            position = end
    segments.append(path[position:])
    # A column with few values is a likely label, and one with many a likely group.
    columns = sorted(
        (option for option in options.values() if option["column"] and option["examples"]),
        key=lambda o: (
            o is not selected,
            o["count"] < 2,
            o["count"] * (1 if kind == "label" else -1),
        ),
    )[:_MAX_VISIBLE_COLUMNS]
    listed: list[dict[str, Any]] = []
    collapsed: list[dict[str, Any]] = []
    for option in options.values():
        is_common = option["value"] in ("none", "dicom", "boxes") or option in columns
        (listed if is_common or option is selected else collapsed).append(option)
    return SourcePicker(
        f"{kind}_from", title, selected, list(filter(None, segments)), listed, collapsed
    )


def list_columns(report: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each kept column, followed by one for each dropped column."""
    options = {o["value"]: o for o in report["label_options"] + report["group_options"]}
    roles = {report["group_from"]: "Patient", report["label_from"]: "Label"}
    retained = [
        column
        | {
            "examples": options.get(f"column:{column['name']}", {}).get("examples", []),
            "role": roles.get(f"column:{column['name']}"),
        }
        for column in report["metadata_columns"]
    ]
    dropped = [
        {"name": name, "is_dropped": True, "is_deleted": name not in report["unused_columns"]}
        for name in report["dropped_columns"]
    ]
    return retained + dropped


def _split_path(image: dict[str, Any]) -> dict[str, Any]:
    directory, separator, name = image.get("file", "").rpartition("/")
    return image | {"directory": directory + separator, "name": name}


def _add_column_name(option: Option) -> Option:
    kind, _, name = option["value"].partition(":")
    return option | {"column": name if kind == "column" else ""}
