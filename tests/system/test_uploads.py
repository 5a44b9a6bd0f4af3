"""Uploads that depend on the drop zone's script, in Chromium."""

import csv
import re
import shutil

import pytest

from classifier_core.datasets.example import write_example
from tests.system.browsing import drop_paths, read_dataset_counts, submit_sign_in

pytestmark = [pytest.mark.server, pytest.mark.browser]
CHUNK_BYTES = 8 * 2**20


def write_table_batch(directory, seed, specimens_per_class, cells_per_specimen):
    """Write images that only a table labels. Every batch uses the same file names."""
    source = write_example(directory / "source", seed, specimens_per_class, cells_per_specimen)
    batch = directory / f"Präparate {seed}"
    (batch / "images").mkdir(parents=True)
    rows = ["file,diagnosis,specimen"]
    with (source / "labels.csv").open(encoding="utf-8") as table:
        for index, row in enumerate(csv.DictReader(table)):
            (source / row["file"]).rename(batch / f"images/{index}.png")
            rows.append(f"{index}.png,{row['label']},{row['specimen']}-{seed}")
    (batch / "table.csv").write_text("\n".join(rows), encoding="utf-8")
    return batch


def test_a_dropped_directory_and_a_second_batch_are_labelled_by_their_own_tables(
    site, page, sign_in, tmp_path
):
    user = sign_in("researcher")
    # Chromium lists a directory 100 entries at a time.
    drop_paths(page, write_table_batch(tmp_path, 1, 3, 7))
    assert read_dataset_counts(page) == ["105", "5", "15"]
    assert page.get_by_role("heading", level=1).inner_text().strip() == "Präparate 1"
    api_path = re.search(r"datasets/\d+", page.url)[0]

    page.get_by_role("navigation", name="Dataset").get_by_role("link", name="Settings").click()
    page.get_by_text("Add images or a label table").wait_for()
    drop_paths(page, write_table_batch(tmp_path, 2, 1, 2))
    # The page shows the earlier counts until the import ends.
    page.locator(".stats dd", has_text="115").wait_for()
    assert read_dataset_counts(page) == ["115", "5", "20"]
    assert list(site.call_api(user, api_path)["classes"].values()) == [23] * 5


def test_an_upload_that_outlasts_its_sign_in_resumes_after_the_next(
    page, sign_in, example, tmp_path
):
    shutil.unpack_archive(example.archive, tmp_path / "cells")
    (tmp_path / "cells/notes.bin").write_bytes(bytes(CHUNK_BYTES))
    offsets = []

    def expire_session_after_first_chunk(route):
        offsets.append(int(route.request.url.rpartition("=")[2]))
        if len(offsets) > 1:
            return route.continue_()
        response = route.fetch()
        page.context.clear_cookies(name="patchlens_session")
        return route.fulfill(status=response.status, json=response.json())

    user = sign_in("researcher")
    page.route(re.compile("offset="), expire_session_after_first_chunk)
    drop_paths(page, tmp_path / "cells")
    page.get_by_text("drop the same files to resume").wait_for()
    assert "403" in page.errors.pop()

    page.reload()
    submit_sign_in(page, user)
    page.locator("[data-upload-interrupted]").wait_for()
    drop_paths(page, tmp_path / "cells")
    assert read_dataset_counts(page) == ["100", "5", "20"]
    assert offsets == [0, CHUNK_BYTES, CHUNK_BYTES]
