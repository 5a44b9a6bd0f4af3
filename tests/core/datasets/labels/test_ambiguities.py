"""Layouts of public studies: each is read directly, or raises the expected ambiguities."""

import pytest

from classifier_core.datasets import Choices
from classifier_core.datasets.labels.resolution import resolve_choices
from tests.core.datasets.labels.scans import (
    build_scan,
    get_cell,
    get_class,
    get_flat_path,
    select_word,
)


def summarize_resolution(resolution):
    counts = (len(set(values) - {None}) for values in (resolution.labels, resolution.groups))
    return resolution.label_from, resolution.group_from, *counts


def build_layout(path, expected, questions="", header=None, row=None, **tables):
    return path, tables | ({"t.csv": (header, row)} if header else {}), expected, questions


DIRECTORY_LABELS = ("folder:1", "none", 3, 0)
LAYOUTS = {
    "class directories": build_layout(
        lambda i: f"{get_cell(i)}/IMG_2021_{i:04}.jpg", DIRECTORY_LABELS
    ),
    "a counter in each class": build_layout(
        lambda i: f"{select_word('a b c', i)}/{i // 3}_{select_word('a b c', i)}.png",
        DIRECTORY_LABELS,
    ),
    "a counter in each split": build_layout(
        lambda i: f"{select_word('train test', i)}/{select_word('a b c', i)}/{i // 6}.png",
        DIRECTORY_LABELS,
    ),
    "timestamps": build_layout(
        lambda i: f"{get_cell(i)}/IMG_2021030{i // 8 + 1}_{i}.jpg", DIRECTORY_LABELS
    ),
    "numbered classes": build_layout(lambda i: f"{i % 3}/image ({i}).png", DIRECTORY_LABELS),
    "Kather": build_layout(
        lambda i: f"{select_word('01_TUMOR 02_STROMA 03_COMPLEX', i)}/{i:X}.tif", DIRECTORY_LABELS
    ),
    "class directories with covariates": build_layout(
        lambda i: f"{get_cell(i)}/x{i}.png",
        ("folder:1", "column:patient", 3, 12),
        header="file,patient,age,sex,hospital,scanner,smoker,acquisition_date",
        row=lambda i: (
            f"x{i}.png,{i // 4},{40 + i // 4},{select_word('f m', i // 8)},h{i // 24},"
            f"{select_word('GE Siemens', i)},{select_word('yes no', i // 12)},2021-03-0{i // 8 + 1}"
        ),
    ),
    "a clean table with a second endpoint": build_layout(
        get_flat_path,
        ("column:label", "column:patient", 3, 12),
        header="file,label,patient,diagnosis,relapse,lesion",
        row=lambda i: f"x{i}.png,{get_cell(i)},{i // 4},{get_class(i)},{i % 2},L{i // 2}",
    ),
    "HAM10000": build_layout(
        lambda i: f"HAM10000_images_part_{i % 2 + 1}/ISIC_{i:07}.jpg",
        ("column:dx", "column:lesion_id", 3, 24),
        header="lesion_id,image_id,dx,dx_type,age,sex,localization",
        row=lambda i: (
            f"HAM_{i // 2:07},ISIC_{i:07},{select_word('nv mel bkl', i // 2)},"
            f"{select_word('histo consensus', i // 8)},{i // 8 * 5}.0,male,"
            f"{select_word('back face', i // 6)}"
        ),
    ),
    "ISIC 2020": build_layout(
        lambda i: f"train/ISIC_{i:07}.jpg",
        ("column:diagnosis", "column:patient_id", 3, 12),
        "label",
        header="image_name,patient_id,diagnosis,benign_malignant,target",
        row=lambda i: (
            f"ISIC_{i:07},IP_{i // 4},{select_word('nevus melanoma lentigo melanoma', i // 4)},"
            f"{get_class(i)},{i // 4 % 2}"
        ),
    ),
    "APTOS": build_layout(
        lambda i: f"train_images/{i * 7919:012x}.png",
        ("column:diagnosis", "none", 5, 0),
        header="id_code,diagnosis",
        row=lambda i: f"{i * 7919:012x},{i % 5}",
    ),
    "EyePACS": build_layout(
        lambda i: f"train/{i // 2}_{select_word('left right', i)}.jpeg",
        ("column:level", "original", 3, 24),
        "group",
        header="image,level",
        row=lambda i: f"{i // 2}_{select_word('left right', i)},{i % 3}",
    ),
    "BreakHis": build_layout(
        lambda i: (
            f"breast/{get_class(i)}/SOB/{select_word('adenosis ductal fibroma lobular', i // 4)}/"
            f"SOB_B_A_14-{22540 + i // 4}/{select_word('40X 100X', i)}/"
            f"SOB_B_A-14-{22540 + i // 4}-{i}.png"
        ),
        ("folder:1", "folder:4", 2, 12),
    ),
    "IDC patches": build_layout(
        lambda i: f"{8863 + i // 4}/{i % 2}/{8863 + i // 4}_idx5_x{i}_y1_class{i % 2}.png",
        ("folder:2", "folder:1", 2, 12),
    ),
    "organs above classes": build_layout(
        lambda i: (
            f"{select_word('colon lung', i)}/"
            f"{select_word('colon_n lung_n colon_a lung_a', i)}/{i}.png"
        ),
        ("folder:1", "none", 2, 0),
        "label",
    ),
    "hospitals above classes": build_layout(
        lambda i: f"{select_word('Oslo Bergen', i)}/{get_cell(i)}/{i}.png",
        ("folder:2", "none", 3, 0),
    ),
    "hospitals that a column names": build_layout(
        lambda i: f"{select_word('Oslo Bergen', i)}/x{i}.png",
        ("column:histotype", "none", 3, 0),
        header="file,hospital,histotype",
        row=lambda i: f"x{i}.png,{select_word('Oslo Bergen', i)},{get_cell(i)}",
    ),
    "hospitals beside an unknown column": build_layout(
        lambda i: f"{select_word('Oslo Bergen', i)}/x{i}.png",
        ("column:svar", "none", 3, 0),
        "label",
        header="fil,svar",
        row=lambda i: f"x{i}.png,{get_cell(i)}",
    ),
    "download parts alone": build_layout(
        lambda i: f"part_{i % 2}/x{i}.png", ("folder:1", "none", 2, 0), "label"
    ),
    "numbered patients alone": build_layout(
        lambda i: f"LIDC-{i // 4:04}/x{i}.png", ("none", "folder:1", 0, 12)
    ),
    "classes in the file name": build_layout(
        lambda i: f"train/{select_word('cat dog', i)}.{i // 2}.jpg",
        ("name:1", "none", 2, 0),
        "label",
    ),
    "Kermany OCT": build_layout(
        lambda i: f"{get_cell(i)}/{get_cell(i)}-{1000 + i // 4}-{i % 4}.jpeg",
        ("folder:1", "prefix:2", 3, 12),
        "group",
    ),
    "frames of clips": build_layout(
        lambda i: f"{get_class(i)}/{'clip_' * (i // 4 % 3)}{chr(97 + i // 4)}q_frame{i % 4}.jpg",
        ("folder:1", "original", 2, 12),
        "group",
    ),
    "visits of patients": build_layout(
        lambda i: f"{get_class(i)}/patient{i // 4}_visit{i % 2}/{i}.png",
        ("folder:1", "folder:2:1", 2, 12),
        "group",
    ),
    "patients by name": build_layout(
        lambda i: f"{get_class(i)}/{chr(97 + i // 4)}son/{i}.png",
        ("folder:1", "folder:2", 2, 12),
        "group",
    ),
    "a column of videos": build_layout(
        get_flat_path,
        ("column:label", "column:video_id", 2, 12),
        "group",
        header="file,label,video_id",
        row=lambda i: f"x{i}.png,{get_class(i)},{i // 4}",
    ),
    "patients under an unknown heading": build_layout(
        get_flat_path,
        ("column:label", "column:individ", 2, 12),
        "group",
        header="file,label,individ",
        row=lambda i: f"x{i}.png,{get_class(i)},{100 + i // 4}",
    ),
    "record numbers": build_layout(
        get_flat_path,
        ("column:label", "column:MRN", 2, 12),
        "group",
        header="file,label,MRN",
        row=lambda i: f"x{i}.png,{get_class(i)},{7000 + i // 4}",
    ),
    "trial arms called group": build_layout(
        get_flat_path,
        ("column:group", "column:mouse", 2, 12),
        header="file,group,mouse",
        row=lambda i: f"x{i}.png,{select_word('sham treated', i // 4)},m{i // 4}",
    ),
    "a sample column that names the file": build_layout(
        get_flat_path,
        ("column:label", "none", 2, 0),
        header="sample_id,label",
        row=lambda i: f"x{i},{get_class(i)}",
    ),
    "an index beside image numbers": build_layout(
        lambda i: f"{i + 1:03}.png",
        ("column:label", "none", 2, 0),
        header=",image_id,label",
        row=lambda i: f"{i},{i + 1},{get_class(i)}",
    ),
    "two columns of numbers": build_layout(
        lambda i: f"{i}.png",
        ("column:label", "none", 2, 0),
        "match",
        header="id,nr,label",
        row=lambda i: f"{i},{47 - i},{get_class(i)}",
    ),
    "numbers beside the names of other files": build_layout(
        lambda i: f"{i}.png",
        ("column:label", "none", 2, 0),
        "match",
        header="id,image,label",
        row=lambda i: f"{i},scan{i}.png,{get_class(i)}",
    ),
    "padded patient directories": build_layout(
        lambda i: f"{i // 4 + 1:05}/FLAIR/Image-{i % 4}.png",
        ("column:MGMT_value", "folder:1", 2, 12),
        header="BraTS21ID,MGMT_value",
        row=lambda i: f"{i // 4 + 1},{i // 4 % 2}",
    ),
    "RSNA mammography": build_layout(
        lambda i: f"train_images/{10006 + i // 4}/{5000 + i}.png",
        ("column:cancer", "column:patient_id", 2, 12),
        "label",
        header="site_id,patient_id,image_id,laterality,view,age,cancer,biopsy,machine_id",
        row=lambda i: (
            f"{i // 24},{10006 + i // 4},{5000 + i},{select_word('L R', i)},CC,{50 + i // 4},"
            f"{int(i % 8 == 0)},{int(i % 4 == 0)},{i // 12}"
        ),
    ),
    "findings as numbers": build_layout(
        get_flat_path,
        ("column:Target", "none", 4, 0),
        "label",
        header="Id,Target",
        row=lambda i: f"x{i},{['0', '16 0', '0 16', '7', '16'][i % 5]}",
    ),
    "a comma inside a diagnosis": build_layout(
        get_flat_path,
        ("column:label", "none", 2, 0),
        header="file,label",
        row=lambda i: f'x{i}.png,"carcinoma, {select_word("ductal lobular", i)}"',
    ),
    "splits that disagree": build_layout(
        lambda i: f"{select_word('train test', i)}/{get_cell(i)}/x{i}.png",
        DIRECTORY_LABELS,
        "split",
        header="file,split",
        row=lambda i: f"x{i}.png,{select_word('train train test', i)}",
    ),
    "placeholders": build_layout(
        get_flat_path,
        ("column:label", "column:patient", 2, 11),
        header="file,label,patient",
        row=lambda i: (
            f"x{i}.png,{get_class(i)},"
            f"{100 + i // 4 if i > 3 else select_word('unbekannt 99999 -1 inconnu', i)}"
        ),
    ),
    "spellings of ids and labels": build_layout(
        get_flat_path,
        ("column:label", "column:patient", 2, 12),
        header="file,label,patient",
        row=lambda i: (
            f"x{i}.png,{i % 2}{'.0' * (i % 3 == 0)},"
            + select_word("P{} p{:03} \uff30{} P{}.0", i).format(i // 4)
        ),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_is_read_or_raises_the_expected_ambiguity(name):
    path, tables, expected, questions = LAYOUTS[name]
    scan = build_scan(path, tables)
    resolution = resolve_choices(scan, Choices(), b"")
    kinds = " ".join(ambiguity.kind for ambiguity in resolution.ambiguities)
    assert (summarize_resolution(resolution), kinds) == (expected, questions)
    # An open question is not pinned, and every option closes it.
    assert resolve_choices(scan, resolution.choices, b"").ambiguities == resolution.ambiguities
    for ambiguity in resolution.ambiguities:
        assert len(ambiguity.options) > 1
        for option in ambiguity.options:
            resolved = resolve_choices(scan, Choices(**option.choices), b"")
            assert ambiguity.kind not in [each.kind for each in resolved.ambiguities]
    assert not resolve_choices(scan, Choices(is_legacy=True), b"").ambiguities
