"""What the steps of an adaptation do differently from those of another run."""

from dataclasses import replace

import numpy as np

from classifier_core.arrays import Array
from classifier_core.datasets.duplicates.fingerprints import Fingerprints
from classifier_core.errors import UntrainableError
from classifier_core.evaluation.held_out import HeldOutPredictions
from classifier_core.evaluation.intervals import GroupedCounts
from classifier_core.evaluation.scores import Estimate
from classifier_core.evaluation.scoring import to_estimate
from classifier_core.inference.adaptation import Adaptation, ClassComparison
from classifier_core.inference.model_file import load_model, load_training_signature
from classifier_core.inference.ood import OodDetector
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.methods.base import MethodOutput
from classifier_core.parallel import map_in_threads, split_range
from classifier_core.runs.directory import RunDirectory
from classifier_core.runs.fitting import fit_ood_detector, load_features

_BATCH_SIZE = 32


def adapt_preprocessor(run: RunDirectory) -> Preprocessor:
    """Return the base model's preprocessor, or a new one if the site's values do not fit it."""
    base = load_model(run.base_model_path).pipeline.preprocessor
    items, test_items = run.get_training_items(), run.get_items(run.partition.test)
    margins = run.dataset.margins or base.margins
    mismatches = map_in_threads(
        lambda item: base.find_scale_mismatch(run.store.load_image(item.digest)),
        [*items, *test_items],
    )
    if not (mismatch := next(filter(None, mismatches), None)):
        return replace(base, margins=margins)
    local = Preprocessor.fit(run.dataset, items, test_items, is_native=base.is_native)
    if base.channel_count not in (None, local.channel_count):
        raise UntrainableError(f"The model cannot be adapted to these images. {mismatch}")
    return replace(local, margins=margins)


def select_reference_rows(run: RunDirectory) -> Array:
    """Return the training rows, followed by the unlabelled rows that are not foreign images."""
    training, unlabelled = run.partition.training, run.select_unlabelled_rows()
    if not len(unlabelled):
        return training
    is_outlier = fit_ood_detector(run, training).find_outliers(load_features(run, unlabelled))
    return np.append(training, unlabelled[~is_outlier])


def hide_unlabelled_rows(run: RunDirectory, detector: OodDetector) -> OodDetector:
    """Mark the references of ``select_reference_rows`` that are not training images."""
    is_training = detector.rows < len(run.partition.training)
    return replace(detector, rows=np.where(is_training, detector.rows, -1))


def add_base_fingerprints(run: RunDirectory, local: Fingerprints) -> Fingerprints:
    base = load_training_signature(run.base_model_path)[0]
    vectors = np.concatenate([each.vectors for each in (base, local) if len(each.vectors)])
    return Fingerprints(np.union1d(base.hashes, local.hashes), vectors)


def compare_with_base(run: RunDirectory, held_out: HeldOutPredictions) -> Adaptation:
    """Score the base model, as it is deployed, on the images of ``held_out``."""
    assert run.adaptation
    pipeline, items = load_model(run.base_model_path).pipeline, run.get_training_items()

    def predict_batch(rows: slice) -> tuple[MethodOutput, list[str | None]]:
        images = [run.store.load_image(item.digest) for item in items[rows]]
        if not pipeline.preprocessor.margins:
            images = list(map(run.dataset.margins.apply_to, images))
        return pipeline.predict_scores(images)

    batches = map_in_threads(predict_batch, split_range(len(items), _BATCH_SIZE))
    classes = list(dict.fromkeys([*held_out.classes, *pipeline.classes]))
    class_indices = np.array([classes.index(name) for name in pipeline.classes])
    base_labels = class_indices[np.concatenate([output.labels for output, _ in batches])]
    truth = held_out.truth
    base, adapted = (
        GroupedCounts(truth, labels, held_out.groups, len(classes)).compute_balanced_accuracy()
        for labels in (base_labels, held_out.predicted)
    )
    return Adaptation(
        **dict(run.adaptation.changes),
        unlabelled_count=len(run.select_unlabelled_rows()),
        base_score=to_estimate(base),
        adapted_score=to_estimate(adapted),
        difference=Estimate(
            value=adapted.value - base.value, interval=adapted.compute_difference_interval(base, 1)
        ),
        per_class=[
            ClassComparison(
                name=name,
                image_count=int(np.sum(truth == k)),
                base_recall=float(np.mean(base_labels[truth == k] == k)),
                adapted_recall=float(np.mean(held_out.predicted[truth == k] == k)),
            )
            for k, name in enumerate(held_out.classes)
        ],
        base_ood_fraction=sum(bool(r) for _, reasons in batches for r in reasons) / len(items),
    )
