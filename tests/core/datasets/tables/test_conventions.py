import pytest

from classifier_core.datasets import Choices, PixelStore
from classifier_core.datasets.interpretation import apply_choices
from classifier_core.datasets.scanning.scanner import scan_source

FILES = ["a/001.png", "a/002.png", "b/003.png", "b/004.png"]


def collect_attribute(dataset, attribute):
    return [getattr(item, attribute) for item in sorted(dataset.items, key=lambda item: item.file)]


def build_table(header, *cells):
    return header + "".join(f"\n00{n}.png,{row}" for n, row in enumerate(cells, 1))


@pytest.mark.parametrize("line", ["00{}\n", "./data/00{}.png\r\n", "/my scans/00{}.png\n"])
def test_lists_of_image_names_give_the_split(factory, line):
    lists = {"train": "13", "val": "2", "test": "4", "trainval": "123"}
    files = {f"ImageSets/{s}.txt": "".join(map(line.format, ns)) for s, ns in lists.items()}
    dataset = factory.read_dataset(factory.encode_images(*FILES) | files)
    assert collect_attribute(dataset, "split") == ["train", "val", "train", "test"]
    assert collect_attribute(dataset, "label") == list("aabb")
    assert collect_attribute(dataset, "group") == [None] * 4


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("TRUE", "false")])
def test_a_train_flag_gives_the_split_and_never_the_label(factory, yes, no):
    images = factory.encode_images("0/001.png", "0/002.png", "1/003.png", "1/004.png")
    dataset = factory.read_dataset(images | {"t.csv": build_table("file,Train ", yes, no, yes, no)})
    assert collect_attribute(dataset, "split") == ["train", "test"] * 2
    assert collect_attribute(dataset, "label") == list("0011")


@pytest.mark.parametrize(
    ("images", "companions"),
    [
        (FILES, ["a/mask/001.png", "b/thumbnails/003.png"]),
        (FILES, ["mask/001.png", "mask/003.png"]),
        (["images/a/1.png", "images/b/1.png"], ["mask/a/1.png", "mask/b/1.png"]),
        ([f"{c}/{n}.png" for c in ("mask", "no_mask") for n in "12"], []),
        ([f"{c}/{n}.png" for c in ("mask", "bare", "visor") for n in "12"], []),
        ([f"{c}/{n}.png" for c in ("thumbnails", "toenails") for n in "12"], []),
    ],
)
def test_paired_masks_are_ignored_but_a_class_called_mask_is_not(factory, images, companions):
    dataset = factory.read_dataset(factory.encode_images(*images, *companions))
    assert collect_attribute(dataset, "file") == sorted(images)


def test_thumbnails_of_larger_images_are_ignored(factory):
    small = {
        f"thumbnails/00{n}.png": factory.encode_image(factory.generate_noise(16, 16))
        for n in (1, 3)
    }
    dataset = factory.read_dataset(factory.encode_images(*FILES) | small)
    assert {skipped.file for skipped in dataset.ignored} == small.keys()


@pytest.mark.parametrize("heading", ["patient_name", "MRN"])
def test_a_column_of_names_is_offered_as_groups_and_deleted_if_declined(factory, heading):
    table = build_table(f"file,{heading}", *["Ames", "Bell"] * 2)
    store = PixelStore(factory.allocate_path())
    files = factory.encode_images(*FILES) | {"t.csv": table}
    scan = scan_source(factory.write_zip(files), store, key=b"k")
    scan, choices, dataset = apply_choices(scan, store, Choices(), key=b"k", keep_table=False)
    [ambiguity] = dataset.ambiguities
    assert [option.flags[1] for option in ambiguity.options] == [f"column:{heading}", "none"]
    choices = choices.replace_fields(**ambiguity.options[1].choices)
    scan, _, dataset = apply_choices(scan, store, choices, key=b"k", keep_table=False)
    assert dataset.import_report.dropped_columns == [heading]
    assert "Ames" not in repr((scan, dataset))


@pytest.mark.parametrize(
    ("directory", "last", "labels"),
    [
        ("images", "0.0,1.0,0.0", ["MEL", "NV", "MEL", "NV"]),
        ("images", "1.0,1.0,0.0", None),
        (None, "0.0,1.0,0.0", list("aabb")),
    ],
)
def test_one_hot_columns_give_labels_unless_directories_differ_or_many_rows_have_two(
    factory, directory, last, labels
):
    images = factory.encode_images(*(directory + file[1:] if directory else file for file in FILES))
    rows = build_table("image,MEL,NV,UNK", "1.0,0.0,0.0", "0.0,1.0,0.0", "1.0,0.0,0.0", last)
    dataset = factory.read_dataset(images | {"truth.csv": rows.replace(".png", "")})
    assert bool(dataset.ambiguities) == (labels is None or directory is None)
    assert labels in (None, collect_attribute(dataset, "label"))
