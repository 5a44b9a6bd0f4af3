import pytest
from django.db import IntegrityError, transaction

from webapp.audit.display import resolve_names, search_events
from webapp.audit.models import Event
from webapp.audit.services import Keyword, record_event
from webapp.registry.models import NamedModel


def test_an_event_names_its_subject_by_id_and_outlives_its_user(admin, clinician):
    record_event(admin, "user.changed", clinician)
    admin.delete()
    assert str(Event.objects.get()) == f"admin user.changed user {clinician.pk}"


@pytest.mark.parametrize(
    "tamper", [lambda events: events.update(username="other"), lambda events: events.delete()]
)
def test_the_database_refuses_to_change_the_log(admin, tamper):
    record_event(admin, "model.approved")
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
        tamper(Event.objects.all())
    assert Event.objects.get().username == "admin"


def test_details_are_rows_numbers_and_keywords(admin, clinician):
    model = NamedModel.objects.create(name="jane-doe")
    event = record_event(
        admin, "test", owner=clinician, model=model, count=3, kind=Keyword("run", ["run"])
    )
    assert event.detail == f"owner: clinician, model: named model {model.pk}, count: 3, kind: run"


def test_free_text_is_refused(admin):
    with pytest.raises(TypeError, match="'name' has type str"):
        record_event(admin, "model.described", name="Jane Doe")
    with pytest.raises(ValueError, match="allowed_values"):
        Keyword("Jane Doe", ["run"])
    assert not Event.objects.exists()


def test_a_name_is_shown_and_found_only_while_its_row_exists(admin):
    model = NamedModel.objects.create(name="jane-doe")
    reference = f"named model {model.pk}"
    record_event(admin, "model.moved", model, from_model=model)
    (event,) = resolve_names(search_events("JANE"))
    assert event.subject == f"{reference} (jane-doe)"
    assert event.detail == f"from model: {reference} (jane-doe)"
    model.delete()
    assert not search_events("jane").exists()
    assert resolve_names(Event.objects.all())[0].subject == reference
