"""The list of label errors, in a loop of corrections."""

from dataclasses import replace

import numpy as np
import pytest

from classifier_core.labelling.review import export_label_errors, list_label_errors
from classifier_core.labelling.tables import has_entered_labels


@pytest.fixture
def files(factory):
    """Return 20 images in each of two class directories. Image 0 belongs to class "b"."""
    return factory.encode_images(*(f"{'ab'[n // 20]}/{n}.png" for n in range(40)))


def build_points(dataset):
    is_second = [item.label == "b" or item.file == "a/0.png" for item in dataset.items]
    noise = np.random.default_rng(0).normal(0, 0.05, (len(is_second), 2))
    return (np.eye(2)[np.array(is_second, int)] + noise).astype(np.float32)


def test_error_list_is_no_label_table(factory, files, tmp_path):
    dataset = factory.read_dataset(files)
    content = export_label_errors(dataset, build_points(dataset))
    assert b"a/0.png,a,b," in content
    (tmp_path / "errors.csv").write_bytes(content)
    assert not has_entered_labels(tmp_path / "errors.csv")

    files["errors.csv"] = content
    assert not any(item.provenance for item in factory.read_dataset(files).items)
    files["b/0.png"] = files.pop("a/0.png")
    corrected = factory.read_dataset(files)
    assert not corrected.ambiguities
    assert all(item.label == item.file[0] for item in corrected.items)


def test_test_labels_do_not_dispute_training_labels(factory, files):
    dataset = factory.read_dataset(files)
    points = build_points(dataset)
    assert list_label_errors(dataset, points)
    items = [replace(i, provenance="random") if i.label == "b" else i for i in dataset.items]
    assert list_label_errors(replace(dataset, items=items), points) == []
