import re

import pytest
from django.urls import reverse

from webapp.registry.services import naming, versions


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("HER2+", "her2-plus"),
        ("HER2-", "her2-minus"),
        ("ER+/PR− score", "er-plus-pr-minus-score"),
        ("hep-2 - site A", "hep-2-site-a"),
    ],
)
def test_a_slug_keeps_the_signs_of_a_name(title, expected):
    assert naming.slugify_model_name(title) == naming.slugify_model_name(expected) == expected


def test_a_rename_reports_the_slug_and_a_refusal_keeps_the_input(draft, admin, client_for):
    client, url = client_for(admin), reverse("registry:describe", args=[draft.pk])
    naming.create_model("taken")
    refusal = client.post(url, {"name": "Taken", "intended_use": "For biopsies"}).text
    assert all(text in refusal for text in ('value="Taken"', "For biopsies", "Another model"))
    assert "became her2-plus" in client.post(url, {"name": "HER2+"}, follow=True).text


def test_the_list_leads_to_a_comparison_if_another_version_is_in_use(
    draft, new_draft, admin, client_for
):
    client, second = client_for(admin), new_draft(draft.model)
    approve_url = reverse("registry:approve", args=[second.pk])
    compare_url = reverse("runs:compare_versions", args=[second.pk])
    page = client.get(reverse("registry:list")).text
    assert (approve_url in page, compare_url in page) == (True, False)
    versions.approve_version(draft, admin)
    page = client.get(reverse("registry:list")).text
    assert (approve_url in page, compare_url in page) == (False, True)


def test_a_models_pages_mark_its_section_in_the_navigation(draft, admin, client_for):
    client = client_for(admin)
    for view_name in ("registry:version", "runs:evaluate", "adaptation:choose"):
        page = client.get(reverse(view_name, args=[draft.pk])).text
        assert re.findall(r'aria-current="page">(\w+)', page) == ["Models"]


def test_a_post_only_url_explains_itself_when_opened(draft, admin, client_for):
    response = client_for(admin).get(reverse("registry:approve", args=[draft.pk]))
    assert (response.status_code, response["Allow"]) == (405, "POST")
    assert "Nothing was changed" in response.text


def test_roll_back_asks_first_and_lands_on_the_restored_version(
    approved, new_draft, admin, client_for
):
    client, second = client_for(admin), new_draft(approved.model)
    assert "IN USE" not in client.get(second.get_absolute_url()).text
    versions.approve_version(second, admin)
    page = client.get(second.get_absolute_url()).text
    assert 'data-confirm="Retire v2, and put v1 back' in page
    assert "IN USE" in page
    response = client.post(reverse("registry:roll_back", args=[second.pk]))
    assert response.url == approved.get_absolute_url()
