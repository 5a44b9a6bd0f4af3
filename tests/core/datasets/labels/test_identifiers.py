"""Patient ids and DICOM UIDs decide which images share a fold."""

import pytest

from classifier_core.datasets import Dataset, PixelStore, Scan, scan_source
from classifier_core.errors import DatasetError
from classifier_core.identifiers import is_placeholder, reject_rounded_ids

PLACEHOLDERS = ["unknown", "N/A", "-", "NA", "#N/A", "n.a.", "None", "NULL", "nan", "?", "--", "—"]
PLACEHOLDERS += ["Not available", "missing", "UNKNOWN PATIENT", "Anonymized", "#VALUE!", "XXXX"]


def build_table(file_names, patient_ids):
    rows = (f'{name},"{value}"' for name, value in zip(file_names, patient_ids, strict=True))
    return "file,patient\n" + "\n".join(rows)


def list_linked_files(dataset):
    files_by_group = {}
    for item, group in zip(dataset.items, dataset.compute_linked_groups(), strict=True):
        files_by_group.setdefault(group, []).append(item.file)
    return sorted(sorted(files) for files in files_by_group.values())


def build_dicom_files(factory, get_tags):
    """Return a/0.dcm to a/5.dcm, each with the header values ``get_tags(index)``."""
    return {
        f"a/{index}.dcm": factory.encode_dicom(factory.generate_noise(), **get_tags(index))
        for index in range(6)
    }


EXPECTED_PAIRS = [[f"a/{index}.dcm", f"a/{index + 1}.dcm"] for index in (0, 2, 4)]


@pytest.mark.parametrize(
    "value", ["0", "1", "X", "A", "NA12878", "anon-17", "Nancy", "患者", "p-1"]
)
def test_real_ids_are_not_placeholders(value):
    assert not is_placeholder(value)


def test_placeholders_in_a_table_are_missing_values(factory, find_issue):
    patient_ids = ["p1", "p1", "p2", *PLACEHOLDERS]
    files = factory.encode_images(*(f"{'ab'[n % 2]}/{n}.png" for n in range(len(patient_ids))))
    dataset = factory.read_dataset(files | {"t.csv": build_table(files, patient_ids)})
    assert {item.group for item in dataset.items} == {"p1", "p2", None}
    assert find_issue(dataset, "images-without-group").count == len(PLACEHOLDERS)


def test_a_column_of_only_placeholders_gives_no_groups(factory, find_issue):
    files = factory.encode_two_classes()
    dataset = factory.read_dataset(
        files | {"t.csv": build_table(files, ["unknown", "N/A", "-"] * 4)}
    )
    assert dataset.import_report.group_from == "none"
    assert find_issue(dataset, "no-groups")


def test_placeholders_in_dicom_headers_are_missing_values(factory):
    patient_ids = ["p1", "p2", "Not available", "NULL", "missing", "-"]
    dataset = factory.read_dataset(
        build_dicom_files(factory, lambda index: {"PatientID": patient_ids[index]})
    )
    assert sorted(item.file for item in dataset.items if item.group) == ["a/0.dcm", "a/1.dcm"]


@pytest.mark.parametrize("value", ["2.02606E+11", "2,02606E+11", "2.03e+11", "2E+11"])
def test_ids_shortened_by_excel_are_refused(factory, value):
    files = factory.encode_two_classes()
    with pytest.raises(DatasetError, match=r"“patient” were shortened by Excel.*as Text"):
        factory.read_dataset(files | {"t.csv": build_table(files, [value] * 6 + ["17"] * 6)})


def test_shortened_ids_that_should_match_directories_are_refused(factory):
    files = factory.encode_images(*(f"20260600000{index}/1.png" for index in range(6)))
    table = "patient,label\n" + "2.02606E+11,a\n2.02606E+11,b\n" * 3
    with pytest.raises(DatasetError, match="shortened by Excel"):
        factory.read_dataset(files | {"t.csv": table})


def test_only_ids_that_lost_digits_are_refused():
    values = ["202606000001", "1E5", "12E+3A", "2.02606000001E+11", None, "3.1E+12"]
    with pytest.raises(DatasetError, match=r"“3\.1E\+12”"):
        reject_rounded_ids(values, "the column")


def test_scientific_notation_in_a_measurement_column_is_accepted(factory):
    files = factory.encode_two_classes()
    rows = (f"{name},p{index // 2},4.5E+12" for index, name in enumerate(files))
    dataset = factory.read_dataset(files | {"t.csv": "file,patient,rbc\n" + "\n".join(rows)})
    assert dataset.build_summary()["groups"] == 6


@pytest.mark.parametrize("uid_name", ["StudyInstanceUID", "SeriesInstanceUID"])
@pytest.mark.parametrize("patient_id", ["", "ANONYMOUS", "same", "random{}"])
def test_a_study_or_series_shares_a_fold_whatever_the_patient_id(factory, uid_name, patient_id):
    files = build_dicom_files(
        factory,
        lambda index: {uid_name: f"1.2.{index // 2}", "PatientID": patient_id.format(index)},
    )
    assert list_linked_files(factory.read_dataset(files)) == EXPECTED_PAIRS


def test_studies_are_not_counted_as_patients_and_survive_storage(factory, tmp_path):
    files = build_dicom_files(factory, lambda index: {"StudyInstanceUID": f"1.2.840.{index // 2}"})
    dataset = factory.read_dataset(files)
    assert (dataset.build_summary()["groups"], dataset.patient_count) == (3, 0)
    assert dataset.items == factory.read_dataset(files).items  # under another hash key
    dataset.save(tmp_path / "dataset.json")
    assert (
        list_linked_files(Dataset.load(tmp_path / "dataset.json", dataset.store)) == EXPECTED_PAIRS
    )

    scan = scan_source(factory.write_zip(files), PixelStore(tmp_path / "other"), key=b"key")
    scan.save(tmp_path / "scan")
    assert len({image.uid_hashes[0] for image in Scan.load(tmp_path / "scan").images}) == 3
    assert b"1.2.840" not in (tmp_path / "scan").read_bytes()


def test_the_series_of_one_study_share_a_fold(factory):
    files = build_dicom_files(
        factory,
        lambda index: {
            "StudyInstanceUID": f"1.2.{index // 2}",
            "SeriesInstanceUID": f"1.3.{index}",
        },
    )
    assert list_linked_files(factory.read_dataset(files)) == EXPECTED_PAIRS


def test_the_studies_of_one_patient_share_a_fold(factory):
    files = build_dicom_files(
        factory, lambda index: {"StudyInstanceUID": f"1.2.{index}", "PatientID": f"p{index // 2}"}
    )
    assert list_linked_files(factory.read_dataset(files)) == EXPECTED_PAIRS


def test_a_uid_that_all_patients_have_is_ignored(factory):
    files = build_dicom_files(
        factory, lambda index: {"StudyInstanceUID": "1.2.3", "PatientID": f"p{index // 2}"}
    )
    assert list_linked_files(factory.read_dataset(files)) == EXPECTED_PAIRS
