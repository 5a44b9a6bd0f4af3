"""A repeated import request returns the dataset of the first."""

from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from tests.stripes import encode_png
from tests.web.dataset_helpers import build_zip, upload_bytes
from webapp.datasets.models import Dataset
from webapp.datasets.services.importing import start_import
from webapp.uploads.models import Upload
from webapp.uploads.services import store_files


def test_repeated_form_redirects_to_the_same_dataset(client):
    values = {"upload": upload_bytes(client, build_zip({"a/1.png": encode_png(1)}))}
    responses = [client.post(reverse("datasets:create"), values) for _ in range(2)]
    assert {response.url for response in responses} == {Dataset.objects.get().get_absolute_url()}


def test_only_equal_content_and_name_share_a_pending_import(client, researcher, run_jobs):
    def import_image(seed, name):
        upload = store_files(researcher, [SimpleUploadedFile("1.png", encode_png(seed))])
        return start_import(researcher, upload, name)

    first = import_image(1, "cells")
    assert import_image(1, "cells") == first
    assert Upload.objects.count() == 1
    assert first not in (import_image(2, "cells"), import_image(1, "other"))
    run_jobs()
    assert import_image(1, "cells") != first
