"""Layouts whose labels, groups and splits are encoded in the paths."""

from tests.core.datasets.labels.study_layouts import (
    CHINESE,
    GERMAN,
    GROUPS,
    HOSPITALS,
    UNKNOWN,
    Layout,
)

DIRECTORY_LAYOUTS = {
    "unknown_classes": Layout("{label}/{n}.png", **UNKNOWN),
    "binary_numbers": Layout("{y}/im{n}.png", classes=("0", "1")),
    "ordinal_classes": Layout("0{y}_{label}/{n}.png", classes=("debris", "mucosa")),
    "site_class": Layout("{site}/{label}/{n}.png"),
    "site_unknown_class": Layout("{site}/{label}/{n}.png", **UNKNOWN, questions="label"),
    "class_site": Layout("{label}/{site}/{n}.png"),
    "class_hospital": Layout("{label}/{site}/{n}.png", **UNKNOWN, **HOSPITALS),
    "hospital_class": Layout("{site}/{label}/{n}.png", **UNKNOWN, **HOSPITALS),
    "hospitals_only": Layout("{site}/{n}.png", **HOSPITALS, has_labels=False, questions="label"),
    "clinics_only": Layout(
        "{site}/{n}.png",
        sites=("Klinikum Nord", "Uniklinik Köln", "Charité"),
        has_labels=False,
        questions="label",
    ),
    "chinese_sites_only": Layout("{site}/{n}.png", **CHINESE, has_labels=False, questions="label"),
    "scanners_only": Layout(
        "{site}/{n}.png", sites=("Siemens", "Philips", "GE"), has_labels=False, questions="label"
    ),
    "numbered_parts_only": Layout("{part}/{n}.png", has_labels=False, questions="label"),
    "padded_parts_only": Layout("0{part}/{n}.png", has_labels=False, questions="label"),
    "german_parts_only": Layout("Teil {part}/{n}.png", has_labels=False, questions="label"),
    "years_only": Layout("202{part}/{n}.png", has_labels=False, questions="label group"),
    "plates_only": Layout("Plate{part}/{n}.png", has_labels=False, questions="label"),
    "part_class": Layout("part{part}/{label}/{n}.png", **UNKNOWN),
    "number_class": Layout("{part}/{label}/{n}.png", **UNKNOWN, questions="group"),
    "chinese_site_class_patient": Layout("{site}/{label}/患者{p}/{k}.png", **CHINESE, **GROUPS),
    "german_class_patient": Layout("{label}/Fall {p}/{k}.png", **GERMAN, **GROUPS),
    "patient_class": Layout("{p:05}/{y}/x{k}.png", classes=("0", "1"), **GROUPS),
    "site_patient_class": Layout("{site}/P{p}/{label}/{k}.png", **GROUPS),
    "class_surname": Layout("{label}/{surname}/{k}.png", **GROUPS, questions="group"),
    "class_hash": Layout("{label}/{hash}/{k}.png", **GROUPS),
    "class_patient_view": Layout("{label}/P{p}/{view}/1.png", **GROUPS),
    "class_view_patient": Layout("{label}/{view}/P{p}/1.png", **GROUPS),
    "breakhis": Layout("{label}/SOB/SOB_14-{p}AB/{k}00X/im{n}.png", **GROUPS),
    "patient_suffix_class": Layout("P{p}_{label}/{k}.png", **GROUPS, questions="label group"),
    "lettered_splits": Layout(
        "{split}/{label}/{n}.png", splits=("a. Training Set", "b. Testing Set")
    ),
    "numbered_splits": Layout("{split}/{label}/{n}.png", splits=("01_train", "02_test"), **UNKNOWN),
    "prefixed_splits": Layout("{split}/{label}/{n}.png", splits=("seg_train", "seg_test")),
    "suffixed_splits": Layout("{split}/{label}/{n}.png", splits=("train_v2", "test (final)")),
    "challenge_splits": Layout(
        "{split}/{label}/{n}.png",
        splits=("ISIC2018_Task3_Training_Input", "ISIC2018_Task3_Test_Input"),
    ),
    "camel_case_splits": Layout("{split}/{label}/{n}.png", splits=("OCTTrainData", "OCTTestData")),
    "spanish_splits": Layout("{split}/{label}/{n}.png", splits=("entrenamiento", "prueba")),
    "chinese_splits": Layout("{split}/{label}/{n}.png", splits=("训练集", "测试集"), **CHINESE),
    "split_and_class_in_one_name": Layout("{split}_{label}/{n}.png", **UNKNOWN),
    "split_in_file_name": Layout("{label}/{split}_{n}.png"),
    "test_as_a_class": Layout("{label}/{n}.png", classes=("stress test", "control")),
    "numbers_in_each_split": Layout("{split}/{label}/{n}.png", classes=("1", "2")),
    "site_part_split_class_patient": Layout(
        "{site}/disk{part}/{split}/{label}/{p:04}/{k}.png", **GROUPS
    ),
    "class_date_patient": Layout("{label}/2021-0{part}-11/{p:04}/{k}.png", **GROUPS),
    "class_patient_date": Layout("{label}/{p:04}/2021-0{k}-{p:02}/1.png", **GROUPS),
    "class_subtype": Layout("{label}/{label}_{view}/{n}.png", **UNKNOWN, questions="label"),
    "class_batch": Layout("{label}/batch_{part}/{n}.png"),
    "folds_of_classes": Layout("fold_{s}/{label}/{n}.png", classes=("all", "hem")),
    "leukaemia_ids": Layout(
        "{label}/UID_{p}_{k}_1_{label}.png", classes=("all", "hem"), **GROUPS, questions="group"
    ),
    "counted_classes": Layout("{label}/{n}.png", classes=("Normal (36)", "Glaucoma (36)")),
    "coded_classes": Layout("{label}/{n}.png", classes=("CIN1", "CIN2")),
    "gene_classes": Layout("{label}/{n}.png", classes=("HER2", "BRCA1")),
    "dose_classes": Layout("{label}/{n}.png", classes=("0uM", "10uM")),
    "fibrosis_classes": Layout("{label}/{n}.png", classes=("F0", "F4")),
    "cell_lines": Layout("{label}/{n}.png", classes=("MCF7", "A549")),
    "class_and_number_directories": Layout(
        "{label} {p}/{k}.png", **GROUPS, questions="label group"
    ),
    "surname_directories_only": Layout(
        "{surname}/{k}.png", **GROUPS, has_labels=False, questions="label group"
    ),
    "surname_class": Layout("{surname}/{label}/{k}.png", **GROUPS, questions="group"),
    "bids": Layout("{label}/sub-{p:02}/ses-{k}/anat/sub-{p:02}_ses-{k}_T1w.png", **GROUPS),
    "oasis": Layout("{label}/OAS1_{p:04}_MR1_mpr-1_10{k}.png", **GROUPS, questions="group"),
    "letter_suffix": Layout("{label}/{p:03}{view[0]}.png", **GROUPS, questions="group"),
    "copies_in_brackets": Layout("{label}/{letters} ({k}).png", **GROUPS, questions="group"),
    "id_without_separator": Layout("{label}/P{p:03}I{k}.png", **GROUPS, questions="group"),
    "counter_before_id": Layout("{label}/{k}_{hash}.png", **GROUPS, questions="group"),
    "wells": Layout("{label}/{letters}_s{k}.png", **GROUPS, questions="group"),
    "external_validation": Layout(
        "{split}/{label}/{n}.png", splits=("Training cohort", "Validation cohort (external)")
    ),
    "hashed_names": Layout("{label}/{digest}.png"),
    "class_split": Layout("{label}/{split}/{n}.png"),
    "site_split_class": Layout("{site}/{split}/{label}/{n}.png"),
    "kermany": Layout("{split}/{label}/{label}-{p}55-{k}.png", **GROUPS, questions="group"),
    "person_prefix": Layout("{label}/person{p}_virus_{n}.png", **GROUPS, questions="group"),
    "tcga_tiles": Layout(
        "{label}/TCGA-{letters}-{p:04}-01Z_{k}_{n}.png", **GROUPS, questions="group"
    ),
    "class_in_name": Layout("{label}.{n}.png", **UNKNOWN, questions="label"),
    "class_number_in_name": Layout("all/{label}{n}.png", questions="label"),
    "counter_in_brackets": Layout("{label}/{label} ({n}).png"),
    "camera_names": Layout("{label}/IMG_20240{s}11_{n:06}.png"),
    "hash_prefix": Layout("{label}/{hash}_{view}.png", **GROUPS, questions="group"),
    "surname_prefix": Layout("{label}/{surname}_{k}.png", **GROUPS, questions="group"),
    "trailing_patient": Layout("{label}/img{n}_pat{p}.png", **GROUPS, questions="group"),
}
