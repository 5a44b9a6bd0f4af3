import numpy as np
from numpy.testing import assert_array_equal
from scipy.stats import mode

from classifier_core.classifiers.base import ClassifierOutput
from classifier_core.classifiers.voting import VoteResult, compute_majority


def parse_digits(text):
    return np.array(list(text), int)


TRUTH = parse_digits("11223312")
MEMBERS = {
    f"P{number}": ClassifierOutput(parse_digits(text))
    for number, text in enumerate(
        ["12223131", "11233322", "21221313", "11123321", "32213212", "13322113"], start=1
    )
}


def count_correct(labels):
    return (labels == TRUTH).sum()


def test_the_reference_example_is_won_by_the_vote_of_five():
    result = VoteResult.fit(MEMBERS, count_correct)
    assert result.order == ["P2", "P3", "P4", "P1", "P5", "P6"]
    votes = ["".join(map(str, part.labels)) for part in result.count_votes(MEMBERS).values()][6:]
    assert votes == ["11223321", "11223321", "11223311", "11223311"]
    assert result.winner == "Vote of the best 5"
    assert result.get_deciding_members() == result.order[:5]


def test_a_member_beats_a_vote_that_is_only_as_good():
    four = {name: MEMBERS[name] for name in ["P1", "P2", "P3", "P4"]}
    assert VoteResult.fit(four, count_correct).get_deciding_members() == ["P2"]


def test_without_voting_the_best_member_decides():
    result = VoteResult.fit(MEMBERS, count_correct, voting=False)
    assert result.winner == "P2"
    assert list(result.count_votes(MEMBERS)) == list(MEMBERS)


def test_majority_breaks_ties_as_scipy_and_matlab_do():
    votes = np.random.default_rng(0).integers(0, 5, (4, 300))
    assert_array_equal(compute_majority(list(votes)), mode(votes).mode)
