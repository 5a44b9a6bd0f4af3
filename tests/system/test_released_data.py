"""Every later release must open what an earlier one stored.

``tests.formats.write_release`` adds a directory to ``releases``. Never replace a released one.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.system.deployments import Deployment
from tests.system.sites import Account, wait_until

pytestmark = pytest.mark.server

RELEASES = Path(__file__).parent / "releases"
each_release = pytest.mark.parametrize("release", sorted(RELEASES.glob("*")), ids=lambda p: p.name)


def read_known_values(release):
    return json.loads((release / "known.json").read_text(encoding="utf-8"))


def flatten_json(value, path):
    """Return each scalar in ``value`` by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    children = [flatten_json(child, f"{path}.{key}") for key, child in entries]
    return {key: scalar for child in children for key, scalar in child.items()}


def assert_responses_keep_their_values(site, user, responses):
    """Compare the API with the recorded ``responses``, to which a later release may add keys."""
    expected = flatten_json(responses, "")
    actual = flatten_json({path: site.call_api(user, path) for path in responses}, "")
    # A digest is not stored: it only has to match between a read and the sign-off that follows.
    expected.pop(".predictions/1.result_digest", None)
    assert {path: actual.get(path, "(absent)") for path in expected} == pytest.approx(expected)


@each_release
@pytest.mark.parametrize("source", ["data-folder.zip", "backup.zip"])
def test_what_an_earlier_release_stored_opens_predicts_and_can_be_edited_and_retrained(
    release, source, new_site
):
    if source == "backup.zip":
        new_site.run_command("restore", release / source)
    else:
        shutil.unpack_archive(release / source, new_site.data_dir)
    expected = read_known_values(release)
    user = Account(**expected["account"])
    new_site.start_site()

    assert new_site.call_api(user, "datasets/1")["classes"] == expected["classes"]
    assert (
        new_site.call_api(user, "runs/1")["report"]["validation"]["confusion"]
        == expected["confusion"]
    )
    assert new_site.call_api(user, "predictions/1")["probabilities"] == expected["probabilities"]
    assert_responses_keep_their_values(new_site, user, expected.get("responses", {}))
    browser = new_site.open_session(user)
    for page in ("datasets/1/", "datasets/1/images/", "runs/1/", "models/1/", "cases/1/image/"):
        browser.open(f"{new_site.url}/{page}").close()

    class_counts = apply_dataset_edits(new_site, user, browser, expected["classes"])
    run = new_site.create_and_wait(user, "runs", {"dataset": 1, "method": "fusion", "folds": 2})
    report = run["report"]
    row_sums = map(sum, report["validation"]["confusion"])
    assert dict(zip(report["classes"], row_sums, strict=True)) == class_counts

    def predict_probabilities(model_id):
        form = {"model": model_id, "image": release / "cell.png"}
        return new_site.create_and_wait(user, "predictions", form=form)["probabilities"]

    assert predict_probabilities(run["model"]).keys() == class_counts.keys()
    # The edits changed neither the released model nor its run.
    assert predict_probabilities(1) == pytest.approx(expected["probabilities"], abs=1e-3)
    released_report = new_site.call_api(user, "runs/1")["report"]
    assert released_report["validation"]["confusion"] == expected["confusion"]


def test_jobs_that_release_0_1_0_left_unfinished_complete_after_the_upgrade(tmp_path):
    """That release was killed in a run's first fold, with a case and an import in its queues."""
    expected = read_known_values(RELEASES / "0.1.0")
    user = Account(**expected["account"])
    with Deployment(tmp_path, PATCHLENS_WORKER_TIMEOUT_SECONDS="3") as site:
        shutil.unpack_archive(RELEASES / "0.1.0/unfinished-jobs.zip", site.data_dir)
        site.start_site()
        run, case, dataset = rows = [
            site.wait_for_result(user, f"{name}/2") for name in ("runs", "predictions", "datasets")
        ]
        assert [row["status"] for row in rows] == ["done"] * 3
        assert run["report"]["validation"]["confusion"] == expected["confusion"]
        assert case["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
        assert dataset["classes"] == dict.fromkeys(expected["classes"], 2)
        assert site.execute_query("SELECT name FROM jobs_step WHERE attempt > 1") == [("fold-0",)]
        form = {"model": run["model"], "image": RELEASES / "0.1.0/cell.png"}
        probabilities = site.create_and_wait(user, "predictions", form=form)["probabilities"]
        assert max(probabilities, key=probabilities.get) == "centromere"


def apply_dataset_edits(site, user, browser, class_counts):
    """Rename a class, relabel one of its images and exclude another. Return the new counts."""
    renamed, other = list(class_counts)[:2]
    expected = dict(class_counts)

    def apply_edit(scope, **form):
        site.submit_form(browser, f"/datasets/1/edit/{scope}/", **form)
        wait_until(lambda: site.call_api(user, "datasets/1")["classes"] == expected, 60)

    # Ids are read before the edits, which must not change them.
    with browser.open(f"{site.url}/datasets/1/images/?label={renamed}") as response:
        image_ids = re.findall(r'name="image_id" value="(\w+)"', response.read().decode())
    assert len(image_ids) == class_counts[renamed]

    expected["renamed"] = expected.pop(renamed)
    apply_edit("class", action="rename", name=renamed, new_name="renamed")
    expected["renamed"] -= 1
    expected[other] += 1
    apply_edit("images", action="relabel", image_id=image_ids[0], label=other)
    expected["renamed"] -= 1
    apply_edit("images", action="leave-out", image_id=image_ids[-1])
    return expected
