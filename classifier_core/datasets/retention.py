"""Decide which table columns a dataset keeps. Only those that look identifying are deleted."""

from dataclasses import replace

from classifier_core.datasets.audit_issues import SkippedFile
from classifier_core.datasets.labels.matching import get_table_key
from classifier_core.datasets.labels.resolution import Resolution
from classifier_core.datasets.metadata import is_identifying
from classifier_core.datasets.scan import Scan, hash_identifier, is_hashed
from classifier_core.datasets.tables import columns
from classifier_core.datasets.tables.parsing import LabelTable

UNMATCHED_TABLE_REASON = "None of its columns names these images or their patients."


class ColumnRetention:
    """The fate of each table and column under one resolution."""

    def __init__(self, resolution: Resolution) -> None:
        choices, joined = resolution.choices, resolution.joined
        self._joined, self._removed_tables = joined, set(choices.removed_tables)
        #: The columns that the researcher asked for, as the tables spell them.
        self.requested = [
            joined.require_source(f"column:{name}").removeprefix("column:")
            for name in choices.keep_columns
            if not choices.removed_tables or columns.canonicalize_heading(name) in joined.headings
        ]
        sources = [resolution.label_from, resolution.group_from, *choices.inactive_edits]
        sources += [match.source for match in joined.matches]
        self._refused = set(map(columns.canonicalize_heading, choices.drop_columns))
        in_use = {source.removeprefix("column:") for source in sources}
        #: The merged columns that are not metadata.
        self.identifying = [
            name
            for name, values in resolution.sources.columns.items()
            if name not in self.requested
            and (
                columns.canonicalize_heading(name) in self._refused or is_identifying(name, values)
            )
        ]
        #: Those of them that give no label, group or key.
        self.dropped = [name for name in self.identifying if name not in in_use]
        options = (o for ambiguity in resolution.ambiguities for o in ambiguity.options)
        in_use |= {value.removeprefix("column:") for o in options for value in o.choices.values()}
        self._required = in_use | set(self.requested)
        # Returning to the automatic match must remain possible, so its keys are in use too.
        self._keys: dict[int, dict[str, str]] = {}
        for match in (*resolution.automatic.matches, *joined.matches):
            self._keys.setdefault(id(match.table), {})[match.column] = match.source

    def list_unused_columns(self, scan: Scan) -> list[str]:
        """Return the headings of the columns that ``reduce_scan`` would delete or hash."""
        unused = []
        for table in scan.tables:
            retained = self._list_retained_columns(table)
            unused += [name for name in table.header if name not in retained]
            ids = self._list_dicom_keys(table)
            unused += [name for name in ids if not all(map(is_hashed, table.get_column(name)))]
        return list(dict.fromkeys(unused))

    def reduce_scan(self, scan: Scan, key: bytes) -> Scan:
        """Return ``scan`` without unmatched tables, identifying columns and raw DICOM ids."""
        tables = []
        for table in scan.tables:
            if headings := self._list_retained_columns(table):
                retained = table.select_columns(headings)
                for index in map(retained.header.index, self._list_dicom_keys(table)):
                    for row in retained.rows:
                        row[index] = hash_identifier(row[index], key)
                tables.append(retained)
        files = {get_table_key(table): table.file for table in scan.tables}
        for table in tables:
            files.pop(get_table_key(table), None)
        skipped = [SkippedFile(file, UNMATCHED_TABLE_REASON) for file in files.values()]
        return replace(scan, tables=tables, ignored=scan.ignored + skipped)

    def _list_dicom_keys(self, table: LabelTable) -> list[str]:
        return [name for name, source in self._keys.get(id(table), {}).items() if source == "dicom"]

    def _list_retained_columns(self, table: LabelTable) -> list[str]:
        keys = self._keys.get(id(table), {})
        if not keys and get_table_key(table) not in self._removed_tables:
            return []
        retained = []
        for name in table.header:
            merged = self._joined.headings.get(columns.canonicalize_heading(name))
            is_private = (
                merged in self.identifying
                if merged
                else is_identifying(name, table.get_column(name))
            )
            if name in keys or merged in self._required or not is_private:
                retained.append(name)
        return retained
