from classifier_core.datasets import Choices, PixelStore, interpret_scan, scan_source
from classifier_core.datasets.checks.overlap import find_overlap

KEY = b"key"


def import_studies(factory, study_uids):
    """Return the dataset and the scan of two DICOM files for each study, without patient ids."""
    files = {
        f"{'ab'[index % 2]}/{uid}.{number}.dcm": factory.encode_dicom(
            factory.generate_noise(), StudyInstanceUID=uid
        )
        for index, uid in enumerate(study_uids)
        for number in range(2)
    }
    store = PixelStore(factory.allocate_path())
    scan = scan_source(factory.write_zip(files), store, key=KEY)
    return interpret_scan(scan, store, Choices(group_from="study"), key=KEY), scan


def test_the_numbers_of_dicom_studies_are_not_compared_as_patient_ids(factory):
    reference = import_studies(factory, ["1.2.1", "1.2.2", "1.2.3"])
    external = import_studies(factory, ["1.2.3", "1.2.4", "1.2.5"])
    overlap = find_overlap(*reference, *external, KEY)
    assert overlap.same_study_files == {"a/1.2.3.0.dcm", "a/1.2.3.1.dcm"}
    assert (overlap.equal_id_files, overlap.patient_check) == (set(), "none")
