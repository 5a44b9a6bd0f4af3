"""``settings.json``: everything except the images that is needed to repeat a run."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from typing import NamedTuple

from pydantic import BaseModel

from classifier_core.datasets.dataset import Dataset, Item, SplitName
from classifier_core.datasets.label_provenance import Provenance
from classifier_core.datasets.records import DocumentFormat, from_table, to_table
from classifier_core.errors import PatchlensError
from classifier_core.format_migrations.datasets import migrate_run_config
from classifier_core.images.margins import Margins
from classifier_core.runs.label_provenance import find_random_sample
from classifier_core.runs.settings import RunSettings


class _ImageRecord(NamedTuple):
    """How the run used one image, after every correction and edit."""

    id: str
    digest: str
    file: str
    label: str | None
    group: str | None
    split: SplitName | None
    copy_set: str | None
    columns: dict[str, str]
    provenance: Provenance | None


class _FieldRecord(NamedTuple):
    digest: str
    group: str | None
    split: SplitName | None


RUN_CONFIG_FORMAT = DocumentFormat(
    "settings.json",
    keys={
        "settings": RunSettings,
        "margins": Margins,
        "fingerprint": str,
        "class_sources": dict[str, list[str]],
        "relabelled_count": int,
    },
    tables={"images": _ImageRecord, "fields": _FieldRecord},
    added={"images.provenance": None},
)


class RunConfig(BaseModel):
    settings: RunSettings
    margins: Margins
    fingerprint: str
    images: list[_ImageRecord]
    fields: list[_FieldRecord]
    #: The edits behind the labels, which the repeated run's methods paragraph must state too.
    class_sources: dict[str, list[str]]
    relabelled_count: int

    def encode(self) -> bytes:
        tables = RUN_CONFIG_FORMAT.tables
        document = self.model_dump(mode="json", exclude=set(tables))
        document |= {key: to_table(getattr(self, key), kind) for key, kind in tables.items()}
        return RUN_CONFIG_FORMAT.encode(document)

    @classmethod
    def decode(cls, data: bytes) -> RunConfig:
        """Parse a settings.json of format 1 or 2. Its values are validated: users can edit it."""
        document = RUN_CONFIG_FORMAT.decode(data, migrate_run_config)
        tables = RUN_CONFIG_FORMAT.tables.items()
        return cls.model_validate(document | {k: from_table(document[k], t) for k, t in tables})

    @classmethod
    def from_dataset(cls, dataset: Dataset, settings: RunSettings) -> RunConfig:
        return cls(
            settings=settings,
            margins=dataset.margins,
            fingerprint=compute_fingerprint(dataset),
            images=from_table(to_table(dataset.items, _ImageRecord), _ImageRecord),
            fields=[
                _FieldRecord(field.digest, field.group, field.split) for field in dataset.fields
            ],
            class_sources=dataset.import_report.class_sources,
            relabelled_count=dataset.import_report.relabelled_count,
        )

    def apply_to_dataset(self, dataset: Dataset) -> Dataset:
        """Apply the run's labels, groups and margins to a new import of the same files."""
        by_digest = {item.digest: item for item in dataset.items}
        by_name = {(item.digest, item.file): item for item in dataset.items}
        if missing := [record.file for record in self.images if record.digest not in by_digest]:
            raise PatchlensError(
                f"The dataset lacks {len(missing):,} of the images that the run used, such as "
                f"{missing[0]}. Give the same files."
            )

        def restore_item(record: _ImageRecord) -> Item:
            item = by_name.get((record.digest, record.file), by_digest[record.digest])
            return replace(item, **record._asdict())

        field_records = {record.digest: record for record in self.fields}
        used = {record.digest for record in self.images}
        return replace(
            dataset,
            items=list(map(restore_item, self.images)),
            excluded_items=[item for item in dataset.items if item.digest not in used],
            fields=[
                replace(field, group=record.group, split=record.split)
                for field in dataset.fields
                if (record := field_records.get(field.digest))
            ],
            margins=self.margins,
            import_report=replace(
                dataset.import_report,
                class_sources=self.class_sources,
                relabelled_count=self.relabelled_count,
                ambiguities=[],
            ),
        )


def compute_fingerprint(dataset: Dataset) -> str:
    """Hash the pixels, labels, groups and split. File and patient names have no effect."""
    rows = [
        (item.digest, item.label, item.split == "test" or is_sampled)
        for item, is_sampled in zip(
            dataset.items, find_random_sample(dataset).tolist(), strict=True
        )
    ]
    return hashlib.sha256(
        json.dumps([rows, dataset.compute_linked_groups().tolist()]).encode()
    ).hexdigest()
