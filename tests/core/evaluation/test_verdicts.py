import numpy as np
import pytest
from scipy.special import softmax

from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.verdict_validation import validate_verdicts
from classifier_core.evaluation.verdicts import (
    NO_LABEL,
    VerdictCalibration,
    VerdictRule,
    aggregate_probabilities,
    build_majority_rule,
)

CLASSES = ["a", "b", "c"]
IDENTITY = VerdictCalibration(slope=1, offset=0)
RULE = VerdictRule(classes=CLASSES, min_count=5, threshold=0.6, calibration=IDENTITY)


def decide_verdict(letters, rule=RULE, excluded_count=0):
    """A lower-case letter is a label at 90%; an upper-case one is an abstention at 70%."""
    indices = np.array([CLASSES.index(letter.lower()) for letter in letters], dtype=int)
    is_labelled = np.array([letter.islower() for letter in letters], dtype=bool)
    top = np.where(is_labelled, 0.9, 0.7)[:, None]
    probabilities = np.where(np.eye(3)[indices], top, (1 - top) / 2)
    labels = np.where(is_labelled, indices, NO_LABEL)
    return rule.decide_verdict(probabilities, labels, excluded_count)


@pytest.mark.parametrize(
    ("letters", "excluded_count", "outcome", "label"),
    [
        ("", 0, "too_few", None),
        ("aaaa", 0, "too_few", None),
        ("aaaaa", 0, "answered", "a"),
        ("AAAAA", 0, "answered", "a"),
        ("aaaab", 0, "answered", "a"),
        ("a" * 14 + "bb", 0, "answered", "a"),
        ("a" * 9 + "b" * 7, 0, "mixed", None),
        ("a" * 9 + "B" * 7, 0, "unsure", None),
        ("aaaaa", 4, "answered", "a"),
        ("aaaaa", 5, "unsure", None),
    ],
)
def test_the_outcome_of_a_specimen(letters, excluded_count, outcome, label):
    verdict = decide_verdict(letters, excluded_count=excluded_count)
    assert (verdict.outcome, verdict.label) == (outcome, label)
    assert (verdict.reason is None) == (verdict.probability is not None) == (label is not None)


def test_a_mixed_specimen_lists_its_patterns_by_frequency():
    assert decide_verdict("a" * 7 + "b" * 9 + "c").patterns == ["b", "a"]


def test_an_identity_calibration_gives_the_mean_probability():
    assert decide_verdict("aaaab").probability == pytest.approx((4 * 0.9 + 0.05) / 5)


def test_one_positive_image_withholds_a_negative_verdict_and_decides_under_max():
    screening = RULE.model_copy(update={"positive_classes": ["b"]})
    assert decide_verdict("aaaaaaaab", screening).outcome == "unsure"
    assert (
        decide_verdict("aaaaaaaab", screening.model_copy(update={"aggregation": "max"})).label
        == "b"
    )


def test_aggregations_of_a_worked_case():
    probabilities = np.array([[0.8, 0.1, 0.1], [0.4, 0.3, 0.3], [0.6, 0.4, 0.0]])
    assert aggregate_probabilities(probabilities, "mean") == pytest.approx([0.6, 0.8 / 3, 0.4 / 3])
    assert aggregate_probabilities(probabilities, "max", [1, 2]).tolist() == [0.4, 0.3, 0.3]
    assert aggregate_probabilities(probabilities, "max") == pytest.approx(np.array([8, 4, 3]) / 15)


def test_an_earlier_model_needs_a_majority_of_labels_and_gives_no_probability():
    rule = build_majority_rule(CLASSES, mean_specimen_size=3)
    assert [decide_verdict(text, rule).label for text in ("aa", "aaA", "aaAA")] == [None, "a", None]
    assert decide_verdict("aaa", rule).probability is None


def simulate_specimens(specimen_count, signal, seed, size=8):
    """Each specimen has an offset that its images share, so their errors are correlated."""
    generator = np.random.default_rng(seed)
    groups = np.repeat(np.arange(specimen_count), size)
    truth = groups % 3
    offsets = generator.normal(size=(specimen_count, 3))[groups]
    logits = signal * np.eye(3)[truth] + offsets + generator.normal(size=(len(truth), 3))
    return HeldOutPredictions(
        CLASSES, truth, groups, groups % 5, logits.argmax(axis=1), softmax(logits, axis=1)
    )


def select_labels(held_out):
    return np.where(held_out.probabilities.max(axis=1) > 0.9, held_out.predicted, NO_LABEL)


def run_validation(held_out, specimen_ids=None, digests=None):
    ids = held_out.groups.tolist() if specimen_ids is None else specimen_ids
    return validate_verdicts(
        held_out, select_labels(held_out), ids, digests or range(len(ids)), 0.05
    )


def test_the_stored_rule_meets_its_target_and_is_calibrated_on_new_specimens():
    validation, score = run_validation(simulate_specimens(400, signal=1.6, seed=0))
    assert np.trace(score.confusion) == validation.answered_count - validation.wrong_count
    rule, new = validation.find_rule(0.05), simulate_specimens(1500, signal=1.6, seed=1)
    batches = zip(
        new.probabilities.reshape(-1, 8, 3), select_labels(new).reshape(-1, 8), strict=True
    )
    verdicts = [rule.decide_verdict(*batch) for batch in batches]
    results = [
        (verdict.label == CLASSES[index % 3], verdict.probability)
        for index, verdict in enumerate(verdicts)
        if verdict.label
    ]
    accuracy, mean_probability = np.mean(results, axis=0)
    assert len(results) > 300
    assert accuracy > 0.935
    assert mean_probability == pytest.approx(accuracy, abs=0.025)


@pytest.mark.parametrize("specimen_count", [15, 60, 300])
def test_random_labels_give_almost_no_verdicts(specimen_count):
    validation, _ = run_validation(simulate_specimens(specimen_count, signal=0, seed=2))
    assert validation.answered_count <= 0.1 * specimen_count


@pytest.mark.parametrize(("size", "expected"), [(1, 1), (3, 3), (40, 5)])
def test_the_minimum_count_follows_the_training_specimens(size, expected):
    validation, _ = run_validation(simulate_specimens(15, signal=5, seed=3, size=size))
    assert validation.rule.min_count == expected


def test_validation_counts_duplicates_once():
    validation, _ = run_validation(simulate_specimens(15, signal=5, seed=3), digests=[0, 1] * 60)
    assert validation.rule.min_count == 2


def test_specimens_with_several_classes_have_no_verdicts():
    assert run_validation(simulate_specimens(15, signal=5, seed=3), specimen_ids=[0] * 120) is None


def test_a_dominant_class_gets_no_verdict_by_its_prevalence_alone():
    truth, rows = np.repeat([0, 1], [194, 6]), np.arange(200)
    top = np.random.default_rng(0).uniform(0.96, 0.98, 200)
    labels = np.zeros(200, int)
    held_out = HeldOutPredictions(CLASSES[:2], truth, rows, rows % 5, labels, np.c_[top, 1 - top])
    validation, _ = validate_verdicts(held_out, labels, rows.tolist(), rows.tolist(), 0.05)
    assert (validation.answered_count, validation.find_rule(0.05).threshold) == (0, None)
