"""Train and run the object detector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import NamedTuple

import numpy as np

from classifier_core.annotations.geometry import (
    compute_centres,
    compute_side_lengths,
    match_boxes,
    round_to_pixels,
    to_box_array,
)
from classifier_core.arrays import Array, Image
from classifier_core.datasets.dataset import Box, WholeField
from classifier_core.detection import box_maps
from classifier_core.detection.candidate_filter import CandidateFilter, compute_candidate_features
from classifier_core.detection.channels import (
    OBJECT_SIDE,
    apply_symmetry,
    compute_brightness,
    compute_channels,
    compute_fine_planes,
    estimate_contrast,
    normalise_channels,
)
from classifier_core.detection.conditions import (
    OPTICS_LOSS,
    ImagingConditions,
    compute_field_side,
    describe_appearance,
    simulate_view,
)
from classifier_core.detection.network import ConvolutionalNetwork
from classifier_core.detection.second_stage import HeldOutField, fit_second_stage
from classifier_core.detection.training import (
    LossConfig,
    TrainingExample,
    predict_maps,
    train_network,
)
from classifier_core.detection.verifier import CandidateVerifier
from classifier_core.errors import UntrainableError
from classifier_core.evaluation.folds import assign_folds
from classifier_core.parallel import limit_blas_threads, map_in_threads
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.serialization import storable

N_FOLDS = 3
#: Test-time augmentation: these symmetries are assigned to the networks in rotation.
ENSEMBLE_SYMMETRIES = (0, 1, 2, 7, 6, 5)
#: Fewer suffice to fit the second stage.
HELD_OUT_SYMMETRIES = (0, 7)
MAX_STEPS = 600
#: Above these limits a random sample of the fields is used, since training could not visit more.
MAX_FIELDS = 600
MAX_WORKING_PIXELS = 20_000_000
#: The 5th percentile of the objects' sides is at least this many working pixels, if zoom allows.
MIN_OBJECT_SIDE = 6
#: A field with a longer side, in working pixels (250 objects), is rejected without processing.
MAX_FIELD_SIDE = 4000
#: The number of windows of an unusually large image that are checked before the whole image.
N_PRECHECK_WINDOWS = 4
TOO_LARGE = (
    "This image is far larger than the fields that the model learnt from. "
    "Send one field at a time, at the same image size."
)
EMPTY_WITH_OTHER_SIZE = (
    "Nothing was found, but this image is not the size of the fields that the model learnt from, "
    "so its magnification may differ. Use the same objective and image size."
)
DETECTION_LOSS = LossConfig(box_maps.transform_maps, weight=0.25, huber_delta=0.1)


class DetectionResult(NamedTuple):
    #: In order of descending confidence.
    boxes: list[Box]
    #: The message for the user if the field is out of distribution. ``boxes`` is then empty.
    ood_reason: str | None = None


@storable("object-detector")
@dataclass(frozen=True)
class ObjectDetector:
    """An ensemble that predicts object centres and sizes, and its valid imaging conditions."""

    #: Working pixels per pixel of a field.
    zoom: float
    contrast: Array
    networks: list[ConvolutionalNetwork]
    candidate_filter: CandidateFilter
    conditions: ImagingConditions
    #: None without a backbone, or if it did not help on the held-out fields.
    verifier: CandidateVerifier | None = None

    def detect_objects(self, image: Image) -> DetectionResult:
        """Detect the objects in a preprocessed field, unless it is out of distribution."""
        field_side = self.zoom * np.sqrt(image.shape[0] * image.shape[1])
        if field_side > max(MAX_FIELD_SIDE, 2 * self.conditions.field_side_range[1]):
            return DetectionResult([], TOO_LARGE)
        if field_side > 2 * self.conditions.field_side_range[1] and (
            ood_reason := self._check_windows(image, field_side)
        ):
            return DetectionResult([], ood_reason)
        channels, inputs = self._compute_inputs(image)
        field_side = compute_field_side(channels)
        ood_reason, matches_empty_field = self.conditions.check_field(channels, inputs, field_side)
        if ood_reason and not matches_empty_field:
            return DetectionResult([], ood_reason)
        if boxes := self._predict_boxes(inputs, image):
            return DetectionResult([], ood_reason) if ood_reason else DetectionResult(boxes)
        # Magnification and blur cannot be estimated without objects, so ``ood_reason`` is void.
        has_training_size = self.conditions.has_training_size(field_side)
        return DetectionResult([], None if has_training_size else EMPTY_WITH_OTHER_SIZE)

    def detect_unchecked(self, image: Image) -> list[Box]:
        """Return the boxes, in pixels of ``image``, without checking the imaging conditions."""
        return self._predict_boxes(self._compute_inputs(image)[1], image)

    def _compute_inputs(self, image: Image) -> tuple[Array, Array]:
        """Return the channels of ``image``, and their normalised form for the networks."""
        channels = compute_channels(compute_fine_planes(image, self.zoom))
        return channels, normalise_channels(channels, self.contrast)

    def _check_windows(self, image: Image, field_side: float) -> str | None:
        """Return an OOD reason if the field-sized windows of highest contrast all have one."""
        side = int(self.conditions.field_side_range[1] / self.zoom) + 1
        starts = (
            np.linspace(0, max(n - side, 0), -(-n // side), dtype=int) for n in image.shape[:2]
        )
        windows = [image[top : top + side, left : left + side] for top, left in product(*starts)]
        windows.sort(key=lambda window: -compute_brightness(window[::4, ::4]).std())

        def check_window(window: Image) -> str | None:
            return self.conditions.check_field(*self._compute_inputs(window), field_side)[0]

        ood_reasons = map_in_threads(check_window, windows[:N_PRECHECK_WINDOWS])
        return ood_reasons[0] if all(ood_reasons) else None

    def _predict_boxes(self, inputs: Array, image: Image) -> list[Box]:
        boxes, features = _predict_candidates(self.networks, inputs, ENSEMBLE_SYMMETRIES)
        height, width = image.shape[:2]
        boxes = boxes / _compute_box_scale(inputs, width, height)
        if self.verifier:
            features = np.column_stack([features, self.verifier.score_boxes(image, boxes)])
        return round_to_pixels(boxes[self.candidate_filter.select_indices(features)], width, height)


def fit_detector(
    fields: Sequence[WholeField],
    boxes_per_field: Sequence[Sequence[Box]],
    load_image: Callable[[str], Image],
    groups: Sequence[int] | Array,
    seed: int,
    progress: Progress = ignore_progress,
    backbone: str | None = None,
) -> ObjectDetector:
    """Train a detector on annotated fields.

    One network is trained for each of three grouped folds. The second stage and its threshold
    are fitted to the peaks in the fields that each did not see. The detector averages all three.

    Parameters
    ----------
    fields
        The training fields. Those without a box are negative examples.
    boxes_per_field
        All the boxes of each field, of whatever class.
    load_image
        Returns a field's preprocessed image for its digest.
    groups
        For each field, a number that it shares with the others of its specimen.
    seed
        The same seed gives the same detector, on any number of cores.
    backbone
        The SHA-256 of the backbone's weights for the verifier, or None to train without one.

    Raises
    ------
    UntrainableError
        If no field has a box.
    """
    boxes = [to_box_array(field_boxes) for field_boxes in boxes_per_field]
    if not any(map(len, boxes)):
        raise UntrainableError("No training field has a box. Add fields with boxed objects.")
    small, typical = np.quantile(compute_side_lengths(np.concatenate(boxes)), [0.05, 0.5])
    zoom = float(np.clip(MIN_OBJECT_SIDE / small, OBJECT_SIDE / typical, 2 * OBJECT_SIDE / typical))
    zoom = min(zoom, 2.0)
    field_indices = _sample_fields(fields, boxes, zoom, np.random.default_rng(seed))
    digests, boxes = [fields[i].digest for i in field_indices], [boxes[i] for i in field_indices]
    groups = np.asarray(groups)[field_indices]
    n_steps = min(MAX_STEPS, 100 + sum(map(len, boxes)) // 2)

    def load_channels(digest: str) -> tuple[Array, Array]:
        image = load_image(digest)
        channels = compute_channels(compute_fine_planes(image, zoom))
        return channels, _compute_box_scale(channels, image.shape[1], image.shape[0])

    field_channels, box_scales = zip(
        *map_in_threads(load_channels, digests, scale_progress(progress, 0, 0.05)), strict=True
    )
    contrast = estimate_contrast(list(field_channels))
    appearances = np.array([describe_appearance(channels) for channels in field_channels])
    working_boxes = [unscaled * scale for unscaled, scale in zip(boxes, box_scales, strict=True)]
    examples = [
        TrainingExample(
            normalise_channels(channels, contrast).astype(np.float16),
            box_maps.encode_boxes(objects, channels.shape[1], channels.shape[0]),
            compute_centres(objects),
        )
        for channels, objects in zip(field_channels, working_boxes, strict=True)
    ]
    del field_channels
    splits = _split_fields(np.array([len(field_boxes) > 0 for field_boxes in boxes]), groups, seed)
    job_fractions = [0.0] * (len(splits) + 1)

    def train_job(job: int) -> ConvolutionalNetwork:
        def report_progress(fraction: float) -> None:
            job_fractions[job] = fraction
            progress(0.05 + 0.75 * sum(job_fractions) / len(job_fractions))

        rng = np.random.default_rng([seed, job])
        if job > 0:
            training_examples = [examples[i] for i in splits[job - 1][0]]
            return train_network(training_examples, DETECTION_LOSS, n_steps, rng, report_progress)
        annotated = [field for field in zip(digests, boxes, strict=True) if len(field[1])]
        views = []
        for index, (digest, field_boxes) in enumerate(annotated):
            image = load_image(digest)
            for _ in range(-(-2 * n_steps // len(annotated))):
                views.append(simulate_view(image, field_boxes, zoom, contrast, rng))
                report_progress(0.2 * index / len(annotated))
        return train_network(
            views, OPTICS_LOSS, n_steps, rng, scale_progress(report_progress, 0.2, 1)
        )

    optics_network, *networks = map_in_threads(train_job, range(len(job_fractions)))

    def evaluate_field(trial: tuple[int, int]) -> HeldOutField:
        fold, row = trial
        candidates, features = _predict_candidates(
            [networks[fold]], examples[row].inputs, HELD_OUT_SYMMETRIES
        )
        return HeldOutField(
            digest=digests[row],
            group=int(groups[row]),
            fold=fold,
            n_true=len(boxes[row]),
            boxes=candidates / box_scales[row],
            features=features,
            is_match=match_boxes(candidates, working_boxes[row]) >= 0,
        )

    trials = [(fold, row) for fold, (_, rows) in enumerate(splits) for row in rows]
    candidate_filter, verifier = fit_second_stage(
        map_in_threads(evaluate_field, trials, scale_progress(progress, 0.8, 0.85)),
        load_image,
        backbone,
        np.random.default_rng(seed),
        scale_progress(progress, 0.85, 0.98),
    )
    conditions = ImagingConditions.fit(optics_network, examples, appearances, groups)
    progress(1)
    return ObjectDetector(zoom, contrast, networks, candidate_filter, conditions, verifier)


def _predict_candidates(
    networks: Sequence[ConvolutionalNetwork], inputs: Array, symmetries: Sequence[int]
) -> tuple[Array, Array]:
    """Return candidate boxes and their features, from the ensemble's mean maps."""
    inputs = inputs.astype(np.float32)

    def predict_view(job: tuple[ConvolutionalNetwork, int]) -> Array:
        network, symmetry = job
        maps = predict_maps(network, apply_symmetry(inputs, symmetry))
        return box_maps.transform_maps(box_maps.transform_maps(maps, symmetry & 4), symmetry & 3)

    jobs = list(zip(cycle(networks), symmetries))
    with limit_blas_threads():
        boxes, heats = box_maps.decode_boxes(np.mean(map_in_threads(predict_view, jobs), axis=0))
    return boxes, compute_candidate_features(boxes, heats, inputs.shape[1], inputs.shape[0])


