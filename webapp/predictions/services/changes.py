"""The feeds of changed cases and specimens.

Neither ids nor timestamps follow the order of commits, so a cursor over them would skip a slow
transaction. Instead, a write clears the row's change number, and a reader numbers the committed
rows under one lock. Every number that is assigned later is then higher than any cursor.
"""

import time
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Coalesce

from webapp.jobs.models import ACTIVE_STATUSES
from webapp.predictions.models import Case, CaseDeletion, ChangeCounter
from webapp.predictions.services import specimens

Item = TypeVar("Item")

_CHUNK_SIZE = 500
_MAX_SCANNED_CASES = 5000


@dataclass(frozen=True)
class ChangePage(Generic[Item]):
    #: By ascending change number.
    items: list[Item]
    #: The change number after which the next page starts.
    cursor: int
    has_more: bool


def number_changes() -> int:
    """Number the committed changes, and return the highest number assigned so far.

    A case whose job is active waits for its result.
    """
    cases = Case.objects.filter(specimen_change_number=None).exclude(
        job__status__in=ACTIVE_STATUSES
    )
    for rows in (cases, CaseDeletion.objects.filter(change_number=None)):
        while rows.exists() and _number_chunk(rows) == _CHUNK_SIZE:
            pass
    return ChangeCounter.objects.values_list("value", flat=True).first() or 0


@transaction.atomic
def _number_chunk(rows: QuerySet[Any]) -> int:
    counter, _ = ChangeCounter.objects.select_for_update().get_or_create(pk=1)
    # A locked row is being changed again. Waiting for it could deadlock.
    unlocked_rows = rows.select_for_update(skip_locked=True, of=["self"]).order_by("pk")
    if not (row_ids := list(unlocked_rows.values_list("pk", flat=True)[:_CHUNK_SIZE])):
        return 0
    # Following the clock keeps clients' cursors valid after an older backup is restored.
    offset = max(counter.value + 1, time.time_ns() // 1000) - row_ids[0]
    number = F("pk") + offset
    values = {"change_number": Coalesce("change_number", number)}
    specimen_values = {"specimen_change_number": number} if rows.model is Case else {}
    rows.model.objects.filter(pk__in=row_ids).update(**values, **specimen_values)
    counter.value = row_ids[-1] + offset
    counter.save()
    return len(row_ids)


def read_case_changes(
    cases: QuerySet[Case], deletions: QuerySet[CaseDeletion], cursor: int, limit: int
) -> ChangePage[Case | CaseDeletion]:
    """Return up to ``limit`` of ``cases`` and ``deletions`` that changed after ``cursor``."""
    end = max(cursor, number_changes())
    items: list[Any] = []
    for rows in (cases, deletions):
        changed_rows = rows.filter(change_number__gt=cursor, change_number__lte=end)
        items += changed_rows.order_by("change_number")[: limit + 1]
    items.sort(key=lambda item: item.change_number)
    has_more = len(items) > limit
    return ChangePage(items[:limit], items[limit - 1].change_number if has_more else end, has_more)


def read_specimen_changes(
    cases: QuerySet[Case], cursor: int, limit: int
) -> ChangePage[specimens.SpecimenSummary]:
    """Return up to ``limit`` specimens of ``cases`` that changed after ``cursor``."""
    end = max(cursor, number_changes())
    changed_cases = cases.exclude(reference="").filter(
        specimen_change_number__gt=cursor, specimen_change_number__lte=end
    )
    columns = ("reference", "version", "deleted_version", "batch", "team")
    rows = changed_cases.order_by("specimen_change_number").values_list(
        "specimen_change_number", *columns
    )
    keys: set[tuple[Any, ...]] = set()
    has_more, last_number = False, cursor
    for index, row in enumerate(rows[: _MAX_SCANNED_CASES + 1]):
        if index == _MAX_SCANNED_CASES or (len(keys) == limit and row[1:] not in keys):
            has_more, end = True, last_number
            break
        keys.add(row[1:])
        last_number = row[0]
    summaries = specimens.summarise_specimens(cases.filter(reference__in={key[0] for key in keys}))
    # A specimen with a later change is reported once, on the page of that change.
    items = [summary for summary in summaries if cursor < (summary.change_number or 0) <= end]
    return ChangePage(sorted(items, key=lambda summary: summary.change_number or 0), end, has_more)
