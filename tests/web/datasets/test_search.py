import pytest

from tests.stripes import encode_png
from tests.web.dataset_helpers import get_page, import_dataset

NAMES = ["a/MÜLLER 1.png", "a/Miller 2.png", "b/mu\u0308ller 3.png", "b/Straße 4.png"]


@pytest.fixture
def search_images(client, run_jobs):
    files = {name: encode_png(seed) for seed, name in enumerate(NAMES)}
    dataset = import_dataset(client, run_jobs, files)

    def list_numbers(text):
        page = get_page(client, "datasets:images", dataset.pk, q=text).context["page"]
        return sorted(int(entry.file[-5]) for entry in page)

    return list_numbers


def test_search_ignores_letter_case_and_accents(search_images):
    for text in ("müller", "MÜLLER", "muller", "mu\u0308ller"):
        assert search_images(text) == [1, 3]
    assert search_images("STRASSE") == [4]
