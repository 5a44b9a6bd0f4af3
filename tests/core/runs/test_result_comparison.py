"""``compare_results`` matches the images of result directories by their ids."""

import csv
import shutil

import numpy as np
import pytest

from classifier_core import compare_results, train
from classifier_core.datasets.example import write_example


def compute_moments(image):
    return [np.mean(image), np.std(image)]


def train_baseline(source, output_directory, **settings):
    train(
        source,
        output_directory,
        feature_function=compute_moments,
        folds=2,
        paper_folds=2,
        **settings,
    )
    return output_directory


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    return train_baseline(write_example(directory / "cells", 0, 4, 2), directory / "baseline")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"rename": {"nucleolar": "spotted"}}, []),
        ({"group_from": "none"}, ["they grouped the images differently"]),
    ],
)
def test_the_same_images_match_after_an_edit(baseline, tmp_path, settings, expected):
    edited = train_baseline(baseline.parent / "cells", tmp_path, **settings)
    comparison = compare_results([baseline, edited])
    assert comparison.protocol_differences == expected
    assert comparison.images == comparison.rows[0].image_count


def test_a_result_without_image_ids_is_still_ranked(baseline, tmp_path):
    released = shutil.copytree(baseline, tmp_path / "released")
    with (baseline / "predictions.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = [row[:-1] for row in csv.reader(stream)]
    with (released / "predictions.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)
    [difference] = compare_results([baseline, released]).differences
    assert difference.gap == 0


def test_a_leading_directory_does_not_change_the_images(baseline, tmp_path):
    shutil.copytree(baseline.parent / "cells", tmp_path / "upload" / "cells")
    nested = train_baseline(tmp_path / "upload", tmp_path / "nested")
    assert "\ncells/" in (nested / "predictions.csv").read_text(encoding="utf-8")
    [difference] = compare_results([baseline, nested]).differences
    assert difference.gap == 0


def test_other_pixels_under_the_same_names_are_not_ranked(baseline, tmp_path):
    other = train_baseline(write_example(tmp_path / "cells", 1, 4, 2), tmp_path / "other")
    comparison = compare_results([baseline, other])
    assert comparison.protocol_differences == ["they scored different images"]
