"""Forms that are sent after their session or CSRF token expired."""

import pytest
from django.contrib.sessions.models import Session
from django.test import Client
from django.urls import reverse

from webapp.api.services import find_token, issue_token

PAGE = "/manage/my-tokens/?page=1"
REFERER = {"Referer": f"http://testserver{PAGE}"}
NOT_SAVED = "nothing was saved"


@pytest.fixture
def secret(clinician):
    return issue_token(clinician, "Script")


@pytest.fixture
def revoke_url(secret):
    return reverse("administration:revoke_token", args=[find_token(secret).pk])


@pytest.fixture
def client(clinician):
    client = Client(enforce_csrf_checks=True)
    client.force_login(clinician)
    client.get(PAGE)
    return client


def get_csrf_field(client):
    return {"csrfmiddlewaretoken": client.cookies["csrftoken"].value}


def submit_sign_in(client, url, password):
    next_url = client.get(url).context["next"]
    form = {"username": "clinician", "password": password, "next": next_url}
    return client.post(url, form | get_csrf_field(client), follow=True)


@pytest.mark.parametrize("has_stale_csrf_token", [False, True])
@pytest.mark.parametrize("is_htmx", [False, True])
def test_signing_in_returns_to_the_page_with_a_warning(
    is_htmx, has_stale_csrf_token, client, secret, revoke_url, password
):
    form = {"csrfmiddlewaretoken": "x" * 32} if has_stale_csrf_token else get_csrf_field(client)
    Session.objects.all().delete()
    headers = REFERER | ({"HX-Request": "true", "Sec-Fetch-Mode": "cors"} if is_htmx else {})
    response = client.post(revoke_url, form, headers=headers)

    page = submit_sign_in(client, response["HX-Redirect" if is_htmx else "Location"], password)
    assert (page.status_code, page.redirect_chain[-1][0]) == (200, PAGE)
    assert NOT_SAVED in page.text
    assert find_token(secret)


def test_a_form_from_before_a_sign_in_in_another_tab_returns_to_its_page(
    client, secret, revoke_url, password
):
    stale_form = get_csrf_field(client)
    Session.objects.all().delete()
    assert NOT_SAVED not in submit_sign_in(client, reverse("accounts:sign_in"), password).text

    page = client.post(revoke_url, stale_form, headers=REFERER, follow=True)
    assert page.redirect_chain == [(PAGE, 302)]
    assert NOT_SAVED in page.text
    assert find_token(secret)


@pytest.mark.parametrize("referer", ["", "http://example.org/", "http://testserver//example.org/"])
def test_an_unusable_referer_leads_to_the_home_page(referer, client, revoke_url, password):
    Session.objects.all().delete()
    response = client.post(revoke_url, get_csrf_field(client), headers={"Referer": referer})
    page = submit_sign_in(client, response.url, password)
    assert page.redirect_chain[-1][0] == reverse("predictions:home")
    assert NOT_SAVED in page.text
    assert client.post(revoke_url, headers={"Referer": referer}).status_code == 403


def test_a_script_gets_the_reason_as_text(client):
    Session.objects.all().delete()
    headers = REFERER | {"X-CSRFToken": client.cookies["csrftoken"].value}
    response = client.post(reverse("uploads:begin"), headers=headers)
    assert (response.status_code, response["Content-Type"]) == (403, "text/plain; charset=utf-8")
    assert NOT_SAVED in response.text


def test_a_referer_that_accepts_only_post_leads_to_its_parent_page(client, clinician, password):
    clinician.role = "admin"
    clinician.save()
    url = reverse("administration:password_link", args=[clinician.pk])
    assert client.get(url).status_code == 405
    Session.objects.all().delete()
    response = client.post(url, get_csrf_field(client), headers={"Referer": url})
    page = submit_sign_in(client, response.url, password)
    assert (page.status_code, page.redirect_chain[-1][0]) == (200, "/manage/users/")
    assert page.text.count(NOT_SAVED) == 1


def test_a_stale_sign_out_form_signs_out_if_it_is_from_this_site(client):
    form = {"csrfmiddlewaretoken": "x" * 32}
    client.post(reverse("accounts:sign_out"), form, headers={"Referer": "http://example.org/"})
    assert client.get(PAGE).status_code == 200
    assert client.post(reverse("accounts:sign_out"), form, headers=REFERER).url.endswith("sign-in/")
    assert client.get(PAGE).status_code == 302
