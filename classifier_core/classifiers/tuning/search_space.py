"""Hyperparameter search spaces. Each axis encodes its values as coordinates in 0..1."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import inf, log, prod
from typing import Any

import numpy as np

from classifier_core.arrays import Array

#: A value for each hyperparameter of a space.
Point = dict[str, Any]


@dataclass(frozen=True)
class Choice:
    """A categorical axis. Each option owns an equal interval of 0..1."""

    options: Sequence[Any]

    def quantise_coordinates(self, coordinates: Array) -> Array:
        n = len(self.options)
        return (np.minimum(np.floor(coordinates * n), n - 1) + 0.5) / n

    def decode_value(self, coordinate: float) -> Any:
        return self.options[int(coordinate * len(self.options))]

    def encode_value(self, value: Any) -> float:
        return (self.options.index(value) + 0.5) / len(self.options)


@dataclass(frozen=True)
class LogRange:
    """Numbers from ``low`` to ``high``, searched on a log scale."""

    low: float
    high: float
    integer: bool = False
    #: The name and value of an earlier choice, without which this setting is None.
    only_if: tuple[str, Any] | None = None

    @property
    def options(self) -> Sequence[int] | None:
        return range(int(self.low), int(self.high) + 1) if self.integer else None

    def quantise_coordinates(self, coordinates: Array) -> Array:
        if not self.integer:
            return coordinates
        values = np.round(self.low * (self.high / self.low) ** coordinates)
        return np.log(values / self.low) / log(self.high / self.low)

    def decode_value(self, coordinate: float) -> float:
        value = self.low * (self.high / self.low) ** float(coordinate)
        return round(value) if self.integer else float(f"{value:.3g}")

    def encode_value(self, value: float | None) -> float:
        return 0.5 if value is None else log(value / self.low) / log(self.high / self.low)


SearchSpace = Mapping[str, Choice | LogRange]


def enumerate_points(space: SearchSpace, max_points: int) -> list[Point] | None:
    """Return all points of ``space``, or None if there are more than ``max_points``."""
    options = [axis.options or () for axis in space.values()]
    if prod(len(values) or inf for values in options) > max_points:
        return None
    return [dict(zip(space, values, strict=True)) for values in product(*options)]


def quantise_points(space: SearchSpace, coordinates: Array) -> Array:
    """Round ``coordinates`` (n, n_axes) to those of the points that they decode to."""
    columns = {
        name: space[name].quantise_coordinates(coordinates[:, index])
        for index, name in enumerate(space)
    }
    for name, axis in space.items():
        if isinstance(axis, LogRange) and axis.only_if:
            parent, value = axis.only_if
            applies = columns[parent] == space[parent].encode_value(value)
            columns[name] = np.where(applies, columns[name], axis.encode_value(None))
    return np.column_stack(list(columns.values()))


def decode_point(space: SearchSpace, coordinates: Array) -> Point:
    point: Point = {}
    for (name, axis), coordinate in zip(space.items(), coordinates, strict=True):
        condition = axis.only_if if isinstance(axis, LogRange) else None
        applies = condition is None or point[condition[0]] == condition[1]
        point[name] = axis.decode_value(coordinate) if applies else None
    return point


def encode_point(space: SearchSpace, point: Point) -> list[float]:
    return [axis.encode_value(point[name]) for name, axis in space.items()]
