"""The steps of a run, in stages. The steps of one stage do not depend on each other."""

import math
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.parallel import split_range
from classifier_core.runs.partition import RunPartition

PREPARE, EXTRACT, FOLD, PAPER, FINAL = "prepare", "extract", "fold", "paper", "final"
INDEX_IMAGES, DETECTOR, FIELDS, REPORT = "index-images", "detector", "fields", "report"

EXTRACT_STEP_IMAGES = 1024
#: Each step reads the whole image list, so a bound on the steps keeps the total cost linear.
MAX_EXTRACT_STEPS = 24


@dataclass(frozen=True)
class Step:
    kind: str
    title: str
    #: The approximate cost, relative to one validation fold.
    weight: float
    #: The chunk or fold, for kinds that have several steps.
    index: int | None = None

    @property
    def name(self) -> str:
        return format_step_name(self.kind, self.index)


def format_step_name(kind: str, index: int | None) -> str:
    return kind if index is None else f"{kind}-{index}"


def split_extraction_rows(partition: RunPartition) -> list[Array]:
    """Return the dataset's row indices for each extraction step."""
    rows = np.append(partition.training, partition.test)
    size = EXTRACT_STEP_IMAGES * math.ceil(len(rows) / (EXTRACT_STEP_IMAGES * MAX_EXTRACT_STEPS))
    return [rows[chunk] for chunk in split_range(len(rows), size)]


def plan_steps(partition: RunPartition, n_folds: int) -> list[list[Step]]:
    """Return the stages in order, each as a list of independent steps."""
    n_chunks = len(split_extraction_rows(partition))
    stages = [
        [Step(PREPARE, "Preparing", 0.05)],
        [Step(EXTRACT, "Extracting features", 2 / n_chunks, chunk) for chunk in range(n_chunks)],
        # The longest first, so that several workers finish together.
        [
            Step(PAPER, "Running the paper protocol", 1.8),
            Step(FINAL, "Fitting the final model", 1.4),
            *(Step(FOLD, "Validating on held-out folds", 1, fold) for fold in range(n_folds)),
            Step(INDEX_IMAGES, "Indexing the training images", 0.3),
        ],
    ]
    if len(partition.training_fields):
        field_steps = [
            Step(FIELDS, "Counting in held-out fields", 8, fold) for fold in range(n_folds)
        ]
        stages.append([Step(DETECTOR, "Training the object detector", 8), *field_steps])
    return [*stages, [Step(REPORT, "Writing the report", 0.5)]]
