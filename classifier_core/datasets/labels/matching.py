"""Join the rows of label tables to image files, by the key with the best evidence."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from classifier_core.datasets.labels.label_sources import LabelSources
from classifier_core.datasets.paths import (
    IMAGE_EXTENSION,
    PathIndex,
    find_name_parts,
    get_document_title,
    get_stem,
)
from classifier_core.datasets.scan import hash_identifier
from classifier_core.datasets.tables import columns
from classifier_core.datasets.tables.parsing import LabelTable
from classifier_core.identifiers import normalize_id

#: (column of the table, ``TableJoin.source``).
JoinKey = tuple[str, str]

_MAX_KEY_COLUMNS = 30
#: Label Studio prefixes the names of uploaded files.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_FRAME_SUFFIX = re.compile(r"#(box)?\d+$")
_BARE_NUMBER = re.compile(r"[\d.]*")


@dataclass
class TableJoin:
    """The rows of one table that match each image, by the key ``column``."""

    table: LabelTable
    column: str
    #: "file" or "directory" if the key holds paths, or else the source that it equals.
    source: str
    rows_by_image: dict[int, list[int]] = field(default_factory=dict)
    #: Rows whose key matches files in several directories.
    ambiguous_rows: list[int] = field(default_factory=list)
    #: If a row names one file for each side: the word for this side, and those for the others.
    sides: list[str] = field(default_factory=list)
    #: The images with a row that names one of their frames or boxes.
    framed_images: set[int] = field(default_factory=set)

    @property
    def has_shared_rows(self) -> bool:
        return len(set(map(id, self.rows_by_image.values()))) < len(self.rows_by_image)

    @property
    def unmatched_rows(self) -> list[int]:
        shared = {id(rows): rows for rows in self.rows_by_image.values()}
        matched = {row for rows in shared.values() for row in rows}
        return [row for row in range(len(self.table.rows)) if row not in matched]


def split_frame_suffix(name: str) -> tuple[str, str]:
    """Split an ``Item.file`` such as "a.tif#3" into its file and its suffix, which may be ""."""
    if (suffix := _FRAME_SUFFIX.search(name)) and IMAGE_EXTENSION.search(name[: suffix.start()]):
        return name[: suffix.start()], suffix[0]
    return name, ""


def get_table_key(table: LabelTable) -> str:
    """Return an identifier of the table's file that is unique among all uploads."""
    return f"{table.upload_index}/{table.file}"


