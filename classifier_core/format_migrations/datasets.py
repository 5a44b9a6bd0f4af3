"""Migrate the files of a format-1 dataset, and a run's settings.json, to format 2.

Format 1 stored rows by position, and referred to images by name. Each of its image records has a
digest and a name, so the ids that are derived here agree between files.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from classifier_core.image_ids import derive_image_id

Document = dict[str, Any]

# The columns of format-1 rows in their stored order, under their format-2 names.
_ITEM_COLUMNS = [
    "file",
    "digest",
    "source",
    "width",
    "height",
    "label",
    "group",
    "split",
    "copy_set",
    "box",
    "columns",
    "depth",
]
_FIELD_COLUMNS = ["file", "digest", "width", "height", "group", "split", "copy_set"]
_IMAGE_FILE_COLUMNS = [
    "name",
    "path",
    "upload_index",
    "file_type",
    "patient",
    "frames",
    "crops",
    "has_invalid_boxes",
]
_FRAME_COLUMNS = ["digest", "width", "height", "depth", "number", "box", "label"]
_SKIPPED_COLUMNS = ["file", "reason"]
_CONFIG_COLUMNS = ["digest", "file", "label", "group", "split", "copy_set", "columns"]

_KEY_NAMES = {
    "batch": "upload_index",
    "batches": "upload_count",
    "findings": "audit_issues",
    "left_out_classes": "excluded_classes",
    "near_copies": "near_duplicates",
    "prints": "fingerprints",
    "reading": "import_report",
}


def migrate_dataset(document: Document) -> Document:
    document = _migrate_import_report(rename_keys(document))
    excluded_items = _migrate_items(document.pop("left_out"))
    fields = _transpose_rows(document["fields"], _FIELD_COLUMNS)
    return document | {
        **_migrate_skipped_files(document),
        "items": _migrate_items(document["items"]),
        "excluded_items": excluded_items,
        "fields": fields | {"study": [None] * len(fields["file"])},
    }


def migrate_scan(document: Document) -> Document:
    images = _transpose_rows(document["images"], _IMAGE_FILE_COLUMNS)
    frames, crops = images["frames"], images["crops"]
    rows = [row for each in (*frames, *crops) for row in each or ()]
    number = _FRAME_COLUMNS.index("number")
    files = [
        name if len(each) == 1 else f"{name}#{row[number]}"
        for name, each in zip(images["name"], frames, strict=True)
        for row in each
    ]
    files += [
        f"{name}#box{row[number]}"
        for name, each in zip(images["name"], crops, strict=True)
        for row in each or ()
    ]
    frame_table = _transpose_rows(rows, _FRAME_COLUMNS)
    return rename_keys(document) | {
        **_migrate_skipped_files(document),
        "images": images
        | {
            "frames": list(map(len, frames)),
            "crops": [None if each is None else len(each) for each in crops],
            "removed_crops": [0] * len(frames),
            "uid_hashes": [[] for _ in frames],
        },
        "frames": frame_table | {"id": list(map(derive_image_id, frame_table["digest"], files))},
        "tables": list(map(rename_keys, document["tables"])),
    }


def migrate_choices(document: Document, id_by_file: Mapping[str, str]) -> Document:
    """Replace file names with ids. An edit of a name that no image has had no effect."""
    document = rename_keys(document)
    labels, excluded = document.pop("relabelled"), document.pop("left_out_images")
    return document | {
        "labels_by_image_id": {id_by_file[f]: labels[f] for f in labels if f in id_by_file},
        "excluded_image_ids": sorted(id_by_file[f] for f in excluded if f in id_by_file),
        "source_labels": None,
        "edits_source": None,
        "inactive_edits": {},
        "inferred": {},
        "channels": "separate",
        "derived": "keep",
        "is_legacy": True,
    }


def migrate_overview(document: Document) -> Document:
    document = _migrate_import_report(rename_keys(document))
    document["excluded"] = document.pop("left_out")
    for issue in document["audit_issues"]:
        for entry in (entry for entries in issue["sets"] for entry in entries):
            entry["image_id"] = derive_image_id(entry["digest"], entry["file"])
    return document


def migrate_catalogue(database: sqlite3.Connection) -> None:
    """Shadow the read-only table ``entries`` with a view that adds the column ``image_id``."""
    database.create_function("derive_image_id", 2, derive_image_id, deterministic=True)
    database.execute(
        "CREATE TEMP VIEW entries AS SELECT *, rowid AS rowid, "
        "CASE digest WHEN '' THEN '' ELSE derive_image_id(digest, file) END AS image_id "
        "FROM main.entries"
    )


def migrate_run_config(document: Document) -> Document:
    images = _add_image_ids(_transpose_rows(document["images"], _CONFIG_COLUMNS))
    fields = [[digest, *values] for digest, values in dict(document["fields"]).items()]
    return document | {
        "images": images,
        "fields": _transpose_rows(fields, ("digest", "group", "split")),
        "class_sources": {},
        "relabelled_count": 0,
    }


def rename_keys(document: Mapping[str, Any]) -> Document:
    return {_KEY_NAMES.get(key, key): value for key, value in document.items()}


def _migrate_import_report(document: Document) -> Document:
    added = {"class_sources": {}, "relabelled_count": 0}
    return document | {"import_report": document["import_report"] | added}


def _migrate_skipped_files(document: Document) -> Document:
    return {
        key: _transpose_rows(document[key], _SKIPPED_COLUMNS) for key in ("ignored", "rejected")
    }


def _migrate_items(rows: list[list[Any]]) -> Document:
    return _add_image_ids(_transpose_rows(rows, _ITEM_COLUMNS)) | {"study": [None] * len(rows)}


def _add_image_ids(table: Document) -> Document:
    return table | {"id": list(map(derive_image_id, table["digest"], table["file"]))}


def _transpose_rows(rows: list[list[Any]], names: Sequence[str]) -> Document:
    columns = zip(*rows, strict=True) if rows else [()] * len(names)
    return dict(zip(names, map(list, columns), strict=True))
