"""Which images are requested, and what the browser learns about them."""

from django.test import Client
from django.urls import reverse

from tests.stripes import encode_png
from tests.web.dataset_helpers import add_files, get_class_counts
from tests.web.labelling_helpers import IMAGE_COUNT, get_true_label, post_json, read_exported_rows
from webapp.api.services import issue_token
from webapp.jobs import lifecycle
from webapp.jobs.models import Job


def build_true_labels(images, origin):
    return [
        {"image_id": image["image_id"], "label": get_true_label(image["file"]), "origin": origin}
        for image in images
    ]


def list_image_ids(queue):
    return [image["image_id"] for image in queue["images"] + queue["test_images"]]


def test_labelling_begins_before_the_features_and_ends_with_a_score(
    client, unlabelled_dataset, run_jobs
):
    dataset = unlabelled_dataset
    queue = post_json(client, "queue", dataset, count=IMAGE_COUNT)
    assert queue["features"]["status"] == "queued"
    assert len(set(list_image_ids(queue))) == IMAGE_COUNT
    (held_test, *scored), trained = queue["test_images"], queue["images"][:12]
    labels = build_true_labels(trained, "entered") + build_true_labels(scored, "random")
    post_json(client, "save", dataset, labels=labels)
    run_jobs()

    held = queue["images"][-1]
    queue = post_json(client, "queue", dataset, held_ids=[held["image_id"], held_test["image_id"]])
    assert queue["features"] is None
    assert list(queue["held_suggestions"]) == [held["image_id"]]
    assert held["image_id"] not in list_image_ids(queue)
    for image in queue["images"]:
        assert image["suggestion"]["label"] == get_true_label(image["file"])
    assert (queue["score"]["balanced_accuracy"], queue["score"]["image_count"]) == (1, len(scored))
    assert post_json(client, "queue", dataset)["test_images"] == [held_test]
    assert held_test["suggestion"] is None
    # No suggestion has become a label.
    assert len(read_exported_rows(client, dataset, "label")) == len(labels)

    add_files(client, dataset, {"100.png": encode_png(100)})
    run_jobs()
    assert post_json(client, "queue", dataset)["features"]["status"] == "queued"


def test_only_an_image_of_the_test_sample_counts_as_random(client, unlabelled_dataset):
    queue = post_json(client, "queue", unlabelled_dataset)
    images = [queue["images"][0], queue["test_images"][0]]
    post_json(client, "save", unlabelled_dataset, labels=build_true_labels(images, "random"))
    assert read_exported_rows(client, unlabelled_dataset, "label_sample") == {
        images[0]["file"]: ("selected",),
        images[1]["file"]: ("random",),
    }


def test_two_people_are_given_different_images(client, colleague_client, unlabelled_dataset):
    first, second = (
        list_image_ids(post_json(each, "queue", unlabelled_dataset, count=3))
        for each in (client, colleague_client)
    )
    assert len({*first, *second}) == 12
    assert Job.objects.filter(kind="features").count() == 1


def test_two_people_take_scarce_images_from_opposite_ends(
    client, colleague_client, unlabelled_dataset
):
    def request_test_images(requester):
        queue = post_json(requester, "queue", unlabelled_dataset, count=100)
        return [image["image_id"] for image in queue["test_images"]]

    expected = request_test_images(client)
    assert request_test_images(colleague_client) == expected[::-1]
    assert request_test_images(client) == expected


def test_a_cancelled_feature_job_is_not_restarted(client, unlabelled_dataset):
    job_id = post_json(client, "queue", unlabelled_dataset)["features"]["job_id"]
    lifecycle.cancel_job(Job.objects.get(pk=job_id))
    queue = post_json(client, "queue", unlabelled_dataset)
    assert (queue["features"]["status"], bool(queue["images"])) == ("cancelled", True)


def test_the_api_labels_a_dataset(unlabelled_dataset, researcher):
    api = Client(headers={"Authorization": f"Bearer {issue_token(researcher, 'script')}"})
    url = reverse("api:get_dataset", args=[unlabelled_dataset.pk])

    def post_body(path, **body):
        return api.post(f"{url}/{path}", body, content_type="application/json")

    (image,) = post_body("label-queue", count=1).json()["images"]
    assert post_body("classes", action="add", names=["new"]).status_code == 200
    labels = [{"image_id": image["image_id"], "label": "new"}, {"image_id": "0", "label": "new"}]
    assert [c["image_id"] for c in post_body("labels", labels=labels).json()["conflicts"]] == ["0"]
    assert post_body("labels", labels=[labels[0] | {"origin": "imported"}]).status_code == 422
    assert api.get(url).json()["classes"] == get_class_counts() == {"new": 1}
    entries = api.get(f"{url}/labels", {"limit": IMAGE_COUNT}).json()["items"]
    assert [entry["file"] for entry in entries if entry["labelled_by"]] == [image["file"]]
    assert f"{image['file']},new,entered,selected" in api.get(f"{url}/labels.csv").text
