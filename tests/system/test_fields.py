"""Editing a field's boxes in a real browser, against real workers."""

import json

import pytest

from classifier_core.datasets.example import write_example_fields
from tests.system.accessibility import check_accessible

pytestmark = [pytest.mark.server, pytest.mark.browser]


def test_boxes_are_edited_by_mouse_touch_and_keyboard_and_then_counted(
    site, trained_model, page, sign_in, tmp_path
):
    user, run = sign_in(trained_model.user), trained_model.run
    image = min(write_example_fields(tmp_path, specimens=1).rglob("*.png"))
    case = site.create_and_wait(user, "predictions", form={"model": run["model"], "image": image})
    page.goto(f"/cases/{case['id']}/")
    check_accessible(page)

    def read_boxes():
        return json.loads(page.locator("[name=boxes]").input_value())

    def to_screen_point(x, y):
        bounds = page.locator(".specimen-view svg").bounding_box()
        return {
            "x": bounds["x"] + x * bounds["width"] / 480,
            "y": bounds["y"] + y * bounds["height"] / 360,
        }

    def get_button(name):
        return page.get_by_role("button", name=name, exact=True)

    proposed = read_boxes()
    assert len(proposed) == 14
    page.locator(".box rect").first.click()
    get_button("Remove box").click()
    assert read_boxes() == proposed[1:]
    get_button("Undo").click()
    assert read_boxes() == proposed

    page.locator(".box").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Delete")
    assert read_boxes() == [proposed[0], *proposed[2:]]
    get_button("Draw a box").press("Enter")
    x0, y0, x1, y1 = read_boxes()[-1]
    for key in ("ArrowLeft", "Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    step = x0 - read_boxes()[-1][0]
    assert step > 0
    assert read_boxes()[-1] == [x0 - step, y0, x1 - step, y1 + step]

    page.mouse.move(**to_screen_point(150, 140))
    page.mouse.down()
    page.mouse.move(**to_screen_point(100, 100), steps=3)
    page.mouse.up()
    assert read_boxes()[-1] == [100, 100, 150, 140]

    get_button("Draw a box").click()
    cdp_session = page.context.new_cdp_session(page)
    for kind, points in [("Start", [(200, 200)]), ("Move", [(240, 250)]), ("End", [])]:
        touches = [to_screen_point(*point) for point in points]
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches}
        )
    assert read_boxes()[-1] == [200, 200, 240, 250]

    confirmed = read_boxes()
    get_button("Confirm boxes and count").click()
    page.get_by_text("Counted in the boxes that you confirmed.").wait_for()
    prediction = site.call_api(user, f"predictions/{case['id']}")
    assert [detected["box"] for detected in prediction["objects"]] == confirmed
    assert sum(prediction["counts"].values()) + prediction["unsure_count"] == 16
    check_accessible(page)
    page.locator(".box rect").first.click()
    get_button("Remove box").click()
    assert get_button("Count again").is_enabled()
