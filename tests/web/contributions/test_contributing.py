from collections import Counter

import numpy as np
import pytest
from django.urls import reverse

from classifier_core.datasets.checks.overlap import find_overlap
from tests.stripes import encode_png
from tests.web.clinic import create_api_client
from tests.web.dataset_helpers import add_files, import_dataset, list_files
from tests.web.runs.test_external_validation import build_dicom_files
from webapp.accounts.models import Team
from webapp.audit.models import Event
from webapp.contributions.models import Contribution
from webapp.contributions.services import contributing, policy
from webapp.datasets.revisions import derive_patient_key
from webapp.predictions.models import NONE_OF_THESE, Case
from webapp.predictions.services import case_images, review


def test_the_preview_lists_exactly_what_is_then_copied(
    open_dataset, add_case, clinician, client_for, run_jobs, read_contributed_items
):
    add_case(100, reference="MRN-4711")
    add_case(101, "light", reference="MRN-4711")
    add_case(102, "")
    add_case(103, NONE_OF_THESE)
    add_case(104, "other", probabilities={"other": 1})
    client, url = client_for(clinician), reverse("contributions:new")

    page = client.get(url)
    assert "Contribute 2 images" in page.text
    assert open_dataset.owner.username in page.text
    assert not Contribution.objects.exists()
    client.post(url, {"dataset": open_dataset.pk, "digest": page.context["plan"].digest})
    run_jobs()

    items = read_contributed_items(open_dataset)
    assert {(i.label, i.provenance) for i in items} == {("dark", "accepted"), ("light", "entered")}
    authors = open_dataset.revision.read_choices().authors_by_image_id
    assert {authors[item.id][0] for item in items} == {clinician.pk}
    stored = b"".join(path.read_bytes() for path in list_files(open_dataset.directory))
    assert b"MRN-4711" not in stored
    assert b"Jane" not in stored
    assert Event.objects.filter(action="case.contributed").count() == 2
    assert open_dataset.overview["import_report"]["label_from"] == "column:label"


def test_a_review_that_changes_after_the_preview_is_not_copied(
    open_dataset, add_case, clinician, client_for
):
    case, client, url = add_case(100), client_for(clinician), reverse("contributions:new")
    digest = client.get(url).context["plan"].digest
    review.review_case(case, "light", clinician)
    assert "have changed" in client.post(url, {"dataset": open_dataset.pk, "digest": digest}).text
    assert not Contribution.objects.exists()


def test_groups_persist_across_contributions_and_duplicates_are_added_once(
    open_dataset, add_case, contribute, client, run_jobs, read_contributed_items
):
    contribute(add_case(100, reference="S-1"), add_case(101, reference="S-2"), add_case(102))
    # Seed 0 is an image of the dataset.
    contribute(add_case(103, reference="s-1"), add_case(101), add_case(0, reference="S-3"))
    add_files(client, open_dataset, {"dark/later.png": encode_png(200)})
    run_jobs()

    items = read_contributed_items(open_dataset)
    assert sorted(Counter(item.group for item in items if item.group).values()) == [1, 2]
    assert (len(items), open_dataset.image_count) == (4, 29)
    assert {item.label for item in items} == {"dark"}
    issues = {issue["kind"]: issue for issue in open_dataset.read_summary()["findings"]}
    (ungrouped,) = (item.file for item in items if item.group is None)
    assert ungrouped in issues["images-without-group"]["names"]


def test_a_reference_joins_the_patient_with_that_id_whichever_came_first(
    open_dataset, add_case, contribute, client, run_jobs, read_contributed_items
):
    contribute(add_case(100, reference=" P0-03"), add_case(101, "light", reference="q-7"))
    groups = {item.label: item.group for item in read_contributed_items(open_dataset)}
    assert groups["dark"] == "p0-3"
    assert groups["light"].startswith("contributed-")
    assert "1 of them joined" in " ".join(open_dataset.read_summary()["understood"])

    table = b"file,label,patient\nlight/later.png,light,Q7"
    add_files(client, open_dataset, {"light/later.png": encode_png(200), "later.csv": table})
    run_jobs()
    groups = {item.label: item.group for item in read_contributed_items(open_dataset)}
    assert groups == {"dark": "p0-3", "light": "Q7"}