def _compute_box_scale(working: Array, width: int, height: int) -> Array:
    """Return the four factors that convert a box from field pixels to working pixels."""
    return np.tile([working.shape[1] / width, working.shape[0] / height], 2)


def _sample_fields(
    fields: Sequence[WholeField], boxes: Sequence[Array], zoom: float, rng: np.random.Generator
) -> Array:
    """Return the indices of the fields to train on, interleaving those with and without boxes."""
    order = rng.permutation(len(fields))
    is_empty = np.array([len(boxes[i]) == 0 for i in order])
    ranks = np.where(is_empty, 2 * np.cumsum(is_empty) + 0.5, np.cumsum(~is_empty))
    order = order[np.argsort(ranks)][:MAX_FIELDS]
    pixels = np.cumsum([fields[i].width * fields[i].height * zoom**2 for i in order])
    return np.sort(order[: max(N_FOLDS, int((pixels <= MAX_WORKING_PIXELS).sum()))])


def _split_fields(has_boxes: Array, groups: Array, seed: int) -> list[tuple[Array, Array]]:
    """Return (training, held-out) indices per fold; both are all fields if one group has boxes."""
    rows = np.arange(len(groups))
    if len(np.unique(groups[has_boxes])) < 2:
        return [(rows, rows)]
    folds = assign_folds(has_boxes, groups, N_FOLDS, seed)
    return [(rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds)]
