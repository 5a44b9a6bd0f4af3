"""An erasure, such as that of a withdrawn contribution, waits for the jobs that read the pixels."""

import pytest

from classifier_core.errors import DatasetError
from webapp.erasure.services import check_idle
from webapp.jobs.models import Job
from webapp.registry.models import ModelVersion, NamedModel
from webapp.runs.models import VersionComparison


def test_erasure_waits_for_version_comparison(unlabelled_dataset, researcher):
    check_idle(unlabelled_dataset)
    model = NamedModel.objects.create(name="cells")
    version = ModelVersion.objects.create(model=model, number=1, card_json={}, target_error=0.05)
    VersionComparison.objects.create(
        owner=researcher,
        candidate=version,
        baseline=version,
        dataset=unlabelled_dataset,
        job=Job.objects.create(kind="comparison"),
    )
    with pytest.raises(DatasetError, match="using this dataset"):
        check_idle(unlabelled_dataset)
