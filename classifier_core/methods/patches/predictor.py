"""A fitted patch pipeline: each layer's selected features and classifiers, and the vote."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.classifiers.base import Classifier, ClassifierOutput, Scaling
from classifier_core.classifiers.voting import VoteResult
from classifier_core.features.patches import Grid
from classifier_core.features.table import Features
from classifier_core.methods.base import MethodOutput, Predictor
from classifier_core.serialization import storable

#: The side of the feature-density map, in cells.
MAP_SIDE = 48


@storable("patch-columns")
@dataclass(frozen=True)
class FeatureSubset:
    """A subset of a layer's features: for each grid, sorted column indices into its block."""

    grids: list[Grid]
    indices: list[Array]

    @classmethod
    def from_grids(cls, grids: Sequence[Grid]) -> FeatureSubset:
        return cls(list(grids), [np.arange(grid.feature_count) for grid in grids])

    def __len__(self) -> int:
        return sum(map(len, self.indices))

    def __iter__(self) -> Iterator[tuple[Grid, Array]]:
        return zip(self.grids, self.indices, strict=True)

    def select_columns(self, positions: Array) -> FeatureSubset:
        """Keep the columns at ``positions`` in ``read_values``, in their existing order."""
        selected = np.isin(np.arange(len(self)), positions)
        masks = np.split(selected, np.cumsum([len(indices) for indices in self.indices]))[:-1]
        return FeatureSubset(
            self.grids,
            [grid_indices[mask] for grid_indices, mask in zip(self.indices, masks, strict=True)],
        )

    def read_values(self, features: Features) -> Array:
        """Return the subset's values, as float32 of shape (n_rows, n_columns)."""
        blocks = [
            features.read_block(
                grid.name, slice(None) if len(indices) == grid.feature_count else indices
            )
            for grid, indices in self
            if len(indices)
        ]
        return np.concatenate(blocks, axis=1, dtype=np.float32)

    def list_names(self) -> list[str]:
        return [
            f"{grid.name}_row{row}_col{col}_bin{bin_index}"
            for grid, indices in self
            for row, col, bin_index in zip(*grid.locate_features(indices), strict=True)
        ]

    def compute_coverage(self) -> Array:
        """Return the feature density (MAP_SIDE, MAP_SIDE); each is uniform over its patch."""
        density = np.zeros((MAP_SIDE, MAP_SIDE))
        for grid, indices in self:
            counts = np.zeros((grid.patches_per_side, grid.patches_per_side))
            np.add.at(counts, grid.locate_features(indices)[:2], 1)
            # Subdivide each axis so that both patch and cell boundaries fall on whole units.
            units = np.repeat(np.eye(grid.patches_per_side), MAP_SIDE, axis=0)
            overlap = units.reshape(MAP_SIDE, grid.patches_per_side, grid.patches_per_side).sum(
                axis=1
            )
            density += overlap @ counts @ overlap.T
        return density


@storable("patch-layer")
@dataclass(frozen=True)
class Layer:
    columns: FeatureSubset
    scaling: Scaling
    #: By member name, which the report shows and the vote uses.
    classifiers: dict[str, Classifier]

    def predict_outputs(self, features: Features) -> dict[str, ClassifierOutput]:
        X = self.scaling.transform(self.columns.read_values(features))
        return {name: classifier.predict_output(X) for name, classifier in self.classifiers.items()}


@storable("patch-predictor")
@dataclass(frozen=True)
class PatchPredictor(Predictor):
    layers: list[Layer]
    vote_result: VoteResult

    def predict(self, features: Features) -> MethodOutput:
        members: dict[str, ClassifierOutput] = {}
        for layer in self.layers:
            members |= layer.predict_outputs(features)
        return combine_outputs(members, self.vote_result)

    def export_features(self, features: Features) -> tuple[list[str], Array]:
        # Layers share the whole image's features, which are listed once.
        used: dict[Grid, Array] = {}
        for layer in self.layers:
            for grid, indices in layer.columns:
                used[grid] = np.union1d(used.get(grid, indices), indices)
        columns = FeatureSubset(list(used), list(used.values()))
        return columns.list_names(), columns.read_values(features)


def combine_outputs(
    members: Mapping[str, ClassifierOutput], vote_result: VoteResult
) -> MethodOutput:
    """Combine the outputs of every layer's classifiers into the pipeline's prediction."""
    parts = vote_result.count_votes(members)
    scores = np.stack([np.asarray(member.scores) for member in members.values()], axis=1)
    return MethodOutput(parts[vote_result.winner].labels, scores, parts)
