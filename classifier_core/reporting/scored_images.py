"""Held-out predictions with their images' metadata: the input of every analysis."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from classifier_core.arrays import Array
from classifier_core.datasets.audit_issues import ColumnKind
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.datasets.metadata import Value, infer_column_kind, parse_values
from classifier_core.datasets.patient_ids import count_patient_ids
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.verdicts import Aggregation, VerdictRule
from classifier_core.inference.target import Target

SCORED_FILE = "predictions.json"
ScoredOutcome = Literal["answered", "unsure", "unfamiliar"]


class ScoredImages(BaseModel):
    """The schema of ``predictions.json``. Labels are class indices; lists have a row per image."""

    classes: list[str]
    positive_classes: list[str] = []
    files: list[str]
    image_ids: list[str]
    digests: list[str]
    #: The patient or specimen; without one, the file that the image came from.
    group_names: list[str]
    patient_id_count: int
    group_from: str = ""
    #: The linked groups, which are the clusters of every interval.
    groups: list[int]
    folds: list[int] | None
    truth: list[int]
    predicted: list[int]
    probabilities: list[list[float]]
    #: The stored model's decision, before any abstention.
    deployed: list[int]
    has_target_sensitivity: bool = False
    outcomes: list[ScoredOutcome]
    #: The metadata as text, by heading. A missing value is "".
    columns: dict[str, list[str]]
    column_kinds: dict[str, ColumnKind]
    #: The columns that the dataset marks for subgroups.
    marked_columns: list[str]
    #: The class of each name that was merged into one, for reading a reader's calls.
    class_aliases: dict[str, str] = {}
    #: For a multi-label model, by finding: 1, 0 or None for unknown, and the probability.
    finding_states: dict[str, list[int | None]] = {}
    finding_probabilities: dict[str, list[float]] = {}
    aggregation: Aggregation | None = None
    #: The stored model's rule, unless these predictions set it.
    verdict_rule: VerdictRule | None = None

    @classmethod
    def from_items(
        cls,
        dataset: Dataset,
        items: Sequence[Item],
        held_out: HeldOutPredictions,
        deployed: Array,
        target: Target | None,
        **fields: Any,
    ) -> Self:
        """Describe ``items`` of ``dataset``. ``fields`` are those that follow from the model."""
        rows = [item.columns | item.metadata for item in items]
        headings = sorted({heading for row in rows for heading in row})
        columns = {heading: [row.get(heading, "") for row in rows] for heading in headings}
        kinds = dataset.columns
        merged = target.merged_classes if target else dataset.import_report.class_sources
        return cls(
            classes=held_out.classes,
            files=[item.file for item in items],
            image_ids=[item.id for item in items],
            digests=[item.digest for item in items],
            group_names=[item.group or item.source for item in items],
            patient_id_count=count_patient_ids(items),
            group_from=dataset.import_report.group_from,
            groups=held_out.groups.tolist(),
            folds=None if held_out.folds is None else held_out.folds.tolist(),
            truth=held_out.truth.tolist(),
            predicted=held_out.predicted.tolist(),
            probabilities=held_out.probabilities.tolist(),
            deployed=deployed.tolist(),
            columns=columns,
            column_kinds={
                heading: kinds.get(heading) or infer_column_kind(heading, values)
                for heading, values in columns.items()
            },
            marked_columns=sorted({heading for item in items for heading in item.columns}),
            class_aliases={old: name for name, sources in merged.items() for old in sources},
            **fields,
        )

    @cached_property
    def held_out(self) -> HeldOutPredictions:
        return HeldOutPredictions(
            self.classes,
            np.array(self.truth),
            np.array(self.groups),
            None if self.folds is None else np.array(self.folds),
            np.array(self.predicted),
            np.array(self.probabilities),
        )

    @property
    def patients(self) -> list[str] | None:
        """Each row's patient or specimen id. None unless every row has one."""
        return self.group_names if self.patient_id_count == len(self.files) else None

    def set_findings(self, states: Array, probabilities: Mapping[str, Array]) -> None:
        """Store ``states``, of shape (n_rows, n_findings) and negative if unknown."""
        for (name, values), column in zip(probabilities.items(), states.T.tolist(), strict=True):
            self.finding_states[name] = [state if state >= 0 else None for state in column]
            self.finding_probabilities[name] = values.tolist()

    def parse_column(self, heading: str) -> list[Value]:
        texts = [text or None for text in self.columns[heading]]
        return parse_values(self.column_kinds[heading], texts)
