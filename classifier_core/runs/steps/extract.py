"""The ``extract`` steps: store one chunk of the images' features in the cache."""

import numpy as np

from classifier_core.progress import Progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import (
    load_features,
)
from classifier_core.runs.stages import split_extraction_rows


def extract_chunk(run: RunDirectory, chunk: int, progress: Progress) -> None:
    rows = split_extraction_rows(run.partition)[chunk]
    if run.adaptation and chunk == 0:
        rows = np.append(rows, run.select_unlabelled_rows())
    load_features(run, rows, progress)
