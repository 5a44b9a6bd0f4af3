"""The ``prepare`` step: fit the preprocessor."""

from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.steps.adaptation import adapt_preprocessor


def fit_preprocessor(run: RunDirectory) -> Preprocessor:
    if run.adaptation:
        return adapt_preprocessor(run)
    return Preprocessor.fit(
        run.dataset,
        run.get_training_items(),
        run.get_items(run.partition.test),
        is_native=run.settings.build_method().accepts_native_images,
    )
