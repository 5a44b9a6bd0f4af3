"""Box edits survive an expired sign-in, in a real browser."""

import json

import pytest

from classifier_core.datasets.example import write_example_fields

pytestmark = [pytest.mark.server, pytest.mark.browser]


def test_box_edits_are_restored_after_a_new_sign_in(site, trained_model, page, sign_in, tmp_path):
    user, run = sign_in(trained_model.user), trained_model.run
    image = min(write_example_fields(tmp_path, specimens=1).rglob("*.png"))
    case = site.create_and_wait(user, "predictions", form={"model": run["model"], "image": image})
    case_path = f"/cases/{case['id']}/"
    page.goto(case_path)

    def read_boxes():
        page.locator("[data-field-editor][data-ready]").wait_for()
        return json.loads(page.locator("[name=boxes]").input_value())

    proposed = read_boxes()
    page.locator(".box").first.focus()
    page.keyboard.press("Delete")
    page.get_by_role("button", name="Draw a box").press("Enter")
    edited = read_boxes()
    assert edited[:-1] == proposed[1:]

    page.context.clear_cookies(name="patchlens_session")
    page.get_by_role("button", name="Confirm boxes and count").click()
    page.get_by_label("Username").fill(user.name)
    page.get_by_label("Password").fill(user.password)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(lambda url: url.endswith(case_path))
    assert read_boxes() == edited
    assert "nothing was saved" in page.locator(".notice.unsaved").inner_text()

    for _ in range(2):
        page.get_by_role("button", name="Undo", exact=True).click()
    assert read_boxes() == proposed
