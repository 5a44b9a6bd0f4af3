import subprocess
import sys

import pytest

from webapp.datasets.models import Dataset
from webapp.jobs.models import Job
from webapp.jobs.runner import Runner
from webapp.launcher.method_warmup import MethodWarmer
from webapp.runs.models import Run


def test_a_method_is_warmed_once_when_its_first_model_appears(new_draft, monkeypatch):
    warmed_methods = []
    monkeypatch.setattr("classifier_core.runs.warmup.warm_prediction", warmed_methods.append)
    warmer = MethodWarmer(Runner())
    warmer.warm_new_methods()
    assert warmed_methods == []
    for method in ("mscs", "mscs", "swin-lbp"):
        version = new_draft()
        version.card_json["method"] = method
        version.save()
        warmer.warm_new_methods()
    assert warmed_methods == [{"mscs"}, {"swin-lbp"}]


@pytest.mark.parametrize(("status", "expected"), [("running", {"mscs"}), ("failed", set())])
def test_only_an_active_run_counts_as_use_of_its_method(researcher, status, expected):
    Run.objects.create(
        dataset=Dataset.objects.create(name="Cells", owner=researcher),
        job=Job.objects.create(kind="run", queue="train", status=status),
        owner=researcher,
        method="mscs",
        settings={},
    )
    assert MethodWarmer(Runner()).find_new_methods() == expected


def test_numba_is_imported_only_once_fusion_is_warmed():
    script = (
        "import sys; from classifier_core.runs.warmup import warm_prediction;"
        "warm_prediction({'custom'}); assert 'numba' not in sys.modules;"
        "warm_prediction({'fusion'}); assert 'numba' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
