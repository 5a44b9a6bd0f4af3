"""The "Tick all" box covers every page of a run's mistakes and of an audit issue."""

import re

from classifier_core.runs import RunSettings
from tests.web.dataset_helpers import (
    build_two_class_files,
    get_image_ids,
    get_page,
    import_dataset,
    submit_edit,
)
from webapp.datasets.catalogue import CatalogueEntry, write_catalogue
from webapp.runs.services.training import start_run


def list_excluded_files(dataset):
    return {item.file for item in dataset.revision.read_contents().excluded_items}


def test_every_image_of_an_audit_issue_is_selected(client, run_jobs):
    files = build_two_class_files()
    files["light/1-0.png"] = files["dark/0-0.png"]
    dataset = import_dataset(client, run_jobs, files)
    number = next(i for i, issue in enumerate(dataset.overview["audit_issues"]) if issue["sets"])
    page = get_page(client, "datasets:audit_issue", dataset.pk, number).text
    values = dict(re.findall(r'name="(query|match_count)" value="([^"]*)"', page))
    dataset = submit_edit(client, dataset, "images", action="leave-out", **values)
    assert list_excluded_files(dataset) == {"dark/0-0.png", "light/1-0.png"}


def test_every_mistake_of_a_run_is_selected(client, run_jobs, researcher):
    dataset = import_dataset(client, run_jobs)
    run = start_run(researcher, dataset, RunSettings())
    files = [f"dark/0-{number}.png" for number in range(4)]
    outcomes = [("validation", "light")] * 2 + [("validation", "dark"), ("test", "light")]
    rows = zip(files, get_image_ids(dataset, files), outcomes, strict=True)
    run.catalogue.path.parent.mkdir(parents=True, exist_ok=True)
    write_catalogue(
        run.catalogue.path,
        (
            CatalogueEntry(file, state, label="dark", predicted=predicted, image_id=image_id)
            for file, image_id, (state, predicted) in rows
        ),
    )
    values = {"action": "leave-out", "run": run.pk, "query": "page=2"}
    assert not list_excluded_files(submit_edit(client, dataset, "images", match_count=3, **values))
    dataset = submit_edit(client, dataset, "images", match_count=2, **values)
    assert list_excluded_files(dataset) == set(files[:2])
