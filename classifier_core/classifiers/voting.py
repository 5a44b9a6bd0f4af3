"""Iterative majority voting: the best three members vote, then the best four, and so on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.base import ClassifierOutput
from classifier_core.serialization import storable

MIN_VOTERS = 3


def compute_majority(votes: Sequence[Array]) -> Array:
    """Return the most frequent label for each row, (n_rows,); the lowest wins a tie."""
    counts = np.zeros((len(votes[0]), int(np.max(votes, initial=0)) + 1), np.int64)
    for labels in votes:
        counts[np.arange(len(labels)), labels] += 1
    return counts.argmax(axis=1)


@storable("vote-result")
@dataclass(frozen=True)
class VoteResult:
    """The ranking of an ensemble's members, and the member or vote that gives its prediction."""

    #: The members that may vote, best first; empty if there is no voting.
    order: list[str]
    winner: str

    @classmethod
    def fit(
        cls,
        members: Mapping[str, ClassifierOutput],
        score_labels: Callable[[Array], float],
        voting: bool = True,
    ) -> VoteResult:
        """Rank the members, and choose the best among them and their votes.

        Parameters
        ----------
        members : mapping of name to ClassifierOutput
            Out-of-fold predictions for the same rows.
        score_labels : callable
            Scores predicted labels. On a tie the earlier wins, and members come before votes.
        voting : bool
            If false, the best member is chosen.
        """
        ranked = sorted(members, key=lambda name: -score_labels(members[name].labels))
        order = ranked if voting else []
        candidates = cls(order, ranked[0]).count_votes(members)
        return cls(order, max(candidates, key=lambda name: score_labels(candidates[name].labels)))

    def count_votes(self, members: Mapping[str, ClassifierOutput]) -> dict[str, ClassifierOutput]:
        """Return the outputs of ``members``, followed by that of each vote."""
        return dict(members) | {
            name: ClassifierOutput(compute_majority([members[voter].labels for voter in voters]))
            for name, voters in self._list_votes().items()
        }

    def get_deciding_members(self) -> list[str]:
        """Return the members from which the winner's labels are computed."""
        return self._list_votes().get(self.winner, [self.winner])

    def _list_votes(self) -> dict[str, list[str]]:
        sizes = range(MIN_VOTERS, len(self.order) + 1)
        return {f"Vote of the best {size}": self.order[:size] for size in sizes}