class TableMatcher:
    """Indexes the images once, so that a table costs time in proportion to its own size."""

    def __init__(self, sources: LabelSources, key: bytes) -> None:
        self._sources, self._key = sources, key
        self._stem_counts = Counter(stem.casefold().strip() for stem in sources.stems)
        self._path_indexes: dict[int, PathIndex] = {}
        self._value_indexes: dict[str, dict[str, list[int]]] = {}

    def rank_keys(self, table: LabelTable, chosen: list[str]) -> list[JoinKey | None]:
        """Return the best key among ``chosen`` or all columns, followed by any that fit as well.

        None stands for leaving the table out.
        """
        candidates = chosen or _list_key_candidates(table)
        named = [name for name in candidates if _has_file_names(table, name)]
        scores = {(name, "file"): self._score_file_key(table, name) for name in named}
        if not any(scores.values()):
            scores = {(name, "file"): self._score_file_key(table, name) for name in candidates}
        if max(scores.values(), default=0) < 1:
            group_columns = columns.find_group_columns(self._sources.columns)
            sources = ["directory", *self._sources.path_sources]
            for source in sources + [f"column:{name}" for name in group_columns]:
                scores |= {
                    (n, source): self._score_shared_key(table, n, source) for n in candidates
                }
        # A few coincidences, such as ages among numbered files, are no join.
        ranked = [
            (name, source)
            for (name, source), score in sorted(scores.items(), key=lambda pair: -pair[1])
            if score >= 0.5 or (score and (chosen or columns.is_key_heading(name)))
        ]
        if not ranked or chosen or not _are_bare_numbers(values := table.get_column(ranked[0][0])):
            return [*ranked[:1]]
        rivals = {
            name: (name, source)
            for name, source in reversed(ranked)
            if scores[name, source] > scores[ranked[0]] - 0.15 and table.get_column(name) != values
        }
        # If the table names other files, its numbers may count its rows and not these images.
        is_foreign = bool(named) and ranked[0][1] == "file"
        return [ranked[0], *rivals.values(), *[None] * is_foreign]

    def join_table(self, table: LabelTable, key: JoinKey) -> list[TableJoin]:
        """Return a join for the key, and one for each of its counterparts on another side."""
        has_sides = key[1] == "file" and not self._sources.choices.is_legacy
        sides = _find_side_columns(table, key[0]) if has_sides else {}
        joins = [TableJoin(table, name, key[1]) for name in sides or key[:1]]
        for join in joins:
            join.sides = sorted(sides.values(), key=lambda side: side != sides[join.column])
            (self._match_files if join.source == "file" else self._match_values)(join)
            if join.source == "file":
                join.framed_images = self._find_framed_images(join)
        return [join for join in joins if join.rows_by_image or join.ambiguous_rows]

    def _find_framed_images(self, join: TableJoin) -> set[int]:
        keys = join.table.get_column(join.column)
        framed_rows = {row for row, key in enumerate(keys) if self._remove_frame_suffix(key) != key}
        images = join.rows_by_image.items() if framed_rows else ()
        return {index for index, rows in images if not framed_rows.isdisjoint(rows)}

    def _remove_frame_suffix(self, value: str) -> str:
        """A sample of an array, such as "a.npz#3", is an image of its own and keeps its suffix."""
        file, suffix = split_frame_suffix(value)
        is_image = suffix and get_stem(value.replace("\\", "/")).casefold() in self._stem_counts
        return value if is_image else file

    def _score_file_key(self, table: LabelTable, name: str) -> float:
        """Score the fraction of images named. Extensions beat names, which beat bare numbers."""
        values = table.get_column(name)
        stems = Counter(get_stem(self._resolve_name(value)).casefold().strip() for value in values)
        # Each image counts once, or patients 1, 1, 2, 2 would fit as well as files 1, 2, 3, 4.
        if not (count := (stems & self._stem_counts).total()):
            return 0
        score = count / len(self._sources.images) + 0.02 * columns.is_file_heading(name)
        if _has_file_names(table, name):
            return 2 + score + columns.is_file_heading(name)
        is_named = 2 * count >= len(values) and not _are_bare_numbers(values)
        if columns.find_group_columns([name]):
            return score
        score += 0.5 * is_named + 0.2 * columns.is_image_heading(name)
        # If nearly every row fits, the table may describe a part of the images, such as a split.
        return max(score, 0.5 * (count >= max(10, 0.9 * len(values))))

    def _score_shared_key(self, table: LabelTable, name: str, source: str) -> float:
        """Score a key whose rows each describe several images: a patient's or a directory's."""
        values = set(table.get_column(name))
        found = {id(each): each for v in values if (each := self._find_images(v, source))}.values()
        is_group = bool(columns.find_group_columns([name]))
        sources = self._sources
        # A part that is the whole file name would give one row to the files of all directories.
        is_whole_name = all(
            sources.get_values(source)[index] == sources.stems[index]
            for indices in found
            for index in indices
        )
        if not found or (is_whole_name and not is_group):
            return 0
        row_fraction = len(found) / min(len(values), len(sources.sample_rows))
        score = sum(map(len, found)) / len(sources.images) * min(row_fraction, 1) ** 0.25
        # Ties go to a column with a group heading, then to file names.
        return float(score * 0.999 + 0.2 * is_group * score)

    def _resolve_name(self, value: str) -> str:
        """Return the path in a cell, with the stem as an image spells it: "7" may be "007"."""
        path = self._remove_frame_suffix(value).replace("\\", "/")
        stem = get_stem(path).strip()
        if not stem or stem.casefold() in self._stem_counts:
            return path
        for variant in (stem, _UPLOAD_PREFIX.sub("", stem)):
            spellings = {self._sources.stems[i] for i in self._find_images(variant, "stem")}
            if len(spellings) == 1:
                return spellings.pop().join(path.rsplit(stem, 1))
        return path

    def _find_images(self, value: str, source: str) -> list[int]:
        """Return the images with ``value`` in ``source``. An exact spelling takes precedence."""
        if source == "directory":
            paths, images = self._directories
            path = value.replace("\\", "/").strip("./")
            found, length = paths.find_images(path) if "/" in path else ([], 0)
            return images[found[0]] if len(found) == 1 < length else []
        if source not in self._value_indexes:
            self._value_indexes[source] = self._build_value_index(source)
        index = self._value_indexes[source]
        if source == "dicom":
            return index.get(hash_identifier(value, self._key), [])
        return index.get(value.casefold()) or index.get("\0" + normalize_id(value), [])

    @cached_property
    def _directories(self) -> tuple[PathIndex, list[list[int]]]:
        """The directories at every depth, and the images below each."""
        images = defaultdict(list)
        for position, image in enumerate(self._sources.images):
            for slash in re.finditer("/", image.path):
                images[image.path[: slash.start()]].append(position)
        return PathIndex(list(images)), list(images.values())

    def _build_value_index(self, source: str) -> dict[str, list[int]]:
        index: dict[str, list[int]] = defaultdict(list)
        values = self._sources.stems if source == "stem" else self._sources.get_values(source)
        for position, value in enumerate(values):
            if value:
                index[value.casefold()].append(position)
        variants = defaultdict(list)
        for value, indices in index.items():
            variants["\0" + normalize_id(value)].append(indices)
        return index | {name: found[0] for name, found in variants.items() if len(found) == 1}

    def _match_values(self, join: TableJoin) -> None:
        rows: dict[int, list[int]] = {}
        for row, value in enumerate(join.table.get_column(join.column)):
            if indices := self._find_images(value, join.source):
                if id(indices) not in rows:
                    rows[id(indices)] = []
                    join.rows_by_image.update(dict.fromkeys(indices, rows[id(indices)]))
                rows[id(indices)].append(row)

    def _match_files(self, join: TableJoin) -> None:
        """Match the uploads in order, so that a later image cannot take an earlier one's row."""
        table, images = join.table, self._sources.images
        others = [name for name in table.header if name != join.column]
        hint_columns = [name for name in others if columns.is_directory_hint_heading(name)]
        hint_columns = hint_columns or others[:1] * (len(others) == 1)
        cells = list(zip(*map(table.get_column, [join.column, *hint_columns]), strict=True))
        # "Labels of set 1.csv" describes the directory "set 1".
        title = get_document_title(table.file)
        spans = find_name_parts(title)[:8]
        phrases = [title[start:end] for start, _ in spans for _, end in spans if end > start]
        phrases.sort(key=len, reverse=True)
        start = max(table.upload_index, self._sources.choices.inferred.last_joint_upload_index)
        best: dict[int, int] = {}
        for last in range(start, max(start, images[-1].upload_index) + 1):
            if last not in self._path_indexes:
                paths = [image.path for image in images if image.upload_index <= last]
                self._path_indexes[last] = PathIndex(paths)
            index = self._path_indexes[last]
            for row in sorted(set(join.unmatched_rows) - set(join.ambiguous_rows)):
                name, hints = self._resolve_name(cells[row][0]), cells[row][1:]
                found, length = index.find_images(name, table.file) if name else ([], 0)
                if len(found) > 1:
                    found, length = index.find_images(name, table.file, [*hints, *phrases])
                    own = [i for i in found if images[i].upload_index == table.upload_index]
                    if index.is_ambiguous(found := own or found):
                        join.ambiguous_rows.append(row)
                        continue
                for position in (i for i in found if last in (start, images[i].upload_index)):
                    # A row for a missing "a/1.png" must not take "b/1.png" from its own row.
                    if length > best.get(position, 0):
                        best[position], join.rows_by_image[position] = length, []
                    if length == best[position]:
                        join.rows_by_image[position].append(row)


