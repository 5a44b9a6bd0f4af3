"""Layouts that have tables or JSON files beside the images."""

from tests.core.datasets.labels.study_layouts import CHINESE, GERMAN, GROUPS, UNKNOWN, Layout


def build_table_layout(columns, path="images/im{n:03}.png", **options):
    return Layout(path, {"data.csv": {"file": "im{n:03}.png", **columns}}, **options)


TABLE_LAYOUTS = {
    "covariates": build_table_layout({"label": "{label}", "age": "{age}", "sex": "{sex}"}),
    "repeated_measurement": build_table_layout({"label": "{label}", "glucose": "{age}"}),
    "measurement_of_each_image": build_table_layout({"label": "{label}", "pulse": "{pulse}"}),
    "table_in_each_class": Layout(
        "{label}/{n}.png",
        {"{label}/meta.csv": {"FILE NAME": "{n}", "FORMAT": "PNG", "patient": "{p}"}},
        **UNKNOWN,
        **GROUPS,
    ),
    "restarting_numbers": Layout(
        "{split}/{k}{p}.png", {"{split}_labels.csv": {"Num": "{k}{p}", "Class": "{label}"}}
    ),
    "site_and_local_id": Layout(
        "{site}/{n}.png",
        {"t.csv": {"file": "{n}.png", "label": "{label}", "center": "{site}", "case": "{p}"}},
        **GROUPS,
    ),
    "folds": build_table_layout({"label": "{label}", "fold": "{s}", "kfold": "{k}"}),
    "usage_column": build_table_layout(
        {"emotion": "{y}", "Usage": "{split}"}, splits=("Training", "PublicTest")
    ),
    "official_split": build_table_layout(
        {"label": "{label}", "official_split": "{split}"},
        splits=("development", "evaluation"),
        questions="split",
    ),
    "predictions_beside_labels": build_table_layout(
        {"true_label": "{label}", "predicted_label": "{sex}"}
    ),
    "two_readers": build_table_layout(
        {"reader1": "{sex}", "reader2": "{s}", "consensus": "{label}"}, questions="label"
    ),
    "label_and_its_number": build_table_layout({"label": "{y}", "label_name": "{label}"}),
    "scanner_type": build_table_layout({"type": "{site}", "Malignancy": "{y}"}, questions="label"),
    "study_uid": build_table_layout(
        {"label": "{label}", "StudyInstanceUID": "1.2.840.{p}"}, **GROUPS, questions="group"
    ),
    "eye_and_patient": build_table_layout(
        {"label": "{label}", "eye_id": "E{p}{k}", "ID": "{p}"}, **GROUPS, questions="group"
    ),
    "patient_only_in_directory": Layout(
        "{hash}/im{n}.png", {"t.csv": {"file": "im{n}.png", "label": "{label}"}}, **GROUPS
    ),
    "surname_directories": Layout(
        "{surname}/im{n}.png",
        {"t.csv": {"file": "im{n}.png", "label": "{label}"}},
        **GROUPS,
        questions="group",
    ),
    "patient_only_in_name": Layout(
        "PAT_{p}_{n}.png",
        {"t.csv": {"img_id": "PAT_{p}_{n}.png", "diagnostic": "{label}"}},
        **GROUPS,
        questions="group",
    ),
    "slide_table": Layout(
        "tiles/{hash}_{k}_0.png",
        {"t.csv": {"image_id": "{hash}", "isup_grade": "{y}", "data_provider": "{site}"}},
        **GROUPS,
        questions="label",
    ),
    "table_for_each_class": Layout(
        "images/im{n}.png",
        {"{label}_cases.csv": {"file": "im{n}.png", "patient": "P{p}"}},
        **GROUPS,
    ),
    "file_list_for_each_class": Layout("images/im{n}.png", {"{label}.csv": {"file": "im{n}.png"}}),
    "site_tables_named_after_the_disease": Layout(
        "images/im{n}.png",
        {"cancer_{site}.csv": {"file": "im{n}.png", "patient": "P{p}"}},
        **GROUPS,
        has_labels=False,
    ),
    "flag_headed_test": build_table_layout(
        {"label": "{label}", "test": "{is_test}"}, questions="split"
    ),
    "result_headed_test": build_table_layout({"test": "{y}"}, classes=("0", "1")),
    "row_for_each_directory": Layout(
        "{letters}/{k}.png",
        {"t.csv": {"folder": "{letters}", "label": "{label}"}},
        **GROUPS,
        questions="group",
    ),
    "json_beside_each_directory": Layout(
        "P{p}/{k}.png", {"P{p}.json": {"diagnosis": "{label}"}}, **GROUPS
    ),
    "table_for_each_patient": Layout(
        "P{p}/{k}.png", {"P{p}/labels.csv": {"file": "{k}.png", "label": "{label}"}}, **GROUPS
    ),
    "split_by_patient_table": Layout(
        "{label}/P{p}/{k}.png", {"splits.csv": {"patient": "P{p}", "set": "{split}"}}, **GROUPS
    ),
    "split_lists_of_patients": Layout(
        "{label}/P{p}/{k}.png", {"{split}_patients.txt": {"patient": "P{p}"}}, **GROUPS
    ),
    "unrelated_numbers": Layout(
        "{label}/{n}.png", {"results.csv": {"epoch": "{n}", "loss": "0.{pulse}"}}, **UNKNOWN
    ),
    "classes_beside_unknown_column": build_table_layout(
        {"protocol": "{view}"}, "{label}/im{n:03}.png"
    ),
    "unknown_classes_beside_covariates": build_table_layout(
        {"age": "{age}", "patient": "{p}"}, "{label}/im{n:03}.png", **UNKNOWN, **GROUPS
    ),
    "sites_beside_unknown_columns": build_table_layout(
        {"Gewebe": "{label}", "Ansicht": "{view}"},
        "{site}/im{n:03}.png",
        **UNKNOWN,
        questions="label",
    ),
    "sites_beside_grade": build_table_layout(
        {"grade": "{y}", "age": "{age}"},
        "{site}/im{n:03}.png",
        classes=("0", "1"),
        questions="label",
    ),
    "sites_beside_diagnosis": build_table_layout(
        {"diagnosis": "{label}", "hospital": "{site}"}, "{site}/im{n:03}.png", **UNKNOWN
    ),
    "sites_named_by_column": build_table_layout(
        {"hospital": "{site}", "age": "{age}"},
        "{site}/im{n:03}.png",
        has_labels=False,
        questions="label",
    ),
    "typed_labels": build_table_layout({"label": "{typed}"}),
    "spelled_ids": build_table_layout({"label": "{label}", "patient": "{spelled}"}, **GROUPS),
    "german_headings": Layout(
        "Bilder/{n}.png",
        {
            "Liste.csv": {
                "Bild": "{n}",
                "Befund": "{label}",
                "Patientennummer": "{p}",
                "Alter": "{age}",
            }
        },
        **GERMAN,
        **GROUPS,
    ),
    "chinese_headings": build_table_layout(
        {"病理结果": "{label}", "患者编号": "{p}", "性别": "{sex}"},
        **CHINESE,
        **GROUPS,
        questions="label group",
    ),
    "russian_headings": build_table_layout(
        {"Диагноз": "{label}", "Пациент": "{surname}"}, **UNKNOWN, **GROUPS, questions="label group"
    ),
    "lettered_ids": build_table_layout(
        {"label": "{label}", "proband": "{letters}"}, **GROUPS, questions="group"
    ),
    "ham10000": Layout(
        "HAM10000_images_part_{part}/ISIC_{n:07}.png",
        {
            "HAM10000_metadata.csv": {
                "lesion_id": "HAM_{p:07}",
                "image_id": "ISIC_{n:07}",
                "dx": "{label}",
                "dx_type": "{view}",
                "age": "{age}",
            }
        },
        classes=("nv", "mel"),
        **GROUPS,
    ),
    "siim": build_table_layout(
        {"patient_id": "IP_{p}", "benign_malignant": "{label}", "target": "{y}"}, **GROUPS
    ),
    "rsna_mammography": Layout(
        "train_images/{p}07/{n}991.png",
        {
            "train.csv": {
                "site_id": "{s}",
                "patient_id": "{p}07",
                "image_id": "{n}991",
                "cancer": "{y}",
            }
        },
        **GROUPS,
    ),
    "table_for_each_split": Layout(
        "{split}/{n}.png", {"{split}.csv": {"id_code": "{n}", "diagnosis": "{y}"}}
    ),
    "idrid": Layout(
        "1. Original Images/{split}/IDRiD_{n:03}.png",
        {
            "2. Groundtruths/{split} Labels.csv": {
                "Image name": "IDRiD_{n:03}",
                "Retinopathy grade": "{y}",
            }
        },
        splits=("a. Training Set", "b. Testing Set"),
    ),
    "split_in_table_name": Layout(
        "images/im{n}.png", {"ISIC_{split}_GroundTruth.csv": {"image": "im{n}", "label": "{label}"}}
    ),
    "covidx_lists": Layout(
        "images/im{n}.png",
        {"{split}_split.txt": {"p": "pt{p}", "file": "im{n}.png", "label": "{label}"}},
        **GROUPS,
        questions="group",
    ),
    "translated_split_column": build_table_layout(
        {"label": "{label}", "conjunto": "{split}"}, splits=("entrenamiento", "prueba")
    ),
    "test_flag": build_table_layout(
        {"label": "{label}", "holdout": "{is_test}"}, splits=("0", "1")
    ),
    "patient_table_by_directory": Layout(
        "{site}/{p:03}/{k}.png",
        {"clinical.csv": {"ID": "{p}", "Outcome": "{label}"}},
        **GROUPS,
        questions="label",
    ),
    "patient_table_by_name": Layout(
        "P{p:03}_{k}.png", {"clinical.csv": {"patient": "P{p}", "label": "{label}"}}, **GROUPS
    ),
    "patient_table_by_number": Layout(
        "sub-{p:03}/{k}.png", {"clinical.csv": {"subject": "{p}", "label": "{label}"}}, **GROUPS
    ),
    "two_tables": Layout(
        "im{n}.png",
        {
            "images.csv": {"image": "im{n}", "case_id": "C{p}"},
            "cases.csv": {"case_id": "C{p}", "diagnosis": "{label}"},
        },
        **GROUPS,
    ),
    "table_for_each_site": Layout(
        "{site}/{n}.png", {"{site}/labels.csv": {"file": "{n}.png", "label": "{label}"}}
    ),
    "row_index_beside_number": Layout(
        "{n}.png",
        {"data.csv": {"": "{row}", "number": "{n}", "label": "{label}"}},
        questions="match",
    ),
    "number_within_name": Layout("img_{n:04}.png", {"data.csv": {"id": "{n}", "label": "{label}"}}),
    "windows_paths": Layout(
        "P{p}/{k}.png",
        {"data.csv": {"path": "D:\\study\\P{p}\\{k}.jpg", "label": "{label}"}},
        **GROUPS,
    ),
    "composite_key": Layout(
        "{p}/{k}.png",
        {"data.csv": {"patient": "{p}", "image": "{k}", "label": "{label}"}},
        **GROUPS,
    ),
    "json_for_each_image": Layout(
        "im{n}.png", {"im{n}.json": {"diagnosis": "{label}", "patient_id": "{p}"}}, **GROUPS
    ),
    "json_for_each_patient": Layout(
        "P{p}/{k}.png", {"P{p}/info.json": {"diagnosis": "{label}", "age": "{age}"}}, **GROUPS
    ),
    "json_records": Layout(
        "im{n}.png",
        {"data.json": {"image": "im{n}.png", "class": "{label}", "donor": "{hash}"}},
        **GROUPS,
    ),
    "record_numbers": build_table_layout(
        {"label": "{label}", "MRN": "88{p:04}", "Name": "Al {surname}"}, **GROUPS, questions="group"
    ),
    "sample_is_the_file": Layout(
        "{label}/P{p}/S{n}.png", {"data.csv": {"sample_id": "S{n}", "age": "{age}"}}, **GROUPS
    ),
    "group_is_the_class": build_table_layout(
        {"group": "{label}", "mouse": "{p}"}, **UNKNOWN, **GROUPS
    ),
}
