import pytest

from tests.stripes import build_unlabelled_files
from tests.web.dataset_helpers import client, import_dataset  # noqa: F401
from tests.web.labelling_helpers import IMAGE_COUNT, post_json


@pytest.fixture
def unlabelled_dataset(client, run_jobs):  # noqa: F811
    dataset = import_dataset(client, run_jobs, build_unlabelled_files(IMAGE_COUNT))
    post_json(client, "classes", dataset, action="add", names=["striped", "plain"])
    dataset.refresh_from_db()
    return dataset


@pytest.fixture
def colleague_client(client_for, other_researcher, unlabelled_dataset):
    unlabelled_dataset.shared_with.add(other_researcher)
    unlabelled_dataset.colleagues_can_label = True
    unlabelled_dataset.save(update_fields=["colleagues_can_label"])
    return client_for(other_researcher)
