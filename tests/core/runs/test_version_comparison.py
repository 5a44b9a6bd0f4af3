import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, recall_score

from classifier_core.datasets import Dataset, Item
from classifier_core.reporting.scored_images import ScoredImages
from classifier_core.runs.version_comparison import (
    HeldOutLabel,
    HeldOutLabels,
    compare_versions,
    select_own_predictions,
)


def build_dataset(labels, groups):
    items = [
        Item(f"{index}.png", f"digest{index}", f"{index}.png", 8, 8, label, group, id=str(index))
        for index, (label, group) in enumerate(zip(labels, groups, strict=True))
    ]
    return Dataset(None, items)


def build_labels(classes, labels, abstention_count=0):
    rows = {str(i): HeldOutLabel(label, i >= abstention_count) for i, label in enumerate(labels)}
    return HeldOutLabels(classes, rows)


def test_scores_match_scikit_learn_on_the_common_images():
    generator, classes = np.random.default_rng(0), ["a", "b", "c"]
    truth = generator.choice(classes, 200)
    old, new = (
        np.where(generator.random(200) < accuracy, truth, generator.choice(classes, 200))
        for accuracy in (0.4, 0.9)
    )
    dataset = build_dataset(truth.tolist(), [f"p{index // 2}" for index in range(200)])
    baseline = build_labels(classes, old[:150].tolist(), abstention_count=30)
    result = compare_versions(dataset, baseline, build_labels(classes, new.tolist()))

    truth, old, new = truth[:150], old[:150], new[:150]
    assert (result.image_count, result.patient_count, result.omitted_count) == (150, 75, 50)
    expected = balanced_accuracy_score(truth, new) - balanced_accuracy_score(truth, old)
    assert result.difference.value == pytest.approx(expected)
    assert 0 < result.difference.interval[0] < expected < result.difference.interval[1]
    sensitivities = [each.value for each in result.baseline.sensitivities]
    assert sensitivities == pytest.approx(recall_score(truth, old, average=None))
    assert result.baseline.labelled_fraction.value == pytest.approx(0.8)
    assert result.baseline.error.value == pytest.approx((old != truth)[30:].mean())
    assert result.disagreement_count == (old != new).sum()
    assert result.regressed_count == ((old == truth) & (new != truth)).sum()


def test_a_class_that_one_model_lacks_is_not_scored_but_counts_as_an_error():
    dataset = build_dataset("aabbc", "pqrst")
    result = compare_versions(
        dataset, build_labels(["a", "b"], "aabbb"), build_labels(["a", "b", "c"], "acbbc")
    )
    assert result.omitted_classes == ["c"]
    assert result.baseline.balanced_accuracy.value == 1
    assert result.candidate.balanced_accuracy.value == 0.75


def test_a_patient_that_a_run_spread_over_folds_is_not_held_out():
    def build_scored(indices, folds):
        return ScoredImages.model_construct(
            classes=["a"],
            digests=[f"digest{index}" for index in indices],
            deployed=[0] * len(indices),
            outcomes=["answered"] * len(indices),
            folds=folds,
        )

    dataset = build_dataset("a" * 7, "ppqqrrs")
    scored_sets = [build_scored(range(5), [0, 1, 1, 1, 0]), build_scored([5, 6], None)]
    # p spans two folds, and the final model learnt from the patient of the test image 5.
    assert sorted(select_own_predictions(dataset, scored_sets)) == ["2", "3", "4", "6"]
