"""Group equivalent cases, so that a specimen of any size is a few objects."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain, repeat
from typing import Annotated, Any

from django.db.models import Case as Conditional
from django.db.models import Func, Q, QuerySet, TextField, When
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from pydantic import AfterValidator, BaseModel, Json, SkipValidation
from pydantic_core import from_json

from webapp.predictions.models import Case

#: SQLite stores times in UTC, without an offset.
_Time = Annotated[datetime, AfterValidator(lambda time: time.replace(tzinfo=time.tzinfo or UTC))]


class Tally(BaseModel):
    """Cases that agree in every field up to ``verdict_boxes``."""

    reference: str
    version_id: int | None
    deleted_version_id: int | None
    batch_id: int | None
    team_id: int | None
    model_title: str
    gives_verdicts: bool
    outcome: str
    label: str
    correction: str
    unsure_count: int | None
    proposed: bool | None
    is_cropped: bool
    completed_at: _Time | None
    corrected_at: _Time | None
    signed_off_at: _Time | None
    team_name: str | None
    job_status: str | None
    corrector_name: str | None
    signer_name: str | None
    screening_result: str | None
    #: ``Case.screening``, for corrected cases only: it differs from case to case.
    corrected_screening: Json[dict[str, Any]] | None
    counts: Json[dict[str, int]] | None
    unreviewed_counts: Json[dict[str, int]] | None
    object_reviews: Json[dict[str, Any]] | None
    #: None unless a verdict is due.
    verdict_boxes: Json[list[Any]] | None

    #: These three have an entry for each case, in no defined order.
    case_ids: SkipValidation[Sequence[int]]
    checksums: SkipValidation[Sequence[str]]
    #: None for a case without probabilities, or if no verdict is due.
    probability_vectors: SkipValidation[Sequence[bytes | None]]

    max_target_error: float
    last_job_id: int
    last_changed_at: _Time
    #: None while a change of one of the cases has no number.
    last_change_number: int | None

    @property
    def case_count(self) -> int:
        return len(self.case_ids)

    @property
    def specimen_key(self) -> tuple[Any, ...]:
        version_ids = (self.version_id or 0, self.deleted_version_id or 0)
        # A title changes when its model is renamed, so it identifies only a version without an id.
        title = "" if any(version_ids) else self.model_title
        return (self.reference, *version_ids, self.batch_id or 0, title, self.team_id or 0)


class _JsonArrayText(Func):
    """Django's ``JSONArray`` probes SQLite in a transaction, which waits for the write lock."""

    template = "JSONB_BUILD_ARRAY(%(expressions)s)::text"
    output_field = TextField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, template="JSON_ARRAY(%(expressions)s)", **context)


# Boxes and probabilities are large, and only a verdict reads them.
_HAS_VERDICT = Q(gives_verdicts=True) & ~Q(reference="")
_KEY_FIELDS = list(Tally.model_fields)[: list(Tally.model_fields).index("case_ids")]
#: For the key fields that are no plain column. JSON is text, which both databases nest alike.
_KEY_EXPRESSIONS = {
    "team_name": "team__name",
    "job_status": "job__status",
    "corrector_name": "corrected_by__username",
    "signer_name": "signed_off_by__username",
    "screening_result": KT("screening__result"),
    "corrected_screening": Conditional(
        When(~Q(correction=""), then=Cast("screening", TextField()))
    ),
    "counts": Cast("counts", TextField()),
    "unreviewed_counts": Cast("unreviewed_counts", TextField()),
    "object_reviews": Cast("object_reviews", TextField()),
    "verdict_boxes": Conditional(When(_HAS_VERDICT, then=Cast("boxes", TextField()))),
}


def tally_cases(cases: QuerySet[Case]) -> list[Tally]:
    """Return a tally for each set of equivalent ``cases``, ordered by their latest case."""
    # The key is one string, which is parsed once for each tally. SQLite's GROUP BY sorts the rows,
    # and takes twice as long.
    key = _JsonArrayText(*(_KEY_EXPRESSIONS.get(name, name) for name in _KEY_FIELDS))
    rows = cases.order_by().values_list(
        key,
        "pk",
        "image_checksum",
        Conditional(When(_HAS_VERDICT, then="probability_vector")),
        "target_error",
        "job_id",
        Cast("changed_at", TextField()),
        "specimen_change_number",
    )
    rows_by_key = defaultdict(list)
    for row in rows:
        rows_by_key[row[0]].append(row)
    return sorted(map(_build_tally, rows_by_key.values()), key=lambda tally: max(tally.case_ids))


def _build_tally(rows: list[tuple[Any, ...]]) -> Tally:
    keys, ids, checksums, vectors, target_errors, job_ids, times, numbers = zip(*rows, strict=True)
    return Tally(
        **dict(zip(_KEY_FIELDS, from_json(keys[0]), strict=True)),
        case_ids=ids,
        checksums=checksums,
        probability_vectors=vectors,
        max_target_error=max(filter(None, target_errors), default=0),
        last_job_id=max(filter(None, job_ids), default=0),
        last_changed_at=datetime.fromisoformat(max(times)),
        last_change_number=None if None in numbers else max(numbers),
    )


def drop_duplicates(tallies: Sequence[Tally]) -> list[Tally]:
    """Return one specimen's tallies with one case for each image: a preferred one, or the latest.

    The order of their cases does not depend on the database, so that sums over them are the same.
    """
    entries = chain.from_iterable(
        zip(
            repeat(_rank_tally(tally)),
            tally.case_ids,
            tally.checksums,
            tally.probability_vectors,
            repeat(index),
        )
        for index, tally in enumerate(tallies)
    )
    # An entry replaces those before it. A case without a checksum is never a duplicate.
    distinct_entries = {entry[2] or entry[1]: entry for entry in sorted(entries)}
    entries_by_index = defaultdict(list)
    for entry in distinct_entries.values():
        entries_by_index[entry[4]].append(entry)
    distinct_tallies = []
    for index, tally_entries in sorted(entries_by_index.items()):
        _, ids, checksums, vectors, _ = zip(*tally_entries, strict=True)
        members = {"case_ids": ids, "checksums": checksums, "probability_vectors": vectors}
        distinct_tallies.append(tallies[index].model_copy(update=members))
    return distinct_tallies


def _rank_tally(tally: Tally) -> int:
    """Return a number that is higher for a tally whose cases are preferred among duplicates."""
    is_reviewed = tally.correction or tally.object_reviews is not None
    preferences = (tally.outcome, tally.counts is not None, is_reviewed, tally.signed_off_at)
    return sum(bool(is_met) << bit for bit, is_met in enumerate(preferences))
