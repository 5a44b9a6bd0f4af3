"""External validation on the site, which can compare a dataset with the training data."""

import io
import json
import re
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from django.apps import apps
from django.db import connection
from django.urls import reverse
from PIL import Image
from pydicom import Dataset as DicomDataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

from tests.stripes import encode_png
from tests.web.dataset_helpers import build_two_class_files, import_dataset
from webapp.datasets.models import Dataset
from webapp.registry.models import ModelVersion
from webapp.registry.services import versions
from webapp.runs.models import Evaluation

PLANTED = "Quixotic"


def build_external_files(shared_id_count=0):
    """Return 24 new images of 12 patients, of whom ``shared_id_count`` have a training id."""
    files = build_two_class_files(first_seed=100)
    table = files["labels.csv"].replace(b",p0-", b",x0-").replace(b",p1-", b",x1-")
    for index in range(shared_id_count):
        table = table.replace(b",x0-%d," % index, b",P0-%d," % index)
    return files | {"labels.csv": table}


def build_dicom_files(first_seed, get_tags):
    """Return 24 DICOM files, each with the header values ``get_tags(index)``."""
    files = {}
    for index in range(24):
        header = DicomDataset()
        header.file_meta = FileMetaDataset()
        header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        header.SOPClassUID = SecondaryCaptureImageStorage
        image = Image.open(io.BytesIO(encode_png(first_seed + index, 100 * (index % 2))))
        header.set_pixel_data(np.asarray(image), "MONOCHROME2", 8)
        header.update(get_tags(index))
        buffer = io.BytesIO()
        header.save_as(buffer, enforce_file_format=True)
        files[f"{('dark', 'light')[index % 2]}/{index}.dcm"] = buffer.getvalue()
    return files


@pytest.fixture
def validate(client, run_jobs):
    """Import files, validate a version on them, and return the Evaluation."""

    def validate_version(version, files, name="Second hospital"):
        dataset = import_dataset(client, run_jobs, files)
        Dataset.objects.filter(pk=dataset.pk).update(name=name)
        client.post(reverse("runs:evaluate", args=[version.pk]), {"dataset": dataset.pk})
        run_jobs()
        return Evaluation.objects.latest("pk")

    return validate_version


@pytest.fixture
def resolve_ids(client, run_jobs):
    def resolve_ambiguous_ids(validation, patients):
        client.post(reverse("runs:answer_evaluation", args=[validation.pk]), {"patients": patients})
        run_jobs()
        return Evaluation.objects.get(pk=validation.pk)

    return resolve_ambiguous_ids


def get_text(client, row):
    response = client.get(row.get_absolute_url())
    assert response.status_code == 200
    return " ".join(response.text.split())


@pytest.mark.parametrize(("patients", "expected_count"), [("same", 18), ("different", 24)])
def test_equal_ids_publish_no_score_until_resolved(
    client, run, validate, resolve_ids, patients, expected_count
):
    validation = validate(run.version, build_external_files(shared_id_count=3))
    assert validation.score is None
    assert "P0-0, P0-1, P0-2" in get_text(client, validation)
    assert "P0-0" not in json.dumps(validation.report)
    assert "Second hospital" not in get_text(client, run.version)
    form_page = client.get(reverse("runs:evaluate", args=[run.version.pk]))
    assert validation.get_absolute_url() in form_page.text
    assert resolve_ids(validation, "maybe").score is None

    validation = resolve_ids(validation, patients)
    assert validation.score["images"] == expected_count
    assert "Are these the same patients" not in get_text(client, validation)
    card = get_text(client, run.version)
    assert "Second hospital" in card
    assert "not checked" not in card
    opposite = "different" if patients == "same" else "same"
    assert resolve_ids(validation, opposite).score["images"] == expected_count
    assert list(validation.details_path.parent.iterdir()) == [validation.details_path]


def test_a_near_duplicate_excludes_its_patient_without_a_question(client, run, validate):
    buffer = io.BytesIO()
    image = Image.open(io.BytesIO(build_two_class_files()["dark/0-5.png"]))
    image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(buffer, "JPEG", quality=95)
    validation = validate(run.version, build_external_files() | {"dark/0-0.png": buffer.getvalue()})
    assert (validation.seen_count, validation.score["images"]) == (1, 22)
    assert "dark/0-1.png" in get_text(client, validation)


def test_dicom_studies_and_patients_are_compared(client, run_jobs, train, validate, resolve_ids):
    training_files = build_dicom_files(
        0, lambda index: {"PatientID": f"t{index // 2}", "StudyInstanceUID": f"1.2.{index // 2}"}
    )
    version = train(import_dataset(client, run_jobs, training_files)).version

    def get_tags(index):
        """Images 0 and 1 have a training study's UID; 2 and 3, a training patient's id."""
        patient = index // 2
        uid = "1.2.0" if patient == 0 else f"1.3.{patient}"
        return {"PatientID": "t5" if patient == 1 else f"e{patient}", "StudyInstanceUID": uid}

    validation = validate(version, build_dicom_files(100, get_tags))
    assert validation.report["equal_id_count"] == 1
    assert resolve_ids(validation, "same").score["images"] == 20

    files = build_external_files()
    files["labels.csv"] = files["labels.csv"].replace(b",x0-0,", b",t07,")
    assert validate(version, files).report["equal_id_count"] == 1


