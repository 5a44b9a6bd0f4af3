"""The random sample, and the runs that take their headline from it."""

from dataclasses import replace

import pytest

from classifier_core.datasets import Dataset
from classifier_core.datasets.dataset import Item
from classifier_core.labelling.embedding import DatasetEmbedding, embed_dataset
from classifier_core.labelling.sampling import select_test_sample
from classifier_core.reporting import paragraphs, wording
from classifier_core.reporting.label_provenance import get_headline_score
from classifier_core.runs import RunSettings
from classifier_core.runs.cache import FeatureCache
from classifier_core.runs.config import RunConfig, compute_fingerprint
from classifier_core.runs.label_provenance import count_labels
from classifier_core.runs.library import execute_temporary_run
from classifier_core.runs.plan import plan_study


def build_dataset(patient_count, images_per_patient=3, get_fields=lambda patient: {}):
    items = [
        Item(f"{p}-{n}", f"{p}-{n}", f"{p}-{n}", 8, 8, group=f"p{p}", **get_fields(p))
        for p in range(patient_count)
        for n in range(images_per_patient)
    ]
    return Dataset(None, items)


def list_sampled_files(dataset, seed=0):
    return [dataset.items[row].file for row in select_test_sample(dataset, seed)]


def test_the_sample_is_a_fifth_of_whole_patients_and_survives_additions():
    files = list_sampled_files(build_dataset(500))
    patients = {file.partition("-")[0] for file in files}
    assert 80 < len(patients) < 120
    assert len(files) == 3 * len(patients)
    earlier = {item.file for item in build_dataset(500).items}
    assert [file for file in list_sampled_files(build_dataset(700, 4)) if file in earlier] == files
    assert set(list_sampled_files(build_dataset(500), seed=1)) != set(files)


@pytest.mark.parametrize("seed", range(8))
def test_few_patients_leave_some_on_each_side(seed):
    assert len(list_sampled_files(build_dataset(3), seed)) == 3


def test_the_datasets_own_test_split_is_the_sample():
    dataset = build_dataset(20, 1, lambda patient: {"split": "test" if patient == 4 else "train"})
    assert list_sampled_files(dataset) == ["4-0"]


@pytest.mark.parametrize(
    ("provenances", "split", "test_count", "is_test_headline"),
    [
        (("random", "accepted"), None, 4, True),
        (("random", None), None, 4, True),
        (("random", "random"), None, 0, False),
        ((None, "entered"), None, 0, False),
        ((None, "entered"), "test", 4, True),
        (("accepted", "entered"), "test", 4, False),
    ],
)
def test_only_independent_labels_give_the_headline(
    provenances, split, test_count, is_test_headline
):
    def get_fields(patient):
        fields = {"label": "ab"[patient % 2], "provenance": provenances[patient >= 4]}
        return fields | {"split": split if patient < 4 else None}

    dataset = build_dataset(12, 1, get_fields)
    partition = plan_study(dataset, RunSettings()).partition
    assert partition.test.tolist() == list(range(test_count))
    assert count_labels(dataset, None, partition).is_test_headline == is_test_headline


def test_a_run_reuses_the_features_and_reports_the_random_sample(factory, tmp_path, monkeypatch):
    files = factory.encode_images(*(f"{name}/{n}.png" for name in "ab" for n in range(10)))
    imported = factory.read_dataset(files)
    provenances = ["random"] * 3 + ["entered"] * 4 + ["accepted"] * 2 + [None]
    items = [replace(item, provenance=provenances[int(item.file[2])]) for item in imported.items]
    dataset = replace(imported, items=items)
    embedding = embed_dataset(dataset, tmp_path / "cache", pretrained=False)
    embedding.save(tmp_path / "points")
    digests = [item.digest for item in items[::-1]]
    loaded = DatasetEmbedding.load(tmp_path / "points")
    assert (loaded.select_points(digests) == embedding.points[::-1]).all()

    monkeypatch.setattr(FeatureCache, "_extract_chunk", lambda *_: pytest.fail("cache miss"))
    settings = RunSettings(folds=2, paper_folds=2, options={"pretrained": False})
    with execute_temporary_run(dataset, settings, tmp_path / "cache") as run:
        report = run.load_report()
    assert (report.test.images, report.validation.images) == (6, 14)
    assert get_headline_score(report) == get_headline_score(report.to_card()) == report.test
    assert "a random sample of 6 images" in wording.build_headline(report)
    assert "may therefore be biased" in wording.describe_abstention(report)
    methods = paragraphs.build_methods_paragraph(report)
    for clause in ("2 were imported", "6 were entered without", "8 were entered for", "4 were acc"):
        assert clause in methods
    assert "classes, on the test set" in methods

    repeated = RunConfig.decode(RunConfig.from_dataset(dataset, settings).encode())
    fingerprint = compute_fingerprint(repeated.apply_to_dataset(imported))
    assert fingerprint == report.provenance.fingerprint != compute_fingerprint(imported)
