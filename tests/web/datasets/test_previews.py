import io

import numpy as np
import pytest
from django.urls import reverse
from PIL import Image

from classifier_core.images.margins import Margins
from tests.stripes import encode_png
from tests.web.dataset_helpers import import_dataset, list_files, submit_edit
from webapp.datasets.services.previews import build_margins_query


def build_url(dataset):
    digest = dataset.revision.read_contents().items[0].digest
    return reverse("datasets:thumbnail", args=[dataset.pk, digest])


def fetch_pixels(client, url):
    return np.asarray(Image.open(io.BytesIO(client.get(url).content)))


def test_requested_margins_apply_but_show_a_colleague_no_more(
    client, client_for, other_researcher, run_jobs
):
    dataset = import_dataset(client, run_jobs)
    original = fetch_pixels(client, build_url(dataset))
    dataset = submit_edit(client, dataset, "margins", left=0, top=25, right=0, bottom=0)
    dataset.shared_with.add(other_researcher)
    url = f"{build_url(dataset)}?{build_margins_query(Margins(left=0.25))}"
    assert np.array_equal(fetch_pixels(client, url), original[:, 8:])
    shown = fetch_pixels(client_for(other_researcher), url)
    assert not shown[:8].any()
    assert np.array_equal(shown[8:], original[8:, 8:])
    for invalid in ("x", "0.9_0_0_0_0", "nan_0_0_0_0"):
        assert client.get(build_url(dataset), {"margins": invalid}).status_code == 400


@pytest.mark.parametrize("retained_bytes", [0, 3, 500])
def test_a_truncated_thumbnail_is_rebuilt(client, run_jobs, retained_bytes):
    dataset = import_dataset(client, run_jobs, {"large.png": encode_png(0, size=720)})
    expected = client.get(build_url(dataset)).content
    (path,) = list_files(dataset.thumbnails_directory)
    intact = path.read_bytes()
    path.write_bytes(intact[:retained_bytes])
    assert client.get(build_url(dataset)).content == expected
    assert path.read_bytes() == intact
