"""The map of a dataset, in Chromium."""

import pytest

from tests.system.accessibility import check_accessible

pytestmark = [pytest.mark.server, pytest.mark.browser]


def test_a_region_is_selected_labelled_and_left_out_with_undo(page, site, sign_in, example):
    from playwright.sync_api import expect

    account = sign_in("researcher")
    dataset = site.create_and_wait(account, "datasets", form={"file": example.archive})
    counts = list(map(str, dataset["classes"].values()))
    page.goto(f"/datasets/{dataset['id']}/")
    page.get_by_role("link", name="Map").click()
    legend_counts = page.locator("[data-legend] small")
    legend_counts.first.wait_for()
    assert legend_counts.all_inner_texts() == counts
    check_accessible(page)

    def select_all_images():
        box = page.locator("canvas").bounding_box()
        left, top = box["x"] + 2, box["y"] + 2
        right, bottom = left + box["width"] - 4, top + box["height"] - 4
        page.keyboard.down("Shift")
        page.mouse.move(left, top)
        page.mouse.down()
        for corner in ((right, top), (right, bottom), (left, bottom)):
            page.mouse.move(*corner)
        page.mouse.up()
        page.keyboard.up("Shift")
        page.get_by_text(f"{dataset['images']} selected").wait_for()

    select_all_images()
    page.get_by_placeholder("Class").fill("merged")
    page.get_by_role("button", name="Label", exact=True).click()
    page.locator("[data-legend]").get_by_text("merged").wait_for()
    assert legend_counts.all_inner_texts() == [str(dataset["images"])]
    page.get_by_role("button", name="Undo").click()
    expect(legend_counts).to_have_text(counts, timeout=60_000)

    legend_counts.first.click()
    page.locator(".map-grid").get_by_role("checkbox").first.uncheck()
    page.get_by_role("button", name="Leave out").click()
    expect(legend_counts).to_have_text(["1", *counts[1:]], timeout=60_000)

    # The edit makes the next visit check the labels again, and update the page in place.
    page.reload()
    page.get_by_text("Checking again").wait_for(state="detached")
    assert page.locator("#label-errors").count() == 1
