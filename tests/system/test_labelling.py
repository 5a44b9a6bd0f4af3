"""The labelling page, in Chromium."""

import pytest

from tests.stripes import build_unlabelled_files
from tests.system.accessibility import check_accessible

pytestmark = [pytest.mark.server, pytest.mark.browser]


def test_labels_survive_undo_a_lost_connection_and_an_expired_sign_in(page, sign_in, tmp_path):
    from playwright.sync_api import expect

    def press_key(key):
        page.wait_for_function(
            "() => [...document.querySelectorAll('.tile img')].every((i) => i.naturalWidth)"
        )
        page.keyboard.press(key)

    for name, content in build_unlabelled_files(30).items():
        (tmp_path / name).write_bytes(content)
    account = sign_in("researcher")
    page.locator("[data-upload-directory]").set_input_files(tmp_path)
    page.get_by_role("link", name="Label these images").click()
    page.locator(".tile").wait_for()
    page.get_by_placeholder("normal, abnormal").fill("plain, striped")
    page.keyboard.press("Enter")
    class_counts, url = page.locator(".class-buttons small"), page.url
    expect(class_counts).to_have_text(["0", "0"])
    for key in "122ux":
        press_key(key)
    expect(page.get_by_text("Cannot tell: 1 image")).to_be_visible()
    expect(class_counts).to_have_text(["1", "1"])
    check_accessible(page)

    page.context.set_offline(True)
    press_key("1")
    page.get_by_text("1 label not saved yet").wait_for()
    page.context.clear_cookies()
    page.context.set_offline(False)
    page.get_by_role("link", name="Sign in again").wait_for()
    sign_in(account)
    page.goto(url)
    expect(class_counts).to_have_text(["2", "1"])

    page.locator(".tile").wait_for()
    press_key("g")
    for index in (3, 4, 5):
        page.locator(".tile").nth(index).click()
    press_key("2")
    expect(class_counts).to_have_text(["2", "4"])
    page.get_by_role("link", name="Go on to training").click()
    expect(page.locator(".stats dd")).to_have_text(["30", "2", "not given", "24"])
    # The browser logs each request that failed above.
    page.errors[:] = [error for error in page.errors if "Failed to load resource" not in error]
