import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifier_core.datasets.labels.layouts import infer_layout


def describe_items(dataset):
    return {item.file: (item.label, item.group, item.split) for item in dataset.items}


@pytest.mark.parametrize(
    "expected",
    [
        {"export/2024/a/1.png": ("a", None, None), "export/2024/b/1.png": ("b", None, None)},
        {"data/1.png": (None, None, None), "data/2.png": (None, None, None)},
        {
            "set/a/1.png": ("a", None, None),
            "set/b/1.png": ("b", None, None),
            "overview.png": (None, None, None),
        },
        {
            "set/train/a/1.png": ("a", None, "train"),
            "set/Validation/B/1.png": ("B", None, "val"),
            "set/test_set/a/1.png": ("a", None, "test"),
        },
        {"a/train/1.png": ("a", None, "train"), "b/test/1.png": ("b", None, "test")},
        {"train/1.png": (None, None, "train"), "test/1.png": (None, None, "test")},
        {"control/1.png": ("control", None, None), "test/1.png": ("test", None, None)},
        {"test/a/1.png": ("a", None, None), "test/b/1.png": ("b", None, None)},
        {"a/images/1.png": ("a", None, None), "b/b/1.png": ("b", None, None)},
        {
            "a/007/1.png": ("a", "7", None),
            "a/8/1.png": ("a", "8", None),
            "a/7/left/1.png": ("a", "7", None),
            "b/7/1.png": ("b", "7", None),
        },
        {
            "1/1/x.png": ("1", "1", None),
            "1/2/x.png": ("1", "2", None),
            "2/3/x.png": ("2", "3", None),
        },
        {
            "p1/a/1.png": ("a", "p1", None),
            "p1/b/1.png": ("b", "p1", None),
            "p2/a/1.png": ("a", "p2", None),
            "p3/b/1.png": ("b", "p3", None),
        },
        {
            f"{directory}/{c}/1.png": (c, None, split)
            for directory, split in [("Train", "train"), ("Test-A", "test"), ("external", "test")]
            for c in "ab"
        },
        {
            "ISIC_2019_Training_Input/1.png": (None, None, "train"),
            "ISIC_2019_Test_Input/2.png": (None, None, "test"),
        },
        {f"patient{n}/1.png": (None, f"patient{n}", None) for n in "123"},
        {f"grade{n}/{s}/1.png": (f"grade{n}", None, None) for n in "012" for s in ("od", "os")},
        {f"{s}/{c}/1.png": (c, None, None) for s in ("Oslo", "Rome") for c in ("benign", "normal")},
        {
            f"{c}/SOB/{c}oma/{c}{n}/{zoom}/1.png": (c, f"{c}{n}", None)
            for c in "ab"
            for n in "12"
            for zoom in ("40X", "100X")
        },
        {f"part{n}/{c}/1.png": (c, None, None) for n in "12" for c in "ab"},
        {f"{c}/{side}/1.png": (c, None, None) for c in "ab" for side in ("left", "right")},
    ],
)
def test_directories_are_understood(factory, expected):
    assert describe_items(factory.read_dataset(factory.encode_images(*expected))) == expected


def test_hidden_and_empty_directories_are_no_classes(factory, find_issue):
    extra = factory.encode_images(
        ".ipynb_checkpoints/x.png", "a/.ipynb_checkpoints/1-checkpoint.png"
    )
    dataset = factory.read_dataset(
        factory.encode_two_classes() | extra | {"c/": b"", "docs/readme.txt": "Hello."}
    )
    assert dataset.class_counts == {"a": 6, "b": 6}
    assert find_issue(dataset, "empty-folders").names == ["c", "docs"]


def test_splits_without_classes_ask_for_a_table(factory, find_issue):
    dataset = factory.read_dataset(factory.encode_images("train/1.png", "test/2.png"))
    assert "label table" in find_issue(dataset, "unlabelled").message


def test_numbered_classes_are_in_natural_order(factory):
    assert factory.read_dataset(
        factory.encode_images("10/x.png", "2/x.png", "1/x.png")
    ).classes == ["1", "2", "10"]


def test_masks_are_never_images_but_a_class_called_seg_is(factory):
    blank = factory.encode_image(np.zeros((32, 32), np.uint8))
    masks = {
        "benign/benign (1)_mask.png": factory.encode_image(),
        "benign/benign (1)_mask_1.png": blank,
    }
    masks |= {
        "seg/masks/2.png": factory.encode_image(),
        "seg/3_gt.png": blank,
        "seg/lost_mask.png": blank,
    }
    masks |= factory.encode_images("seg/2_superpixels.png", "seg/2_overlay.png", "seg/2Mask.png")
    masks |= factory.encode_images("seg/overlays/2.png", "seg/Masks_png/2.png")
    images = factory.encode_images("benign/benign (1).png", "seg/2.png", "seg/3_seg.png")
    dataset = factory.read_dataset(images | masks | {"benign/dark.png": blank})
    assert {skipped.file for skipped in dataset.ignored} == masks.keys()
    assert dataset.class_counts == {"benign": 2, "seg": 2}


def test_the_researcher_can_name_the_directory_level_and_the_part_of_the_name(factory):
    names = [
        f"{site}/{c}/{c}_P{n}_{k}.png"
        for site in "xy"
        for c in "ab"
        for n in range(4)
        for k in "12"
    ]
    files = factory.encode_images(*names)
    [ambiguity] = factory.read_dataset(files, label_from="folder:2").ambiguities
    dataset = factory.read_dataset(files, label_from="folder:2", **ambiguity.options[0].choices)
    assert describe_items(dataset)["y/b/b_P3_2.png"] == ("b", "P3", None)
    offered = {option.value: option.examples for option in dataset.import_report.group_options}
    assert offered["name:2"] == ["P0", "P1", "P2"]
    report = dataset.import_report
    spans = {option.value: option.span for option in report.label_options if option.span}
    pointed = {source: report.example_path[slice(*span)] for source, span in spans.items()}
    assert list(pointed.values()) == ["x", "a", "a", "P0", "1"]


words = st.text("bcdfghjk", min_size=3, max_size=5)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    wrappers=st.lists(st.sampled_from(["export", "2024", "data", "My Study"]), max_size=3),
    classes=st.sets(words, min_size=2, max_size=4),
    splits=st.sampled_from([[None], ["train", "test"], ["train", "val", "test"]]),
    patients=st.sampled_from([0, 2, 5]),
    container=st.sampled_from([None, "images"]),
)
def test_any_mix_of_wrappers_splits_and_patients_is_read_back(
    wrappers, classes, splits, patients, container
):
    truth = {
        "/".join(filter(None, [*wrappers, split, name, patient, container, "1.png"])): (
            name,
            patient,
            split,
        )
        for split in splits
        for name in classes
        for patient in [f"{name}{n}" for n in range(patients)] or [None]
    }
    layout = infer_layout(list(truth), [0] * len(truth))
    found = [
        ((*levels, None)[:2], s) for levels, s in zip(layout.levels, layout.splits, strict=True)
    ]
    assert found == [((name, patient), split) for name, patient, split in truth.values()]


def test_an_added_class_directory_in_another_letter_case_is_no_wrapper():
    layout = infer_layout(["Benign/p1/1.png", "Tumour/p2/1.png", "benign/p3/1.png"], [0, 0, 1])
    assert layout.levels[2] == ("benign", "p3")
