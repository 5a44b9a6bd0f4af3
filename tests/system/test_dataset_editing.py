"""The parts of dataset editing that depend on scripts, in Chromium."""

import pytest

from classifier_core.datasets.example import write_example
from tests.system.accessibility import check_accessible

pytestmark = [pytest.mark.server, pytest.mark.browser]


def test_pointing_at_a_source_ticking_every_page_and_undoing(page, sign_in, tmp_path):
    from playwright.sync_api import expect

    directory = write_example(tmp_path / "cells", specimens_per_class=4, cells_per_specimen=4)
    sign_in("researcher")
    page.locator("[data-upload-directory]").set_input_files(directory)
    page.get_by_role("button", name="Train", exact=True).wait_for()
    expect(page.locator(".stats dd")).to_have_text(["80", "5", "20"])
    page.get_by_role("form", name="Patient").get_by_role("button", name="Not given").click()
    page.get_by_text("No patients are known").wait_for()
    check_accessible(page)

    tabs = page.get_by_role("navigation", name="Dataset")
    tabs.get_by_role("link", name="Images").click()
    page.get_by_label("Tick all 80").check()
    page.locator("[name=image_id]").first.uncheck()
    expect(page.locator("[data-selection-count]")).to_have_text("59 ticked")
    page.get_by_label("Tick all 80").check()
    page.get_by_role("button", name="Leave out").click()
    page.get_by_role("link", name="See or undo edits").click()
    page.get_by_role("button", name="Undo: Left out 80 images").click()
    page.get_by_text("Undone: Left out 80 images").wait_for()
    check_accessible(page)
    tabs.get_by_role("link", name="Overview").click()
    expect(page.locator(".stats dd")).to_have_text(["80", "5", "not given"])
