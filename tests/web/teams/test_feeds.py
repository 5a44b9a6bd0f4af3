import random
import threading

import pytest
from django.db import connection, transaction
from django.utils import timezone

from tests.web.clinic import build_upload, create_api_client
from webapp.backups import rows
from webapp.predictions.models import Case, CaseDeletion, ChangeCounter
from webapp.predictions.services import cases, changes, deletion, review, sign_off, specimens


class Poller:
    def __init__(self, user, collection, **query):
        self.client, self.url = create_api_client(user), f"/api/v1/{collection}/changes"
        self.query, self.deleted = {"limit": 3, **query}, []

    def read_items(self):
        items = []
        while True:
            page = self.client.get(self.url, self.query).json()
            items += page["items"]
            self.deleted += page.get("deleted", [])
            self.query["cursor"] = page["cursor"]
            if not page["has_more"]:
                return items

    def read_values(self, key="id"):
        return sorted(item[key] for item in self.read_items())


def test_each_poll_returns_exactly_what_changed_since_the_last(lab, add_case):
    generator = random.Random(0)
    case_poller, specimen_poller = (
        Poller(lab.device, "predictions"),
        Poller(lab.device, "specimens"),
    )
    deleted_ids = []
    for _ in range(8):
        changed = [add_case(reference=f"S-{generator.randrange(7)}") for _ in range(4)]
        for case in generator.sample(list(lab.team.cases.all()), 2):
            review.review_case(case, "b", lab.doctor)
            changed.append(case)
        deleted = generator.choice(list(lab.team.cases.all()))
        deletion.delete_case(deleted, lab.doctor)
        deleted_ids.append(deleted.pk)
        add_case(team=None)

        assert case_poller.read_values() == sorted({case.pk for case in changed} - {deleted.pk})
        assert case_poller.deleted == deleted_ids
        references = {case.reference for case in [*changed, deleted]}
        references &= set(lab.team.cases.values_list("reference", flat=True))
        assert specimen_poller.read_values("reference") == sorted(references)
    assert case_poller.read_items() == specimen_poller.read_items() == []


def test_a_case_is_reported_once_it_has_a_result(lab, approved, cell, run_jobs):
    poller = Poller(lab.device, "predictions", model=approved.model.name)
    cases.submit_case(lab.doctor, approved, build_upload(cell), team=lab.team)
    assert poller.read_items() == []
    run_jobs()
    assert poller.read_values("status") == ["done"]
    assert Poller(lab.device, "predictions", model=approved.pk + 1).read_items() == []


def test_filters_select_cases_and_specimens(lab, add_case):
    signed = [add_case(), add_case()]
    specimens.complete_specimen(Case.objects.all(), lab.doctor)
    sign_off.sign_off_cases(Case.objects.all(), lab.doctor)
    start_time = timezone.now().isoformat()
    unsure = add_case(reference="S-2", outcome="unsure", label="")
    for collection, query, expected in [
        ("predictions", {"review_state": "complete"}, signed),
        ("predictions", {"outcome": "unsure"}, [unsure]),
        ("predictions", {"changed_since": start_time}, [unsure]),
        ("predictions", {"team": "Other"}, []),
        ("specimens", {"review_state": "complete"}, signed[:1]),
        ("specimens", {"outcome": "incomplete"}, [unsure]),
        ("specimens", {"changed_since": start_time}, [unsure]),
    ]:
        assert Poller(lab.device, collection, **query).read_values() == [c.pk for c in expected]
    specimen = Poller(lab.device, "specimens").read_items()[0]
    assert (specimen["final_label"], specimen["reviewer"]) == ("a", "doc")


def test_a_cursor_stays_valid_after_an_older_backup_is_restored(lab, add_case):
    poller = Poller(lab.device, "predictions")
    add_case()
    poller.read_items()
    assert {"predictions.ChangeCounter", "api.Webhook", "accounts.Team_members"} <= {
        model._meta.label for model in rows.list_models()
    }
    ChangeCounter.objects.all().delete()
    case = add_case()
    assert poller.read_values() == [case.pk]


@pytest.mark.django_db(transaction=True)
def test_a_transaction_that_commits_late_is_not_skipped(add_case):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time; set TEST_DATABASE_URL for PostgreSQL")
    has_written, may_commit, slow_ids = threading.Event(), threading.Event(), []

    def write_slowly():
        with transaction.atomic():
            slow_ids.append(add_case().pk)
            has_written.set()
            may_commit.wait(60)
        connection.close()

    def read_page(cursor):
        return changes.read_case_changes(Case.objects.all(), CaseDeletion.objects.all(), cursor, 9)

    thread = threading.Thread(target=write_slowly)
    thread.start()
    assert has_written.wait(60)
    fast_case = add_case()
    first_page = read_page(0)
    may_commit.set()
    thread.join()
    assert first_page.items == [fast_case]
    assert [case.pk for case in read_page(first_page.cursor).items] == slow_ids < [fast_case.pk]


def test_changed_since_includes_a_specimen_that_lost_a_case(lab, add_case):
    case, _ = add_case(), add_case()
    poller = Poller(lab.device, "specimens", changed_since=timezone.now().isoformat())
    assert poller.read_items() == []
    deletion.delete_case(case, lab.doctor)
    assert poller.read_values("images") == [1]


def test_completing_a_specimen_repeats_none_of_its_cases(lab, add_case):
    add_case()
    pollers = [Poller(lab.device, collection) for collection in ("predictions", "specimens")]
    assert [len(poller.read_items()) for poller in pollers] == [1, 1]
    specimens.complete_specimen(Case.objects.all(), lab.device)
    assert [len(poller.read_items()) for poller in pollers] == [0, 1]
