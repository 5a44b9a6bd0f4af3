"""The audit log's search and export, and the lists of users and tokens."""

import csv
import io

import pytest

from webapp.accounts.models import User
from webapp.api.services import find_token, issue_token, revoke_token


@pytest.fixture
def client(client_for, admin, clinician):
    revoke_token(find_token(issue_token(clinician, "MÜLLER")), admin)
    return client_for(admin)


@pytest.mark.parametrize(
    ("text", "expected_actions"),
    [
        ("token", ["token.revoked", "token.issued"]),
        ("müller", ["token.revoked", "token.issued"]),
        ("Revoked", ["token.revoked"]),
        ("issued token", ["token.issued"]),
        ("signed in", ["user.signed_in"]),
        ("é(", []),
    ],
)
def test_search_covers_actions_and_names(client, text, expected_actions):
    page = client.get("/manage/audit/", {"q": text}).context["page"]
    assert [event.action for event in page] == expected_actions


def test_the_export_applies_the_filter_and_holds_no_formula(client):
    user = User.objects.create_user("+cmd", "clinician")
    issue_token(user, "script")
    text = client.get("/manage/audit/export/", {"action": "token.issued"}).getvalue().decode()
    assert text.startswith("\ufeffid,time,user,")
    first_row, second_row = csv.DictReader(io.StringIO(text))
    assert (first_row["user"], second_row["user"]) == ("'+cmd", "clinician")
    assert second_row["subject"].endswith("(MÜLLER)")


def test_a_new_name_must_differ_in_more_than_case(client):
    for name in ("ADMIN", "müller", "MÜLLER"):
        page = client.post("/manage/users/", {"username": name, "role": "clinician"})
    assert "The user müller already exists" in page.text
    assert User.objects.count() == 3
    User.objects.create(username="Admin", role="admin", password="!").full_clean()


def test_the_tokens_of_a_deactivated_user_are_marked(client, clinician):
    issue_token(clinician, "script")
    assert "Suspended" not in client.get("/manage/tokens/").text
    client.post(f"/manage/users/{clinician.pk}/", {"active": "no"})
    assert client.get("/manage/tokens/").text.count("Suspended") == 1
