import io
import zipfile

import numpy as np
import pydicom
import pytest
from django.urls import reverse
from PIL import Image

from classifier_core.datasets.scan import hash_identifier
from classifier_core.errors import DatasetError
from tests.stripes import encode_png
from tests.web.dataset_helpers import (
    add_files,
    build_two_class_files,
    build_zip,
    get_image_ids,
    get_page,
    import_dataset,
    read_messages,
    submit_edit,
)
from webapp.audit.models import Event
from webapp.datasets.revisions import derive_patient_key
from webapp.datasets.services import editing
from webapp.erasure import work
from webapp.erasure.models import Erasure
from webapp.jobs import lifecycle
from webapp.runs.models import Download, Evaluation, Run
from webapp.runs.services.training import delete_run

PATIENT = "Quixley"
PATIENT_IMAGES = {"dark/quixley-1.png": encode_png(901), "dark/zanzibar.png": encode_png(902)}
PATIENT_ROWS = [f"{name},dark,{PATIENT},north" for name in (*PATIENT_IMAGES, "dark/yucatan.png")]


def build_files(with_images=True):
    files = build_two_class_files()
    files["labels.csv"] += "\n".join(["", *PATIENT_ROWS]).encode()
    files |= {"dark/yucatan.png": b"corrupt", "notes/Quixley consent.pdf": b"%PDF"}
    return files | (PATIENT_IMAGES if with_images else {})