def test_patients_are_still_compared_after_the_run_is_deleted(client, run, validate):
    version = run.version
    client.post(reverse("runs:delete", args=[run.pk]))
    assert ModelVersion.objects.get(pk=version.pk).run is None
    assert validate(version, build_external_files(2)).report["equal_id_count"] == 2


def test_without_the_training_data_patients_are_stated_to_be_unchecked(client, run, validate):
    version = run.version
    client.post(reverse("datasets:delete", args=[run.dataset_id]))
    validation = validate(version, build_external_files(2))
    assert validation.score["images"] == 24
    for row in (validation, version):
        assert "Patients were not checked" in get_text(client, row)

    validation = validate(version, build_two_class_files() | {"dark/new.png": encode_png(900)})
    assert validation.score is None
    assert "trained on, or a copy of it" in validation.job.error


def test_a_partial_validation_states_its_coverage(client, run, validate):
    files = {name: data for name, data in build_external_files().items() if "light/" not in name}
    validation = validate(run.version, files)
    for row in (validation, run.version):
        assert "Covers only 1 of 2 classes. Not tested: light." in get_text(client, row)
    assert "<dt>Precision" not in get_text(client, validation)
    assert validation.score["macro_precision"] is None
    assert re.search(r'x="50.00%"[^>]*>guessing', get_text(client, validation))


def test_the_abstention_rate_states_its_target_error(client, researcher, run, validate):
    validation = validate(run.version, build_external_files())
    text = get_text(client, validation)
    assert "At a target error of 5%:" in text
    assert "The target is now" not in text
    versions.set_target_error(run.version, 0.275, researcher)
    text = get_text(client, validation)
    assert "At a target error of 5%:" in text
    assert "The target is now 27.5%" in text


def test_the_training_dataset_is_neither_offered_nor_accepted(client, run):
    url = reverse("runs:evaluate", args=[run.version.pk])
    assert not client.get(url).context["form"].fields["dataset"].queryset
    assert "was not trained on" in client.post(url, {"dataset": run.dataset_id}).text
    assert not Evaluation.objects.exists()


def test_a_copy_of_the_training_dataset_gives_no_score_on_its_test_set(
    client, run_jobs, train, validate
):
    files = {
        f"train/{name}": data for name, data in build_two_class_files().items() if ".png" in name
    }
    files |= {
        f"test/{name}": data
        for name, data in build_two_class_files(4, 50).items()
        if ".png" in name
    }
    validation = validate(train(import_dataset(client, run_jobs, files)).version, files)
    assert validation.score is None
    assert "trained on all" in validation.job.error


@pytest.mark.parametrize("is_dataset_deleted", [False, True])
def test_an_earlier_score_on_the_training_dataset_is_not_external(
    client, researcher, run, is_dataset_deleted
):
    validation = run.version.evaluations.create(
        owner=researcher,
        dataset=None if is_dataset_deleted else run.dataset,
        seen_count=24 if is_dataset_deleted else 0,
        report={"test": run.version.card_json["validation"], "classes": run.version.classes},
    )
    assert ">External" not in get_text(client, run.version)
    assert "not an external validation" in get_text(client, validation)


def test_deleting_the_dataset_keeps_the_score_and_deletes_its_text(client, run, validate):
    files = build_external_files() | {f"{PLANTED}-class/1.png": encode_png(900)}
    files[f"dark/{PLANTED}.png"] = build_two_class_files()["dark/0-0.png"]
    files["labels.csv"] += f"\n{PLANTED}-class/1.png,{PLANTED}-class,y,north".encode()
    files["labels.csv"] += f"\ndark/{PLANTED}.png,dark,z,north".encode()
    validation = validate(run.version, files, name=f"{PLANTED} clinic")
    text = get_text(client, validation)
    assert f"dark/{PLANTED}.png" in text
    assert f"{PLANTED}-class (1)" in text
    assert PLANTED not in json.dumps(validation.report)
    # Format 1 stored table values in the row.
    legacy_values = {"unknown_classes": {PLANTED: 1}, "breakdowns": {"site": [{"value": PLANTED}]}}
    Evaluation.objects.update(report=validation.report | legacy_values)

    client.post(reverse("datasets:delete", args=[validation.dataset_id]), follow=True)
    assert PLANTED not in str(list(Evaluation.objects.values()))
    assert not validation.details_path.exists()
    assert Evaluation.objects.get().score["images"] == 24
    assert PLANTED not in get_text(client, validation) + get_text(client, run.version)
    client.post(reverse("runs:delete_evaluation", args=[validation.pk]))
    assert not Evaluation.objects.exists()


def test_the_migration_redacts_format_1_rows_and_keeps_their_files(client, run, validate):
    retained = validate(run.version, build_external_files())
    retained.details_path.with_name(f"{retained.pk}.json").write_text('["dark/seen.png"]')
    report = retained.report | {"unknown_classes": {PLANTED: 1}, "breakdowns": {PLANTED: []}}
    Evaluation.objects.update(report=report, seen_count=1, details_name="")
    orphan = run.version.evaluations.create(owner=run.owner, dataset_name=PLANTED, report=report)

    migration = import_module("webapp.runs.migrations.0002_evaluation_details")
    migration.upgrade_evaluations(apps, SimpleNamespace(connection=connection))
    assert PLANTED not in str(Evaluation.objects.values().get(pk=orphan.pk))
    text = get_text(client, retained)
    assert "dark/seen.png" in text
    assert f"{PLANTED} (1)" in text
