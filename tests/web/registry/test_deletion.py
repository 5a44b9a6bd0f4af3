"""What remains of a deleted model, and of a name that came from an upload."""

import pytest
from django.urls import reverse

from classifier_core.inference import load_model
from classifier_core.runs import RunSettings
from tests.web.clinic import build_upload
from tests.web.dataset_helpers import (
    build_two_class_files,
    build_zip,
    client,  # noqa: F401
    upload_bytes,
)
from tests.web.upgrading import use_earlier_schema
from webapp.backups import rows
from webapp.datasets.models import Dataset
from webapp.predictions.services import cases
from webapp.registry.models import ModelVersion, NamedModel
from webapp.registry.services import naming, versions
from webapp.runs import work
from webapp.runs.services.training import start_run


@pytest.fixture
def version(client, researcher, run_jobs):  # noqa: F811
    """The draft of a run on an upload that is named after a patient."""
    upload = upload_bytes(client, build_zip(build_two_class_files()), "Zelda Quux.zip")
    client.post(reverse("datasets:create"), {"upload": upload})
    run_jobs()
    start_run(researcher, Dataset.objects.get(), RunSettings(folds=2, paper_folds=2))
    run_jobs()
    return ModelVersion.objects.get()


def list_model_archives(run):
    paths = [run.results_directory / "model.zip"]
    paths += [run.directory / "steps" / step / "output.zip" for step in ("final", "index-images")]
    return [path for path in paths if path.exists()]


def test_a_run_serves_the_deployed_model_until_it_is_deleted(
    version, researcher, client_for, tmp_path
):
    browser, run = client_for(researcher), version.run
    url = reverse("runs:file", args=[run.pk, "model.zip"])
    versions.set_target_error(version, 0.2, researcher)
    (tmp_path / "model.zip").write_bytes(b"".join(browser.get(url)))
    assert load_model(tmp_path / "model.zip").card.abstention.target_error == 0.2
    assert len(list_model_archives(run)) == 3

    browser.post(reverse("registry:delete", args=[version.pk]))
    assert browser.get(url).status_code == 404
    assert list_model_archives(run) == []
    assert url not in browser.get(reverse("runs:downloads", args=[run.pk])).text
    assert browser.get(run.get_absolute_url()).status_code == 200


def test_the_periodic_task_deletes_only_models_whose_version_is_gone(version):
    work.purge_deleted_models()
    assert len(list_model_archives(version.run)) == 3
    ModelVersion.objects.update(run=None)
    work.purge_deleted_models()
    assert list_model_archives(version.run) == []


def test_a_later_run_without_a_common_class_starts_a_new_model(version, researcher, run_jobs):
    version.card_json["classes"] = ["north", "south"]
    version.save()
    for _ in range(2):
        start_run(researcher, version.dataset, RunSettings(folds=2, paper_folds=2))
        run_jobs()
    titles = list(map(str, ModelVersion.objects.order_by("pk")))
    assert titles == ["zelda-quux v1", "zelda-quux-2 v1", "zelda-quux-2 v2"]


@pytest.mark.parametrize("is_renamed", [False, True])
def test_no_row_keeps_an_uploads_name_after_deletion(
    is_renamed, version, cell, admin, clinician, client_for, run_jobs
):
    versions.approve_version(version, admin)
    versions.set_target_error(version, 0.1, admin)
    case = cases.submit_case(clinician, version, build_upload(cell))
    run_jobs()
    if is_renamed:
        versions.update_description(version.model, "sediment", "", admin)
    assert "zelda" in "".join(rows.dump_rows()).lower()

    browser = client_for(admin)
    browser.post(reverse("datasets:delete", args=[version.dataset_id]))
    browser.post(reverse("registry:delete", args=[version.pk]))
    assert [row for row in rows.dump_rows() if "zelda" in row.lower()] == []
    case.refresh_from_db()
    assert case.model_title == ("sediment v1" if is_renamed else f"model {version.model_id} v1")
    assert naming.create_model("Zelda Quux").last_number == 1


def test_the_upgrade_keeps_files_and_numbers_and_erases_unused_names(transactional_db, data_dir):
    classes = ["centromere", "homogeneous", "membrane", "nucleolar", "speckled"]
    with use_earlier_schema("registry", "0002_modelversion_run") as apps:
        models = apps.get_model("registry", "NamedModel").objects
        models.create(name="zelda-quux", last_number=4)
        for name, origin in [("example-cells-2", "Example cells"), ("hep2", "Zelda")]:
            models.create(name=name).versions.create(
                number=1, origin=origin, card_json={"classes": classes}, target_error=0.05
            )
    example, real = ModelVersion.objects.all()
    assert example.path == data_dir / "models" / f"{example.pk}.zip"
    assert (example.is_synthetic, example.model.is_name_generated) == (True, True)
    assert (real.is_synthetic, real.model.is_name_generated) == (False, False)
    assert not NamedModel.objects.filter(name__contains="zelda").exists()
    assert naming.create_model("Zelda Quux").last_number == 4
