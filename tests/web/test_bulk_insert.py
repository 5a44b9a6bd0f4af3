from copy import copy

from webapp.audit.models import Event
from webapp.audit.services import record_event, record_events
from webapp.bulk_insert import RowBuffer
from webapp.predictions.models import Case


def test_buffered_rows_are_stored_like_those_of_bulk_create(clinician):
    cases = [
        Case(owner=clinician, gives_verdicts=False, file="Zelle 10 %s'.png"),
        Case(owner=clinician, gives_verdicts=True, label="É", probabilities={"É": 0.75, "b": 0.25}),
    ]
    rows = RowBuffer(Case)
    for case in cases:
        rows.add_rows([copy(case)])
        case.model_title = "Renamed"
    rows.insert_rows(model_title="Renamed")
    Case.objects.bulk_create(cases)
    stored = [row | {"id": 0, "created_at": 0} for row in Case.objects.order_by("pk").values()]
    assert stored[:2] == stored[2:]


def test_events_in_bulk_equal_single_events(clinician):
    record_events(clinician, "case.submitted", Case, [7, 9], count=2)
    record_events(clinician, "case.submitted", Case, [])
    for pk in (7, 9):
        record_event(clinician, "case.submitted", Case(pk=pk), count=2)
    events = Event.objects.filter(action="case.submitted").order_by("pk")
    stored = list(events.values_list("username", "subject", "detail"))
    assert stored[:2] == stored[2:]
