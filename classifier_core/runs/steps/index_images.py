"""The ``index-images`` step: summarize the training images for the checks at prediction."""

from dataclasses import replace
from typing import Any

import numpy as np

from classifier_core.arrays import Image
from classifier_core.datasets.duplicates.fingerprints import Fingerprints
from classifier_core.detection.framing import fit_framing
from classifier_core.inference.acquisition import AcquisitionModel
from classifier_core.progress import Progress
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import (
    fit_ood_detector,
)
from classifier_core.runs.stages import PREPARE
from classifier_core.runs.steps.adaptation import (
    add_base_fingerprints,
    hide_unlabelled_rows,
    select_reference_rows,
)


def index_images(run: RunDirectory, progress: Progress) -> dict[str, Any]:
    """Fit the parts that recognize out-of-distribution images, fields and training images."""
    rows = select_reference_rows(run) if run.adaptation else run.partition.training
    items, preprocessor = run.get_items(rows), run.load_output(PREPARE)

    def load_pixels(digest: str) -> Image:
        return preprocessor.load_pixels(run.store, digest)

    fields = [run.dataset.fields[row] for row in run.partition.training_fields]
    acquisition = AcquisitionModel.fit(
        lambda index: load_pixels(items[index].digest),
        run.partition.labels[rows],
        run.partition.groups[rows],
        float(np.sqrt(np.median([item.width * item.height for item in items]))),
        run.settings.seed,
        checks_geometry=not run.settings.build_method().tolerates_tilt,
    )
    detector = replace(fit_ood_detector(run, rows), acquisition=acquisition)
    fingerprints = Fingerprints.from_items(run.store, run.get_training_items(), progress)
    if run.adaptation:
        detector = hide_unlabelled_rows(run, detector)
        fingerprints = add_base_fingerprints(run, fingerprints)
    return {
        "ood_detector": detector,
        "framing": fit_framing(items, fields, load_pixels),
        "fingerprints": fingerprints,
    }
