"""A researcher's whole path, in Chromium, against real workers."""

import re
import shutil

import pytest

from classifier_core.datasets import example
from tests.system.accessibility import check_accessible
from tests.system.browsing import read_dataset_counts

pytestmark = [pytest.mark.server, pytest.mark.browser]


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    directory = tmp_path_factory.mktemp("upload") / "cells"
    example.write_example(directory, specimens_per_class=4, cells_per_specimen=6)
    return directory


def open_tab(page, section, name):
    page.get_by_role("navigation", name=section).get_by_role("link", name=name).click()
    page.locator(".tabs [aria-current]", has_text=name).wait_for()


def test_from_a_directory_to_a_result_and_a_prediction(page, sign_in, cells):
    sign_in("researcher")
    check_accessible(page)
    page.locator("[data-upload-directory]").set_input_files(cells)
    assert read_dataset_counts(page) == ["120", "5", "20"]
    assert page.get_by_role("heading", level=1).inner_text().strip() == "cells"
    for tab in ("Images", "Labels", "Audit", "Settings", "Overview"):
        open_tab(page, "Dataset", tab)
        check_accessible(page)

    page.get_by_role("button", name="Train", exact=True).click()
    page.get_by_role("button", name="Cancel").wait_for()
    assert float(page.locator(".huge").inner_text().rstrip("%")) > 60
    check_accessible(page)

    cell = page.locator(".confusion a").first
    in_cell = int(cell.inner_text())
    cell.click()
    page.locator(".gallery").wait_for()
    assert page.locator(".gallery img").count() == in_cell
    for tab in ("Confidence", "Method", "Download"):
        open_tab(page, "Result", tab)
        check_accessible(page)

    image = sorted(cells.glob("*/*.png"))[0]
    page.get_by_role("link", name="Classify an image").click()
    page.wait_for_url(re.compile("model="))
    page.get_by_label("Choose an image").set_input_files(image)
    page.get_by_role("img", name="The image to classify").wait_for()
    page.get_by_role("button", name="Classify", exact=True).click()
    page.locator("#answer meter").first.wait_for()
    assert image.parent.name in page.locator("#answer").inner_text()


def test_an_archive_and_a_table_dropped_together_survive_a_dropped_connection(
    page, sign_in, cells, tmp_path
):
    images = shutil.copytree(cells, tmp_path / "images")
    table = (images / "labels.csv").rename(tmp_path / ("Größe " * 20 + ".csv"))
    # Enough to need a second chunk.
    (images / "notes.bin").write_bytes(bytes(9 * 2**20))
    archive = shutil.make_archive(tmp_path / "Zellen", "tar", images)
    offsets = []

    def drop_the_second_chunk_once(route):
        offsets.append(int(route.request.url.rpartition("=")[2]))
        route.abort() if len(offsets) == 2 else route.continue_()

    sign_in("researcher")
    page.route(re.compile("offset="), drop_the_second_chunk_once)
    page.locator("[data-upload-files]").set_input_files([archive, table])
    assert read_dataset_counts(page) == ["120", "5", "20"]
    assert offsets == [0, 8 * 2**20, 8 * 2**20]
    assert "ERR_FAILED" in page.errors.pop()
