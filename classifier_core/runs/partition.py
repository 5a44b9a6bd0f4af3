"""The rows of a dataset that a run trains on, tests on and leaves out."""

from dataclasses import dataclass

from classifier_core.arrays import Array
from classifier_core.serialization import storable


@storable("run-partition")
@dataclass(frozen=True)
class RunPartition:
    """Row indices into a dataset's items and fields, with their labels and groups."""

    classes: list[str]
    training: Array
    test: Array
    #: The reason for each unused item, by its row index as a string.
    left_out: dict[str, str]
    training_fields: Array
    #: For every item, then every field: equal if they must share a fold.
    groups: Array
    #: For every item: its class index, or -1.
    labels: Array

    def get_field_groups(self) -> Array:
        return self.groups[len(self.labels) + self.training_fields]