def _list_key_candidates(table: LabelTable) -> list[str]:
    def is_candidate(name: str) -> bool:
        if columns.is_known_heading(name):
            return not (columns.find_label_columns([name]) or columns.is_split_heading(name))
        is_varied = 3 * len(set(table.get_column(name))) > len(table.rows)
        return is_varied and not columns.is_covariate_heading(name)

    names = sorted(table.header, key=lambda name: not columns.is_known_heading(name))
    return [n for n in names[:_MAX_KEY_COLUMNS] if _has_file_names(table, n) or is_candidate(n)]


def _has_file_names(table: LabelTable, name: str) -> bool:
    index = table.header.index(name)
    return any(IMAGE_EXTENSION.search(split_frame_suffix(row[index])[0]) for row in table.rows[:50])


def _are_bare_numbers(values: list[str]) -> bool:
    return 2 * sum(map(bool, map(_BARE_NUMBER.fullmatch, values))) > len(values)


def _find_side_columns(table: LabelTable, key: str) -> dict[str, str]:
    """Map columns such as "Left-Fundus" and "Right-Fundus" to the word in which they differ."""
    names = set(table.get_column(key)) - {""}
    sides: dict[str, str] = {}
    for name in table.header:
        key_side, side = columns.find_side_word(key, name), columns.find_side_word(name, key)
        is_files = side and (_has_file_names(table, name) or columns.is_image_heading(name))
        if key_side and side and is_files and names.isdisjoint(table.get_column(name)):
            sides |= {key: key_side, name: side}
    return sides
