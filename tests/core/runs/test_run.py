import os
from dataclasses import replace

import numpy as np
import pytest

from classifier_core.errors import PatchlensError, UntrainableError
from classifier_core.inference import load_model
from classifier_core.runs import Run, RunSettings, check_trainable, evaluate_model, prune_cache


def generate_stripes(labels, seed=0):
    """Noisy stripes whose period is the class's."""
    rng = np.random.default_rng(seed)
    periods = np.unique(labels, return_inverse=True)[1] * 3 + 3
    waves = np.sin(2 * np.pi * np.arange(32) / periods[:, None])[:, None, :]
    return 128 + 70 * waves + rng.normal(0, 12, (len(labels), 32, 32))


def test_the_example_is_learnt_on_unseen_specimens(example_run):
    report, held_out = example_run.load_report(), example_run.load_held_out()
    items = example_run.get_scored_items()
    assert report.grouped
    assert report.validation.balanced_accuracy > 0.8
    assert report.validation.accuracy == (held_out.truth == held_out.predicted).mean()
    assert len({(item.group, fold) for item, fold in zip(items, held_out.folds, strict=True)}) == 20


def test_the_result_depends_on_neither_cores_nor_order_of_steps(
    method, example_dataset, train_run, create_run, monkeypatch
):
    expected = train_run(example_dataset, method).load_held_out()
    monkeypatch.setenv("PATCHLENS_THREADS", "1")
    run = create_run(example_dataset, method)
    for step in (step for stage in run.list_stages() for step in reversed(stage)):
        worker = Run(run.directory, run.store, run.directory / "another-cache")
        worker.execute_step(step.name, run.directory / "attempt")
        worker.commit_step(step.name, run.directory / "attempt")
    assert np.array_equal(run.load_held_out().probabilities, expected.probabilities)


@pytest.mark.parametrize(
    ("sizes", "groups"),
    [((20, 20, 3), None), ((2, 2), None), ((6, 6), lambda n: n // 3), ((6, 6), lambda n: n % 2)],
    ids=["rare class", "two images each", "two patients each", "two patients in all"],
)
def test_small_and_imbalanced_data_trains_and_predicts(
    method, sizes, groups, build_dataset, train_run
):
    labels = np.repeat(list("abc")[: len(sizes)], sizes).tolist()
    names = [groups and str(groups(n)) for n in range(len(labels))]
    dataset = build_dataset(generate_stripes(labels), labels, group=names)
    run = train_run(dataset, method, folds=10)
    assert run.load_report().validation.images == sum(sizes)
    assert np.allclose(run.load_held_out().probabilities.sum(axis=1), 1)
    image = dataset.store.load_image(dataset.items[0].digest)
    assert load_model(run.results_directory / "model.zip").answer([image])[0].probabilities


def test_featureless_images_score_no_better_than_chance(method, build_dataset, train_run):
    images = [np.zeros((20 + n, 20)) for n in range(24)]
    report = train_run(build_dataset(images, list("abba") * 6), method).load_report()
    assert report.validation.balanced_accuracy < 0.7
    assert not report.abstention.operating_point.reachable


def test_a_test_split_and_all_that_touches_it_is_never_trained_on(build_dataset, train_run):
    labels = list("ab") * 15
    dataset = build_dataset(
        generate_stripes(labels),
        labels,
        split=["test"] * 6 + ["val"] * 4 + ["train"] * 20,
        group=["shared" if n in (0, 10) else None for n in range(30)],
        copy_set=["twins" if n in (1, 11) else None for n in range(30)],
    )
    report = train_run(dataset).load_report()
    assert (report.test.images, report.validation.images) == (6, 22)
    assert sorted(image.file for image in report.left_out) == ["10.png", "11.png"]
    assert report.test.accuracy == 1


def test_a_column_can_hold_out_a_test_set(build_dataset, train_run):
    labels = list("ab") * 15
    sites = [{"Site": "North" if n < 8 else "South"} for n in range(30)]
    dataset = build_dataset(generate_stripes(labels), labels, columns=sites)
    run = train_run(dataset, test_column="site", test_values=["north"], positive_class="b")
    assert {item.columns["Site"] for item in run.get_training_items()} == {"South"}
    assert run.load_report().test_binary.decision.sensitivity.value == 1
    with pytest.raises(UntrainableError, match="No image has “East”"):
        check_trainable(dataset, RunSettings(test_column="site", test_values=["East"]))


def test_leaving_one_group_out_gives_each_group_a_fold(example_dataset, create_run):
    run = create_run(example_dataset, leave_one_group_out=True)
    assert np.bincount(run.folds).tolist() == [6] * 20


@pytest.mark.parametrize(
    ("labels", "groups", "settings", "message"),
    [
        ("aaaa", "1234", {}, "All training images are “a”"),
        ("aab", "123", {}, "“b” comes from a single patient"),
        ("aabb", "1233", {}, "“b” comes from a single patient.*merge"),
        ("aabb", "1234", {"positive_class": "c"}, "“c” cannot be the positive class"),
        ([None] * 2, "12", {}, "No labelled image"),
        ("ab" * 51, range(102), {"leave_one_group_out": True}, "102 folds"),
    ],
)
def test_what_cannot_train_is_refused_with_the_remedy(
    build_dataset, labels, groups, settings, message
):
    dataset = build_dataset(
        generate_stripes(range(len(labels))), labels, group=list(map(str, groups))
    )
    with pytest.raises(UntrainableError, match=message):
        check_trainable(dataset, RunSettings(**settings))


def test_a_run_too_large_for_memory_is_refused(example_dataset, monkeypatch):
    monkeypatch.setattr("classifier_core.runs.plan._get_memory_limit", lambda: 10**6)
    with pytest.raises(UntrainableError, match="GB of memory"):
        check_trainable(example_dataset, RunSettings())


def test_features_are_reused_by_content_after_an_edit(example_dataset, train_run, tmp_path):
    train_run(example_dataset)
    chunks = set((tmp_path / "cache").glob("*/chunk-*"))
    train_run(replace(example_dataset, items=example_dataset.items[7:]), folds=2)
    assert set((tmp_path / "cache").glob("*/chunk-*")) == chunks


def test_pruning_drops_only_features_that_are_unused(example_dataset, train_run, tmp_path):
    train_run(example_dataset)
    old, *recent = (tmp_path / "cache").iterdir()
    os.utime(old, (0, 0))
    prune_cache([tmp_path / "cache"], max_bytes=0)
    assert set((tmp_path / "cache").iterdir()) == set(recent)


def test_evaluating_skips_training_images_and_reports_unknown_classes(build_dataset, train_run):
    labels = list("ab") * 12
    images = generate_stripes(labels)
    trained_on = build_dataset(images, labels)
    model = load_model(train_run(trained_on).results_directory / "model.zip")
    new_labels = list("AB") * 5 + ["c"] * 3
    external = build_dataset(
        [*images[:2], *generate_stripes(new_labels, seed=9)], ["a", "b", *new_labels]
    )

    report = evaluate_model(model, external)
    assert sorted(report.seen_in_training) == ["0.png", "1.png"]
    assert report.unknown_classes == {"c": 3}
    assert report.test.confusion == [[5, 0], [0, 5]]
    with pytest.raises(PatchlensError, match="trained on all"):
        evaluate_model(model, trained_on)
