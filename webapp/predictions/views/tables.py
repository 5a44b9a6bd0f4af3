"""List cases as a sorted, paginated table or as CSV."""

import io
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from django.db.models import Case as Conditional
from django.db.models import F, Q, QuerySet, Value, When
from django.http import FileResponse, HttpRequest

from webapp.pagination import get_page
from webapp.predictions.case_states import Outcome
from webapp.predictions.models import Batch, Case
from webapp.predictions.services.specimens import summarise_specimens

CASES_PER_PAGE = 50
_SORT_FIELDS = {
    "file": ["file_key"],
    "reference": ["reference_key"],
    "answer": ["displayed_outcome", "label_key"],
    "probability": ["displayed_confidence"],
    "time": ["pk"],
}


def build_table_context(
    cases: QuerySet[Case], request: HttpRequest, default_sort: str
) -> dict[str, Any]:
    """Return the context of ``predictions/table.html``. A "-" prefix sorts descending."""
    sort = request.GET.get("sort", default_sort)
    if sort.removeprefix("-") not in _SORT_FIELDS:
        sort = default_sort
    order = [
        F(name).desc(nulls_last=True) if sort.startswith("-") else F(name).asc(nulls_last=True)
        for name in _SORT_FIELDS[sort.removeprefix("-")]
    ]
    # A row displays its correction instead of the prediction, so it sorts by that.
    is_unreviewed = Q(correction="")
    cases = cases.alias(
        displayed_outcome=Conditional(
            When(is_unreviewed, then="outcome"), default=Value(Outcome.ANSWERED.value)
        ),
        displayed_confidence=Conditional(
            When(is_unreviewed | Q(correction=F("label")), then="confidence")
        ),
    )
    cases = cases.order_by(*order, "pk")
    # Only ids are sorted: with whole rows, a late page would take a second.
    page = get_page(request, cases.values_list("pk", flat=True), CASES_PER_PAGE)
    case_ids = list(page)
    rows = Case.objects.select_related("job").in_bulk(case_ids)
    page.object_list = [rows[case_id] for case_id in case_ids if case_id in rows]
    return {"page": page, "sort": sort}


def build_cases_csv_response(cases: QuerySet[Case]) -> FileResponse:
    from classifier_core.reporting.spreadsheet import write_csv

    header = ["id", "submitted_at", "submitter", "team", "reference", "file", "model", "status"]
    header += ["outcome", "label", "probability", "screening", "counts", "correction"]
    header += ["final_label", "review_state", "reviewer", "reviewed_at", "signed_off"]
    header += ["prediction_set", "findings", "model_counts"]
    users = ("owner", "original_owner", "corrected_by", "signed_off_by")
    cases = cases.select_related("job", "team", *users).defer("boxes").order_by("pk")
    # The response closes the file.
    stream = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115
    write_csv(stream, header, map(_build_case_row, cases.iterator()))
    stream.seek(0)
    return FileResponse(stream.detach(), as_attachment=True, filename="cases.csv")


def _build_case_row(case: Case) -> list[Any]:
    # Names are converted here, because ``write_csv`` escapes formulas only in strings.
    row: list[Any] = [case.pk, case.created_at.isoformat(timespec="seconds"), str(case.submitter)]
    row += [str(case.team or ""), case.reference, case.file, case.model_title, case.status]
    row += [case.outcome, case.label, (case.probabilities or {}).get(case.label)]
    row += [(case.screening or {}).get("result")]
    row += [_format_counts(case.counts)]
    row += [case.correction, case.final_label, case.review_state, str(case.reviewer or "")]
    row += [case.reviewed_at and case.reviewed_at.isoformat(timespec="seconds")]
    row += ["yes" if case.signed_off_at else "no", "; ".join(case.prediction_set or [])]
    row += ["; ".join(f"{name}: {value:.4f}" for name, value in case.finding_ranking)]
    return [*row, _format_counts(case.model_counts)]


def _format_counts(counts: dict[str, int] | None) -> str:
    return "; ".join(f"{name}: {count}" for name, count in (counts or {}).items())


def write_batch_csv(batch: Batch, stream: IO[str]) -> None:
    from classifier_core.reporting.spreadsheet import write_csv

    header = ["file", "reference", "model", "outcome", "label", "correction", "reason"]
    header += [f"p_{name}" for name in batch.classes]
    has_fields = batch.cases.exclude(unsure_count=None).exists()
    if has_fields:
        header += [*(f"count_{name}" for name in batch.classes), "unsure_objects"]
    header += ["note", "prediction_set", "screening"]
    findings = batch.cases.filter(findings__isnull=False).values_list("findings", flat=True)
    finding_names = list(findings.first() or {})
    header += [f"p_finding_{name}" for name in finding_names]
    reviewed_classes = (
        batch.classes if batch.cases.filter(object_reviews__isnull=False).exists() else []
    )
    header += [f"model_count_{name}" for name in reviewed_classes]
    write_csv(stream, header, _iterate_csv_rows(batch, has_fields, finding_names, reviewed_classes))


def write_specimens_csv(batch: Batch, stream: IO[str]) -> None:
    from classifier_core.reporting.spreadsheet import write_csv

    header = ["reference", "images", "duplicates", "outcome", "verdict", "probability"]
    header += ["patterns", "objects", "reason"]
    rows = []
    for specimen in summarise_specimens(batch.cases.all()):
        row: list[Any] = [specimen.reference, specimen.images, specimen.duplicates]
        row += [specimen.verdict_outcome or ""]
        if result := specimen.result:
            row += [result.label or "", result.probability or "", "; ".join(result.patterns)]
            row += [result.object_count, result.reason or ""]
        rows.append(row + [""] * (len(header) - len(row)))
    write_csv(stream, header, rows)


def _iterate_csv_rows(
    batch: Batch, has_fields: bool, finding_names: list[str], reviewed_classes: list[str]
) -> Iterator[list[Any]]:
    for case in batch.cases.defer("boxes").order_by("pk").iterator():
        row: list[Any] = [case.file, case.reference, case.model_title, case.outcome, case.label]
        row += [case.correction, case.reason]
        row += [(case.probabilities or {}).get(name, "") for name in batch.classes]
        if has_fields:
            row += [(case.counts or {}).get(name, "") for name in batch.classes]
            row += ["" if case.unsure_count is None else case.unsure_count]
        prediction_set = "; ".join(case.prediction_set or [])
        row += [case.note or "", prediction_set, (case.screening or {}).get("result", "")]
        row += [(case.findings or {}).get(name, "") for name in finding_names]
        yield row + [(case.model_counts or {}).get(name, "") for name in reviewed_classes]
