"""An unlabelled dataset, and the requests that the labelling page sends."""

import csv
import io

from django.urls import reverse

from tests.web.dataset_helpers import get_image_ids

IMAGE_COUNT = 60


def get_true_label(file):
    return ("plain", "striped")[int(file.removesuffix(".png")) % 2]


def post_json(client, name, dataset, expected_status=200, **body):
    url = reverse(f"labelling:{name}", args=[dataset.pk])
    response = client.post(url, body, content_type="application/json")
    assert response.status_code == expected_status, response.content
    return response.json() if expected_status != 404 else None


def save_label(client, dataset, file, label, origin="entered", **body):
    """Return the reasons of the conflicts."""
    entry = {"image_id": get_image_ids(dataset, file)[0], "label": label, "origin": origin}
    result = post_json(client, "save", dataset, labels=[entry], **body)
    return [conflict["reason"] for conflict in result["conflicts"]]


def download_csv(client, dataset):
    return client.get(reverse("labelling:export", args=[dataset.pk])).content


def read_exported_rows(client, dataset, *headings):
    """Return the cells under ``headings`` by file, for the images that have an origin."""
    rows = csv.DictReader(io.StringIO(download_csv(client, dataset).decode("utf-8-sig")))
    return {
        row["file"]: tuple(row[heading] for heading in headings)
        for row in rows
        if row["label_origin"]
    }