def decode_png(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def list_decisions(dataset):
    dataset.refresh_from_db()
    contents = dataset.revision.read_contents()
    decisions = {item.file: (item.label, item.group, True) for item in contents.items}
    return decisions | {
        item.file: (item.label, item.group, False) for item in contents.excluded_items
    }


def test_nothing_of_the_patient_remains_and_the_rest_is_unchanged(
    client, researcher, run_jobs, train_run, confirm_erasure, find_text, decode_stored_images
):
    dataset = import_dataset(client, run_jobs, build_files(with_images=False))
    earlier_run = train_run(dataset)
    add_files(client, dataset, PATIENT_IMAGES)
    run_jobs()
    deleted_run, run = train_run(dataset), train_run(dataset)
    expected_versions = {deleted_run.version, run.version}
    delete_run(researcher, deleted_run)
    for each in (earlier_run, run):
        lifecycle.enqueue_job(
            "download",
            Download.objects.create(owner=researcher, run=each, kind="result.zip"),
            researcher,
        )
    compared = get_page(client, "runs:compare", run=[earlier_run.pk, run.pk])
    assert compared.status_code == 200
    other_model = train_run(
        import_dataset(client, run_jobs, build_two_class_files(first_seed=500))
    ).version
    evaluation = Evaluation.objects.create(owner=researcher, version=other_model, dataset=dataset)
    lifecycle.enqueue_job("evaluation", evaluation, researcher)
    run_jobs()
    dataset.refresh_from_db()
    choices = dataset.revision.read_choices().relabel_images(
        get_image_ids(dataset, ["dark/zanzibar.png", "dark/0-0.png"]), "light"
    )
    editing.apply_choices(
        researcher,
        dataset,
        choices.exclude_images(get_image_ids(dataset, ["dark/quixley-1.png", "dark/0-1.png"])),
    )
    expected = {k: v for k, v in list_decisions(dataset).items() if k not in PATIENT_IMAGES}
    assert find_text(PATIENT)

    confirmation = confirm_erasure(dataset, "patient", patient=PATIENT.upper())
    assert confirmation.context["selection"].files == sorted(PATIENT_IMAGES)
    assert confirmation.context["deleted_runs"] == [run]
    run_jobs()

    assert [find_text(name) for name in (PATIENT, "zanzibar", "yucatan")] == [[], [], []]
    stored = [image.pixels for image in decode_stored_images()]
    assert len(stored) == 48
    for data in PATIENT_IMAGES.values():
        assert not any(np.array_equal(decode_png(data), pixels) for pixels in stored)
    assert list_decisions(dataset) == expected
    assert list(dataset.runs.all()) == [earlier_run]
    assert set(Erasure.objects.get().versions.all()) == expected_versions
    for response in (confirmation, get_page(client, "datasets:manage", dataset.pk)):
        text = response.content.decode()
        assert all(f"{version} (draft)" in text for version in expected_versions)
        assert f"{earlier_run.version} (draft)" not in text
    assert Event.objects.get(action="dataset.patient_erased").username == researcher.username
    get_page(client, "runs:detail", earlier_run.pk)
    get_page(client, "runs:evaluation", evaluation.pk)
    get_page(client, "datasets:thumbnail", dataset.pk, earlier_run.core_run.dataset.items[0].digest)
    assert train_run(dataset).read_report().validation.images == 23


def test_fields_crops_box_files_and_copies_are_erased(
    client, run_jobs, confirm_erasure, find_text, decode_stored_images, build_box_file
):
    boxes = {"a": (2, 4, 22, 24), "b": (30, 4, 50, 24)}
    names = ["f1", "f2", "f3", "zanzibar"]
    files = {f"{name}.png": encode_png(index, size=64) for index, name in enumerate(names)}
    files |= {f"{name}.xml": build_box_file(f"{name}.png", boxes) for name in names}
    files |= {"more/yucatan.png": encode_png(9, size=64), "more/copy.png": files["zanzibar.png"]}
    rows = ["f1.png,p1", "f2.png,p2", "f3.png,p3", "zanzibar.png,Quixley", "yucatan.png,Quixley"]
    files["labels.csv"] = "\n".join(["file,patient", *rows]).encode()
    dataset = import_dataset(client, run_jobs, files)
    assert len(decode_stored_images()) == 13

    confirmation = confirm_erasure(dataset, "patient", patient="zanzibar.png")
    assert confirmation.context["selection"].copies == ["more/copy.png"]
    run_jobs()
    assert [find_text(name) for name in (PATIENT, "zanzibar", "yucatan")] == [[], [], []]
    assert len(decode_stored_images()) == 9
    assert len(list_decisions(dataset)) == 6


def test_a_patient_with_rows_but_no_image_is_erased(client, run_jobs, confirm_erasure, find_text):
    dataset = import_dataset(client, run_jobs, build_files(with_images=False))
    expected = list_decisions(dataset)
    confirm_erasure(dataset, "patient", patient=PATIENT)
    run_jobs()
    assert [find_text(name) for name in (PATIENT, "zanzibar", "yucatan")] == [[], [], []]
    assert list_decisions(dataset) == expected


def test_a_dicom_patient_is_erased_with_the_hash_of_their_id(
    client, run_jobs, confirm_erasure, find_text
):
    def build_dicom(seed, patient_id):
        dicom = pydicom.Dataset()
        dicom.set_pixel_data(decode_png(encode_png(seed)), "MONOCHROME2", 8)
        dicom.SOPClassUID, dicom.PatientID = pydicom.uid.SecondaryCaptureImageStorage, patient_id
        buffer = io.BytesIO()
        dicom.save_as(buffer, enforce_file_format=True)
        return buffer.getvalue()

    patients = ["p1", "p2", "p3", "p4", PATIENT]
    files = {f"scan{seed}.dcm": build_dicom(seed, patients[seed // 2]) for seed in range(10)}
    rows = [f"{patient},{'ab'[index % 2]}" for index, patient in enumerate(patients)]
    files["labels.csv"] = "\n".join(["patient,label", *rows]).encode()
    dataset = import_dataset(client, run_jobs, files)
    names = (PATIENT, hash_identifier(PATIENT, derive_patient_key()), "scan8", "scan9")
    assert all(map(find_text, names))
    confirm_erasure(dataset, "patient", patient=PATIENT)
    run_jobs()
    assert not any(map(find_text, names))
    labels = {file: label for file, (label, *_) in list_decisions(dataset).items()}
    assert labels == {f"scan{seed}.dcm": "ab"[seed // 2 % 2] for seed in range(8)}


def test_a_numeric_id_does_not_match_labels_or_file_names(client, run_jobs, confirm_erasure):
    files = {f"{number}.png": encode_png(number) for number in range(8)}
    rows = [f"{number},{number % 2},{3 - number // 2}" for number in range(8)]
    files["labels.csv"] = "\n".join(["image,label,patient", *rows]).encode()
    dataset = import_dataset(client, run_jobs, files)
    expected = {k: v for k, v in list_decisions(dataset).items() if k not in ("4.png", "5.png")}
    confirm_erasure(dataset, "patient", patient="1")
    run_jobs()
    assert list_decisions(dataset) == expected


def test_labels_and_groups_survive_the_erasure_of_a_whole_class(
    client, run_jobs, confirm_erasure, find_text
):
    directories = ["benign/p1", "benign/p2", "benign/p3", "malignant/quixley7"]
    names = [f"{directory}/{number}.png" for directory in directories for number in range(2)]
    dataset = import_dataset(
        client, run_jobs, {name: encode_png(seed) for seed, name in enumerate(names)}
    )
    confirm_erasure(dataset, "patient", patient="quixley7")
    run_jobs()
    expected = {name: (*name.split("/")[:2], True) for name in names[:6]}
    assert list_decisions(dataset) == expected
    assert find_text(PATIENT) == []
    add_files(client, dataset, {"malignant/p9/0.png": encode_png(90)})
    run_jobs()
    assert list_decisions(dataset) == expected | {"malignant/p9/0.png": ("malignant", "p9", True)}


@pytest.mark.parametrize("crashed_step", ["unlink", "purge"])
def test_an_erasure_that_crashes_in_a_commit_is_resumed(
    client, run_jobs, confirm_erasure, find_text, decode_stored_images, monkeypatch, crashed_step
):
    dataset = import_dataset(client, run_jobs, build_files())
    commit = work.ErasureWork.commit_step

    def commit_and_crash(self, row, step, directory, result):
        with monkeypatch.context() as patch:
            if step == crashed_step:
                # Commit hooks do not run after a rollback.
                patch.setattr("django.db.transaction.on_commit", lambda *args, **kwargs: None)
            commit(self, row, step, directory, result)
        if step == crashed_step:
            raise DatasetError("Simulated crash.")

    confirm_erasure(dataset, "patient", patient=PATIENT)
    with monkeypatch.context() as patch:
        patch.setattr(work.ErasureWork, "commit_step", commit_and_crash)
        run_jobs()
    assert b"not yet erased" in get_page(client, "datasets:manage", dataset.pk).content
    work.resume_erasures()
    run_jobs()
    assert Erasure.objects.get().state == Erasure.State.PURGED
    assert find_text(PATIENT) == []
    assert len(decode_stored_images()) == len(list_decisions(dataset)) == 24


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [("nobody", "No patient"), ("", "No patient"), ("1.png", "Several patients")],
)
def test_an_unknown_or_ambiguous_name_is_refused(client, run_jobs, query, expected_message):
    dataset = import_dataset(
        client,
        run_jobs,
        {"a/1.png": encode_png(1), "b/1.png": encode_png(2), "b/2.png": encode_png(3)},
    )
    response = client.post(reverse("erasure:patient", args=[dataset.pk]), {"patient": query})
    assert expected_message in read_messages(response)


def test_a_stale_confirmation_or_an_active_run_erases_nothing(client, run_jobs):
    dataset = import_dataset(client, run_jobs, build_files())
    url = reverse("erasure:patient", args=[dataset.pk])
    values = {"patient": PATIENT}
    values["confirmation"] = client.post(url, values).context["confirmation"]
    client.post(reverse("runs:train", args=[dataset.pk]))
    assert "Wait for it or cancel it" in read_messages(client.post(url, values))
    lifecycle.cancel_job(Run.objects.get().job)
    assert b"changed meanwhile" in client.post(url, values).content
    assert not Erasure.objects.exists()


def test_confirmation_reads_only_the_fingerprints_of_models(client, run_jobs, train_run):
    dataset = import_dataset(client, run_jobs, build_files())
    intact, corrupt = train_run(dataset).version, train_run(dataset).version
    corrupt.path.write_bytes(b"corrupt")
    # Without its largest array, which belongs to the predictor, the model cannot be loaded.
    with zipfile.ZipFile(intact.path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    del members[max(filter(lambda name: "arrays/" in name, members), key=lambda n: len(members[n]))]
    intact.path.write_bytes(build_zip(members))
    response = client.post(reverse("erasure:patient", args=[dataset.pk]), {"patient": PATIENT})
    for name, version in (("trained_versions", intact), ("unchecked_versions", corrupt)):
        assert [url for _, url in response.context[name]] == [version.get_absolute_url()]


@pytest.mark.parametrize("keep", [[], ["light/similar.png", "light/exact.png"]])
def test_a_near_copy_can_be_kept_but_an_exact_copy_cannot(client, run_jobs, confirm_erasure, keep):
    original = PATIENT_IMAGES["dark/zanzibar.png"]
    buffer = io.BytesIO()
    Image.fromarray(decode_png(original) + 1).save(buffer, "PNG")
    copies = {"light/exact.png": original, "light/similar.png": buffer.getvalue()}
    dataset = import_dataset(client, run_jobs, build_files() | copies)
    context = confirm_erasure(dataset, "patient", patient=f" {PATIENT} ", keep=keep).context
    assert (context["query"], context["exact_copies"]) == (PATIENT, ["light/exact.png"])
    assert [copy.file for copy in context["near_copies"]] == ["light/similar.png"]
    run_jobs()
    assert [file for file in copies if file in list_decisions(dataset)] == keep[:1]


def test_the_history_collapses_all_but_the_last_three_erasures(client, run_jobs):
    dataset = import_dataset(client, run_jobs)
    for _ in range(5):
        Erasure.objects.create(dataset=dataset, kind="patient", state=Erasure.State.PURGED)
    sections = get_page(client, "datasets:manage", dataset.pk).text.split("Earlier erasures (2)")
    assert [section.count("A patient: erased") for section in sections] == [3, 2]


def test_edit_history_and_removed_tables_are_erased(client, run_jobs, confirm_erasure, find_text):
    dataset = import_dataset(client, run_jobs, build_files())
    add_files(client, dataset, {"second.csv": f"patient,ward\n{PATIENT},a\np0-0,b".encode()})
    run_jobs()
    dataset = submit_edit(client, dataset, "table", remove="1/second.csv")
    assert dataset.revision.read_choices().removed_tables
    submit_edit(
        client, dataset, "images", action="relabel", file="dark/zanzibar.png", label=PATIENT
    )
    confirm_erasure(dataset, "patient", patient=PATIENT)
    run_jobs()
    assert find_text(PATIENT) == []
    assert "second.csv" not in get_page(client, "datasets:labels", dataset.pk).text