def test_a_reference_joins_the_patient_with_that_dicom_id(
    add_case, client, researcher, run_jobs, read_contributed_items
):
    files = build_dicom_files(0, lambda index: {"PatientID": f"MRN-{index % 12:03}"})
    dataset = import_dataset(client, run_jobs, files)
    add_case(100, reference="mrn-004")
    contributing.contribute_cases(researcher, Case.objects.all(), dataset)
    run_jobs()
    (contributed,) = read_contributed_items(dataset)
    items = dataset.revision.read_contents().items
    same_group = {item.file for item in items if item.group == contributed.group}
    assert same_group == {contributed.file, "dark/4.dcm", "dark/16.dcm"}


def test_a_dataset_of_cases_overlaps_the_patients_that_its_references_name(
    dataset, add_case, researcher, run_jobs, read_contributed_items
):
    add_case(100, reference="P0-3")
    add_case(101, "light", reference="S-1")
    external = contributing.create_dataset_from_cases(researcher, Case.objects.all(), "Cases")
    run_jobs()
    files = {item.label: item.file for item in read_contributed_items(external)}
    revisions = (dataset.revision, external.revision)
    inputs = [value for each in revisions for value in (each.read_contents(), each.read_scan())]
    assert find_overlap(*inputs, derive_patient_key()).equal_id_files == {files["dark"]}


def test_only_the_reviewed_objects_of_a_field_are_copied_as_crops(
    open_dataset, add_case, contribute, clinician, read_contributed_items
):
    boxes = [[0, 0, 16, 16], [16, 0, 32, 20], [0, 16, 12, 32]]
    objects = [{"box": box, "label": "dark", "probability": 1} for box in boxes]
    field = add_case(100, "", label="", boxes=objects, counts={"dark": 3, "light": 0})
    for box, label in zip(boxes, ["dark", "light"], strict=False):
        review.review_object(field, box, label, clinician)
        contribute(field)

    crops = {item.label: item for item in read_contributed_items(open_dataset)}
    assert open_dataset.image_count == 26
    pixels = open_dataset.store.load_image(crops["light"].digest).pixels
    assert np.array_equal(pixels, case_images.load_image(field).pixels[:20, 16:])
    assert crops["light"].source == crops["dark"].source


def test_the_owner_decides_who_may_contribute(dataset, add_case, clinician, researcher):
    api, owner_api = create_api_client(clinician), create_api_client(researcher)
    body = {"dataset": dataset.pk, "cases": [add_case(100).pk], "dry_run": True}
    team = Team.objects.create(name="Laboratory")
    policy_url = f"/api/v1/datasets/{dataset.pk}/contributors"
    owner_api.put(policy_url, {"teams": [team.name]}, "application/json")
    assert api.post("/api/v1/contributions", body, "application/json").status_code == 404
    assert api.get("/api/v1/contributions/datasets").json() == []

    team.members.add(clinician)
    result = api.post("/api/v1/contributions", body, "application/json").json()
    assert [(each["label"], each["origin"]) for each in result["images"]] == [("dark", "accepted")]
    assert not Contribution.objects.exists()
    body |= {"dry_run": False, "digest": result["digest"]}
    assert api.post("/api/v1/contributions", body, "application/json").status_code == 200
    assert Contribution.objects.count() == 1

    policy.set_policy(researcher, dataset, everyone=False, teams=[])
    assert api.post("/api/v1/contributions", body, "application/json").status_code == 404


@pytest.mark.usefixtures("client")
def test_a_new_dataset_takes_unreviewed_cases_without_labels(
    add_case, researcher, run_jobs, read_contributed_items
):
    add_case(100, "", reference="S-1")
    add_case(101, "light", reference="S-2")
    dataset = contributing.create_dataset_from_cases(researcher, Case.objects.all(), "Second lab")
    run_jobs()
    assert {item.label for item in read_contributed_items(dataset)} == {None, "light"}
    assert (dataset.image_count, dataset.group_count) == (2, 2)
    assert "no-groups" not in [issue["kind"] for issue in dataset.read_summary()["findings"]]
