"""Directory layouts of partly labelled datasets."""

from collections import Counter

import pytest


def read_labels(factory, image_counts, table=None):
    """Return the label counts of a tree that has ``image_counts[directory]`` images in each."""
    directories = list(Counter(image_counts).elements())
    paths = [f"{name}/{index}.png".lstrip("/") for index, name in enumerate(directories)]
    files = factory.encode_images(*paths) | ({"labels.csv": table.encode()} if table else {})
    dataset = factory.read_dataset(factory.write_tree(files))
    assert not [each for each in dataset.ambiguities if each.kind == "label"]
    return Counter(item.label for item in dataset.items)


@pytest.mark.parametrize(
    ("image_counts", "expected"),
    [
        ({"cat": 3, "": 9}, {"cat": 3, None: 9}),
        ({"study/cat": 9, "study": 6}, {"cat": 9, None: 6}),
        ({"scans": 12, "": 1}, {None: 13}),
        ({"images": 6, "": 6}, {None: 12}),
        ({"P001": 6, "": 6}, {None: 12}),
        ({"cat": 3, "dog": 3, "to_label": 9}, {"cat": 3, "dog": 3, None: 9}),
        ({"cat": 3, "unlabeled_images": 9}, {"cat": 3, None: 9}),
        ({"cat/P01": 2, "cat/P02": 2, "unlabelled/P03": 9}, {"cat": 4, None: 9}),
        ({"labeled/cat": 3, "labeled/dog": 3, "unlabeled": 9}, {"cat": 3, "dog": 3, None: 9}),
        ({"labeled/0": 3, "labeled/1": 3, "unlabeled": 9}, {"0": 3, "1": 3, None: 9}),
        ({"train/cat": 3, "train/dog": 3, "unlabeled": 9}, {"cat": 3, "dog": 3, None: 9}),
        ({"pets/cat": 3, "pets/dog": 3, "unlabelled/may": 9}, {"cat": 3, "dog": 3, None: 9}),
        ({"labeled/cat": 3, "unlabeled": 9}, {"cat": 3, None: 9}),
    ],
)
def test_only_class_directories_give_labels(factory, image_counts, expected):
    assert read_labels(factory, image_counts) == expected


def test_table_takes_precedence_over_single_directory(factory):
    table = "file,finding\n" + "".join(f"{index}.png,{'ab'[index % 2]}\n" for index in range(12))
    assert read_labels(factory, {"extra": 4, "": 8}, table) == {"a": 6, "b": 6}
