"""Partly labelled datasets, from the importer to ``patchlens suggest-labels``."""

import csv
import io

import pytest
from PIL import Image

from classifier_core.commands import main
from classifier_core.datasets.label_provenance import PROVENANCE_HEADINGS, format_provenance
from classifier_core.reporting.spreadsheet import encode_csv

NAMES = [f"{number}.png" for number in range(12)]


def read_labels(dataset):
    assert not dataset.ambiguities
    return {item.file: item.label for item in dataset.items if item.label}


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


@pytest.mark.parametrize("has_blank_rows", [False, True])
@pytest.mark.parametrize("labels", [{}, {"3.png": "a"}, {"3.png": "a", "7.png": "b"}])
def test_a_table_may_label_few_images(factory, labels, has_blank_rows):
    rows = [(name, labels.get(name, "")) for name in NAMES if has_blank_rows or name in labels]
    table = factory.allocate_path(".csv")
    table.write_bytes(encode_csv(("file", "label"), rows))
    dataset = factory.read_dataset(factory.encode_images(*NAMES), labels=table)
    assert (len(dataset.items), read_labels(dataset)) == (12, labels)


@pytest.mark.parametrize("prefix", ["", "unlabelled/", "Unlabeled/", "unlabelled/day 2/"])
@pytest.mark.parametrize("labelled", [[], ["a/x.png", "b/y.png"]])
def test_class_directories_may_lie_beside_unlabelled_images(factory, prefix, labelled):
    dataset = factory.read_dataset(factory.encode_images(*labelled, *(prefix + n for n in NAMES)))
    assert len(dataset.items) == 12 + len(labelled)
    assert read_labels(dataset) == {name: name[0] for name in labelled}


def test_a_table_may_label_the_images_of_an_unlabelled_directory(factory):
    files = factory.encode_two_classes() | factory.encode_images(
        *(f"unlabelled/u{n}" for n in NAMES)
    )
    rows = [("unlabelled/u1.png", "a"), ("unlabelled/u2.png", "c")]
    dataset = factory.read_dataset(files | {"labels.csv": encode_csv(("file", "label"), rows)})
    assert dataset.class_counts == {"a": 7, "b": 6, "c": 1}
    assert not dataset.ambiguities


def test_exported_provenance_is_read_back(factory):
    expected = {
        "0.png": ("a", None),
        "1.png": ("b", "random"),
        "2.png": ("a", "entered"),
        "=3.png": ("=b", "accepted"),
        "4.png": (None, "undecided"),
        "5.png": (None, None),
    }
    rows = [
        (file, label, *format_provenance(p, label), "ann") for file, (label, p) in expected.items()
    ]
    table = encode_csv(("file", "label", *PROVENANCE_HEADINGS), rows)
    dataset = factory.read_dataset(factory.encode_images(*expected) | {"labels.csv": table})
    assert {item.file: (item.label, item.provenance) for item in dataset.items} == expected
    assert not dataset.ambiguities
    assert set(dataset.columns) <= {"label"}


@pytest.mark.parametrize("labels", [{}, {"0.png": "a", "1.png": "a"}])
def test_a_suggestion_is_no_label_until_it_is_accepted(factory, labels):
    rows = [(name, "ab"[n % 2], 0.5 + n % 2 / 4, labels.get(name)) for n, name in enumerate(NAMES)]
    table = encode_csv(("file", "suggested_label", "probability", "label"), rows)
    dataset = factory.read_dataset(factory.encode_images(*NAMES) | {"labels.csv": table})
    assert read_labels(dataset) == labels
    provenances = {item.file: item.provenance for item in dataset.items if item.provenance}
    assert provenances == dict(zip(labels, ["accepted", "entered"], strict=False))


def test_a_row_may_label_one_frame(factory):
    first, *others = (Image.fromarray(factory.generate_noise()) for _ in range(5))
    stack = io.BytesIO()
    first.save(stack, "TIFF", save_all=True, append_images=others)
    files = factory.encode_images("x.png") | {"stack.tif": stack.getvalue()}
    frames = sorted(item.file for item in factory.read_dataset(files).items)[:-1]
    expected = {frames[0]: "a", frames[2]: "b", "x.png": "a"}
    table = encode_csv(("file", "label"), [*expected.items(), (frames[1], "")])
    assert read_labels(factory.read_dataset(files | {"labels.csv": table})) == expected


def test_the_command_loops_through_a_growing_table(factory, tmp_path):
    truth = {f"{number}.png": "dark" if number % 2 else "light" for number in range(24)}

    def encode_image(label):
        noise = factory.generate_noise()
        return factory.encode_image(noise if label == "dark" else noise[:1].repeat(32, axis=0))

    directory = factory.write_tree({name: encode_image(label) for name, label in truth.items()})
    output, table, sample = (tmp_path / f"{name}.csv" for name in ("next", "labels", "sample"))

    def run_command(*flags):
        common = ["--out", output, "--cache", tmp_path / "cache", "--no-pretrained"]
        return main(list(map(str, ["suggest-labels", directory, *common, *flags])))

    assert run_command() == 0
    rows = read_rows(output)
    assert list(rows[0]) == ["file", "suggested_label", "probability"]
    assert sorted(row["file"] for row in rows) == sorted(truth)
    assert not any(row["suggested_label"] or row["probability"] for row in rows)

    labels = {row["file"]: truth[row["file"]] for row in rows[:8]}
    table.write_bytes(encode_csv(("file", "label"), labels.items()))
    assert run_command("--labels", table) == 0
    suggested = {row["file"]: row["suggested_label"] for row in read_rows(output)}
    assert len(suggested) == 16
    assert suggested | labels == truth

    assert run_command("--labels", table, "--test-sample", sample) == 0
    held_out = [row["file"] for row in read_rows(sample)]
    last_rows = read_rows(output)[-len(held_out) :]
    assert [(row["file"], row["suggested_label"]) for row in last_rows] == [
        (f, "") for f in held_out
    ]

    content = table.read_bytes()
    assert run_command("--test-sample", table) == 1
    assert table.read_bytes() == content
