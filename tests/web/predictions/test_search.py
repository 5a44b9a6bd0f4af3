from datetime import datetime
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from webapp.predictions.models import Batch, Case
from webapp.predictions.services import deletion, review


@pytest.fixture
def create_case(clinician):
    defaults = {"owner": clinician, "gives_verdicts": False, "outcome": "answered", "file": "x.png"}
    return lambda **fields: Case.objects.create(**defaults | fields)


@pytest.fixture
def list_cases(clinician, client_for):
    return lambda **query: list(client_for(clinician).get("/cases/history/", query).context["page"])


@pytest.mark.parametrize("text", ["müller", "MÜLLER", "muller", "mu\u0308ller"])
def test_search_ignores_letter_case_and_accents(text, create_case, list_cases):
    expected = create_case(reference="MÜLLER, A")
    create_case(reference="Miller")
    assert list_cases(q=text) == [expected]


def test_search_finds_fields_that_contain_a_class(create_case, list_cases):
    expected = create_case(counts={"WBC": 1, "RBC": 9}, boxes=[])
    create_case(counts={"WBC": 0, "RBC": 9}, boxes=[])
    assert list_cases(q="wbc") == [expected]


def test_search_finds_only_own_cases_by_number(create_case, list_cases, researcher):
    own, other = create_case(), create_case(owner=researcher)
    for pattern in ("{}", "Case {}", "#{}"):
        assert list_cases(q=pattern.format(own.pk)) == [own]
        assert list_cases(q=pattern.format(other.pk)) == []
    assert list_cases(q="9" * 40) == []


def test_a_range_of_dates_covers_whole_local_days(create_case, list_cases, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    cases = []
    for time in ("01T23:59:59.9", "02T00:00", "02T23:59:59.9", "03T00:00"):
        cases.insert(0, create_case())
        created_at = datetime.fromisoformat(f"2026-03-{time}+09:00")
        Case.objects.filter(pk=cases[0].pk).update(created_at=created_at)
    assert list_cases(since="2026-03-02", until="2026-03-02") == cases[1:3]
    assert list_cases(since="0001-01-01", until="9999-12-31") == cases


def test_numbers_in_names_sort_by_value(create_case, list_cases):
    for name in ("img10", "img1", "IMG2", "img003"):
        create_case(file=name, reference=name)
    for column in ("file", "reference"):
        assert [case.file for case in list_cases(sort=column)] == [
            "img1",
            "IMG2",
            "img003",
            "img10",
        ]


def test_sorting_and_search_follow_a_correction(create_case, list_cases, clinician):
    corrected = create_case(label="ant", confidence=0.99, probabilities={"ant": 0.99, "zebu": 0.01})
    other = create_case(label="bee", confidence=0.8)
    review.review_case(corrected, "zebu", clinician)
    assert list_cases(sort="answer") == list_cases(sort="-probability") == [other, corrected]
    assert list_cases(q="zebu") == [corrected]


def test_the_count_of_a_batch_follows_a_deletion(create_case, clinician, client_for):
    batch = Batch.objects.create(owner=clinician, gives_verdicts=False, classes=[], files_done=2)
    create_case(batch=batch)
    deletion.delete_case(create_case(batch=batch), clinician)
    assert client_for(clinician).get("/cases/batches/").context["page"][0].images == 1


def test_migration_makes_earlier_cases_searchable_and_complete(create_case, list_cases):
    case = create_case(reference="MÜLLER")
    Case.objects.update(search_text="")
    migration = import_module("webapp.predictions.migrations.0003_specimens_and_search")
    migration.migrate_cases(apps, SimpleNamespace(connection=connection))
    (found,) = list_cases(q="müller")
    assert (found, found.completed_at) == (case, case.created_at)
