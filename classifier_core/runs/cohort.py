"""Select a run's cohort by conditions on metadata columns, such as ``age>=18``."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple, Self

from classifier_core.datasets.audit_issues import ColumnKind
from classifier_core.datasets.dataset import Dataset, sort_naturally
from classifier_core.datasets.metadata import infer_column_kind, parse_values
from classifier_core.datasets.tables.columns import canonicalize_heading
from classifier_core.errors import UntrainableError
from classifier_core.text import normalize_text, quote_names

#: Holds the name of each image's dataset, in a run over several.
DATASET_COLUMN = "dataset"
#: Holds the dataset's labels, unless a table has a column of this name.
LABEL_COLUMN = "label"
OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
}
_CONDITION = re.compile(r"\s*(.*?\S)\s*(==|!=|>=|<=|=|>|<)\s*(.*?)\s*")


class Column(NamedTuple):
    name: str
    kind: ColumnKind
    #: For each item of the dataset, its value as text, or None if that is missing.
    values: list[str | None]

    def list_distinct(self) -> list[str]:
        return sort_naturally(set(filter(None, self.values)))

    def match_values(self, texts: Iterable[str]) -> list[str]:
        """Return ``texts`` as the column spells them. Raises ``UntrainableError`` for any other."""
        distinct = self.list_distinct()
        spellings = {normalize_value(value): value for value in distinct}
        matches = []
        for text in texts:
            match = text if text in distinct else spellings.get(normalize_value(text))
            if match is None:
                raise UntrainableError(
                    f"No image has “{text}” in the column “{self.name}”. Its values: "
                    f"{quote_names(distinct, 12) or 'none'}."
                )
            matches.append(match)
        return matches


def normalize_value(text: str) -> str:
    """Return a key that is equal for "Male" and "male", and for "1" and "1.0"."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalize_text(text).casefold())


def list_column_names(dataset: Dataset) -> list[str]:
    """Return the metadata headings. Earlier formats have only those in ``Item.columns``."""
    names = {name for item in dataset.items for name in (*item.columns, *item.metadata)}
    return list(dict.fromkeys([*dataset.columns, *sorted(names)]))


def read_label_column(dataset: Dataset) -> Column:
    return Column(LABEL_COLUMN, "category", [item.label for item in dataset.items])


def read_column(dataset: Dataset, name: str) -> Column:
    """Return the column ``name``, in any letter case. Raises ``UntrainableError`` if it is absent.

    Values with equal ``normalize_value`` get their most frequent spelling.
    """
    names, key = list_column_names(dataset), canonicalize_heading(name)
    heading = next((each for each in names if canonicalize_heading(each) == key), None)
    if name in names:
        heading = name
    elif heading is None and key == "site" and DATASET_COLUMN in names:
        heading = DATASET_COLUMN
    elif heading is None and key == LABEL_COLUMN:
        return read_label_column(dataset)
    if heading is None:
        available = quote_names(names, 20) or "none"
        raise UntrainableError(f"The dataset keeps no column “{name}”. Its columns: {available}.")
    texts = [item.metadata.get(heading) or item.columns.get(heading) for item in dataset.items]
    counts = Counter(filter(None, texts))
    by_frequency = sorted(counts, key=lambda text: (counts[text], text))
    spellings = {normalize_value(text): text for text in by_frequency}
    unified = {text: spellings[normalize_value(text)] for text in counts}
    values = [unified[text] if text else None for text in texts]
    kind = dataset.columns.get(heading) or infer_column_kind(heading, values)
    return Column(heading, kind, values)


class Condition(NamedTuple):
    column: str
    operator: str
    #: With = and !=, alternatives are separated by "|".
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raise ``ValueError`` unless ``text`` is a column, an operator and a value."""
        if not (match := _CONDITION.fullmatch(text)) or not match[3]:
            raise ValueError(
                f"“{text}” is not a condition. Write a column, one of {' '.join(OPERATORS)} and a "
                "value, as in age>=18. In a shell, put it in quotes."
            )
        return cls(match[1], match[2].replace("==", "="), match[3])

    def __str__(self) -> str:
        # Without the space, the value "=5" would read as part of the operator.
        return f"{self.column}{self.operator}{' ' * self.value.startswith('=')}{self.value}"

    def evaluate_column(self, column: Column) -> list[bool | None]:
        """Return whether each value of ``column`` meets the condition; None if it is missing."""
        if self.operator not in ("=", "!="):
            kind: ColumnKind = "date" if column.kind == "date" else "number"
            values, bound = parse_values(kind, column.values), self._parse_bound(kind)
            is_unparsed = (text and value is None for text, value in zip(column.values, values))  # noqa: B905
            if column.kind != kind and any(is_unparsed):
                raise UntrainableError(
                    f"The condition {self} needs numbers or dates, and “{column.name}” holds "
                    f"{quote_names(column.list_distinct())}. Use = or != instead."
                )
            compare = OPERATORS[self.operator]
            return [None if value is None else compare(value, bound) for value in values]
        texts = [self.value] if self.value in column.values else self.value.split("|")
        matches = set(column.match_values(texts))
        is_equality = self.operator == "="
        return [(value in matches) == is_equality if value else None for value in column.values]

    def _parse_bound(self, kind: ColumnKind) -> object:
        if kind == "number" and (number := parse_values(kind, [self.value])[0]) is not None:
            return number
        with suppress(ValueError):
            if kind == "date":
                return date.fromisoformat(self.value)
        expected = "a date such as 2020-12-31" if kind == "date" else "a number"
        raise UntrainableError(f"In the condition {self}, “{self.value}” must be {expected}.")


def find_exclusions(dataset: Dataset, where: Sequence[str]) -> dict[int, str]:
    """Return the reason for each row that fails a condition of ``where``: the first it fails."""
    reasons: dict[int, str] = {}
    for condition in map(Condition.parse, where):
        column = read_column(dataset, condition.column)
        results = condition.evaluate_column(column)
        for outcome, reason in (
            (None, describe_missing_value(column)),
            (False, f"Not meeting the condition {condition}."),
        ):
            for row, result in enumerate(results):
                if result is outcome:
                    reasons.setdefault(row, reason)
    return reasons


def describe_missing_value(column: Column) -> str:
    return f"No {'usable ' * (column.kind == 'number')}value in the column “{column.name}”."
