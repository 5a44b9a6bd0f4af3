"""Builders of small datasets, and helpers that send the requests of a browser."""

import io
import zipfile

import pytest
from django.contrib.messages import get_messages
from django.db import transaction
from django.urls import reverse

from tests.stripes import encode_png
from webapp.datasets.models import Dataset


def build_two_class_files(per_class=12, first_seed=0, names=("dark", "light")):
    """Return noise images, striped for the second class, and a table with two per patient."""
    files, rows = {}, ["file,label,patient,site"]
    for class_index, label in enumerate(names):
        for number in range(per_class):
            name = f"{label}/{class_index}-{number}.png"
            files[name] = encode_png(
                first_seed + class_index * per_class + number, 100 * class_index
            )
            site = ("north", "south")[number // 2 % 2]
            rows.append(f"{name},{label},p{class_index}-{number // 2},{site}")
    return files | {"labels.csv": "\n".join(rows).encode()}


def build_identifying_files():
    """Return ``build_two_class_files()``, with "north" and "south" in a column of surnames."""
    files = build_two_class_files()
    return files | {"labels.csv": files["labels.csv"].replace(b",site", b",surname")}


def build_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def upload_bytes(client, data, name="cells.zip"):
    """Upload bytes in one chunk, and return the upload's id."""
    description = {"name": name, "size": len(data), "fingerprint": "f"}
    upload = client.post(reverse("uploads:begin"), description).json()
    client.put(f"{upload['url']}?offset=0", data)
    return upload["id"]


def start_import(client, files):
    client.post(reverse("datasets:create"), {"upload": upload_bytes(client, build_zip(files))})
    return Dataset.objects.latest("pk")


def import_dataset(client, run_jobs, files=None):
    dataset = start_import(client, files or build_two_class_files())
    run_jobs()
    return Dataset.objects.get(pk=dataset.pk)


def add_files(client, dataset, files):
    upload = upload_bytes(client, build_zip(files))
    return client.post(reverse("datasets:add_files", args=[dataset.pk]), {"upload": upload})


def get_image_ids(dataset, files):
    catalogue = Dataset.objects.get(pk=dataset.pk).revision.catalogue
    id_by_file = {entry.file: entry.image_id for entry in catalogue[:]}
    return [id_by_file[file] for file in ([files] if isinstance(files, str) else files)]


def submit_edit(client, dataset, form_name, **values):
    """Submit one of the dataset's forms, and return the dataset as it is afterwards.

    ``file`` gives the name or names of the images to tick.
    """
    if "file" in values:
        values["image_id"] = get_image_ids(dataset, values.pop("file"))
    client.post(reverse(f"datasets:edit_{form_name}", args=[dataset.pk]), values, follow=True)
    return Dataset.objects.get(pk=dataset.pk)


def get_page(client, name, *args, **query):
    response = client.get(reverse(name, args=args), query)
    assert response.status_code == 200
    return response


def read_messages(response):
    """Return the messages that the request queued for the next page."""
    return " ".join(map(str, get_messages(response.wsgi_request)))


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


@pytest.fixture
def client(client_for, researcher, monkeypatch):
    """The researcher's client. Commit hooks run immediately, since tests never commit."""
    monkeypatch.setattr(transaction, "on_commit", lambda action, **options: action())
    return client_for(researcher)


def get_class_counts():
    return Dataset.objects.get().read_summary()["classes"]
