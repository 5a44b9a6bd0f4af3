"""Out-of-distribution detection, and the search for similar training images.

An image is out of distribution if its k-nearest-neighbour distance to the training images exceeds
that of held-out patients. The features ignore exposure and size, which vary between valid images.
The backbone's features, and the defects that ``AcquisitionModel`` measures, are further tests.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.classifiers.kernel_ridge import compute_squared_distances
from classifier_core.features.batches import BatchExtractor
from classifier_core.features.table import Features
from classifier_core.inference.acquisition import AcquisitionModel, Correction
from classifier_core.inference.backbone_references import BackboneReferences, has_backbone_blocks
from classifier_core.inference.quality import REASONS, STRUCTURAL_DEFECTS
from classifier_core.parallel import split_range
from classifier_core.serialization import storable

BLOCK = "familiarity"
#: The columns of the feature block.
CONTRAST, APPEARANCE = 0, slice(1, None)
#: Columns within ``APPEARANCE``.
HUES, MEDIAN_HUES = slice(0, 6), slice(1, 6, 3)

MAX_REFERENCES = 10_000
NEIGHBOURS = 5
FOLDS = 10
MAX_QUERIES_PER_FOLD = 500
#: The target fraction of new patients' images that fall below the distance threshold.
COVERAGE = 0.985
#: The floor on each feature's standard deviation, for features that were constant in training.
MIN_STD = 0.02
SHRINKAGE = 0.05
#: The threshold is multiplied by 1 + SMALL_SAMPLE_MARGIN / n_groups.
SMALL_SAMPLE_MARGIN = 1.5
#: With a backbone: the multiple of either distance limit that alone rejects an image, and the
#: multiple of the backbone's limit under which nothing else does.
BACKBONE_MARGIN, TOLERATED_DISTANCE = 1.1, 0.9
#: The multiple of either distance limit under which ``find_outliers`` flags no row.
OUTLIER_MARGIN = 1.15

BLANK_REASON = (
    "The image is blank, or has far less contrast than any that this model was trained on."
)
COLOUR_REASON = (
    "Its colours are unlike those of the images that this model was trained on. "
    "If it is a screenshot or a photograph of a screen, send the original image."
)
PATTERN_REASON = (
    "Its shapes and texture are unlike those of the images that this model was trained on. "
    "It may come from another kind of device, or be out of focus."
)


class OodExtractor(BatchExtractor):
    """Extracts contrast, hue quantiles and statistics of Gaussian derivatives."""

    name = "ood"
    version = 1
    key = "ood"
    block_names = (BLOCK,)

    def extract_batch(self, images: Sequence[Image]) -> dict[str, Array]:
        # Imported here: it loads numba.
        from classifier_core.inference.ood_features import describe_appearance

        return {BLOCK: describe_appearance(images)}


def extract_ood_features(images: Sequence[Image]) -> Features:
    """Extract the features that ``OodDetector`` needs, without those of a method."""
    return Features.from_images([OodExtractor()], images)


@storable("ood-references")
@dataclass(frozen=True)
class ReferenceSet:
    """The whitened appearance features of the training images."""

    centre: Array
    whitening: Array
    points: Array

    @classmethod
    def fit(cls, block: Array) -> ReferenceSet:
        centre, std = block.mean(axis=0), np.hypot(block.std(axis=0), MIN_STD)
        standard = ((block - centre) / std).astype(np.float64)
        values, vectors = np.linalg.eigh(standard.T @ standard / len(block))
        # Shrinkage: low-variance directions are poorly estimated from few rows.
        shrunk = values + SHRINKAGE + block.shape[1] / len(block)
        # The hue columns are appended unwhitened, or the many texture columns would dominate.
        axes = np.hstack([vectors / np.sqrt(shrunk), np.eye(len(std))[:, HUES]])
        whitening = (axes / std[:, None]).astype(np.float32)
        return cls(centre, whitening, ((block - centre) @ whitening).astype(np.float16))

    @cached_property
    def _points(self) -> Array:
        return self.points.astype(np.float32)

    def find_neighbours(self, block: Array, k: int) -> Array:
        """Return the indices of the nearest points, in order, of shape (n_rows, at most k)."""
        k = min(k, len(self.points))
        indices = np.empty((len(block), k), np.int64)
        for part, squared in self._iterate_squared_distances(block):
            nearest = np.argpartition(squared, k - 1, axis=1)[:, :k]
            order = np.take_along_axis(squared, nearest, axis=1).argsort(axis=1)
            indices[part] = np.take_along_axis(nearest, order, axis=1)
        return indices

    def compute_mean_distances(self, block: Array) -> Array:
        """Return each row's mean distance to its ``NEIGHBOURS`` nearest points."""
        k, means = min(NEIGHBOURS, len(self.points)), np.empty(len(block))
        for part, squared in self._iterate_squared_distances(block):
            # Four times faster than selecting the indices.
            squared.partition(k - 1)
            means[part] = np.sqrt(np.sort(squared[:, :k])).mean(axis=1, dtype=float)
        return means

    def _iterate_squared_distances(self, block: Array) -> Iterator[tuple[slice, Array]]:
        for part in split_range(len(block), 256):
            queries = (block[part] - self.centre) @ self.whitening
            yield part, compute_squared_distances(queries, self._points)


@storable("ood-detector")
@dataclass(frozen=True)
class OodDetector:
    """Flags images that are far from the training images in feature space."""

    references: ReferenceSet
    #: The training row of each reference, or -1 for an unlabelled image of an adaptation.
    rows: Array
    distance_threshold: float
    #: The lowest and highest median hues in training. Outside them, ``COLOUR_REASON`` is given.
    hue_range: Array
    #: The first percentile of the training images' contrast.
    low_contrast: float
    #: For the same ``rows``. None without a backbone, and in earlier models.
    backbone: BackboneReferences | None = None
    #: None in earlier models, which classify every image as it is.
    acquisition: AcquisitionModel | None = None

    @classmethod
    def fit(cls, features: Features, groups: Array, seed: int) -> OodDetector:
        """Fit the references and the distance threshold to the training images.

        Parameters
        ----------
        features : Features
            With ``OodExtractor``'s block. At most ``MAX_REFERENCES`` rows are used.
        groups : ndarray of shape (n_rows,)
            The patient or specimen of each row.
        seed : int
        """
        rng = np.random.default_rng(seed)
        rows = rng.permutation(len(features))[:MAX_REFERENCES]
        sample = features.select_rows(rows)
        sample_groups = groups[rows] if np.ptp(groups[rows]) else np.arange(len(rows))
        block = sample.read_block(BLOCK)
        appearance = block[:, APPEARANCE]
        lowest, highest = np.quantile(appearance[:, MEDIAN_HUES], [0.005, 0.995], axis=0)
        return cls(
            ReferenceSet.fit(appearance),
            rows,
            _fit_distance_threshold(appearance, sample_groups, rng),
            np.array([lowest - MIN_STD, highest + MIN_STD]),
            float(np.quantile(block[:, CONTRAST], 0.01)),
            BackboneReferences.fit(sample, sample_groups) if has_backbone_blocks(sample) else None,
        )

    def find_reasons(
        self, features: Features, corrections: Sequence[Correction] | None = None
    ) -> list[str | None]:
        """Return for each row the reason why it is out of distribution, or None if it is not.

        The backbone's blocks count if ``features`` has them, and the defects if ``corrections``,
        one for each row, are given.
        """
        block = features.read_block(BLOCK)
        appearance, contrast = block[:, APPEARANCE], block[:, CONTRAST]
        distances = self.references.compute_mean_distances(appearance) / self.distance_threshold
        defects = [each.defect for each in corrections] if corrections else [None] * len(block)
        is_rejected = (distances > 1) | [defect is not None for defect in defects]
        if self.backbone and has_backbone_blocks(features):
            backbone_distances = self.backbone.measure_distances(features)
            # A difference that leaves the backbone's features well inside the limit is tolerated.
            is_rejected &= backbone_distances > TOLERATED_DISTANCE
            is_rejected |= np.maximum(distances, backbone_distances) > BACKBONE_MARGIN
            is_rejected |= [defect in STRUCTURAL_DEFECTS for defect in defects]
        is_blank = (contrast < self.low_contrast / 10) | ((distances > 1) & (contrast < 1))
        lowest, highest = self.hue_range
        hues = appearance[:, MEDIAN_HUES]
        has_other_hue = ((hues < lowest) | (hues > highest)).any(axis=1)

        def choose_reason(row: int) -> str | None:
            if is_blank[row]:
                return BLANK_REASON
            if not is_rejected[row]:
                return None
            reason = COLOUR_REASON if has_other_hue[row] else PATTERN_REASON
            if (defect := defects[row]) is None:
                return reason
            return f"{reason} {REASONS[defect]}" if distances[row] > 1 else REASONS[defect]

        return [choose_reason(row) for row in range(len(block))]

    def find_outliers(self, features: Features) -> Array:
        """Return a mask of the rows that are far beyond the limit, and beyond most other rows.

        Where the references are few, ordinary images can all be beyond the limit.
        """
        appearance = features.read_block(BLOCK)[:, APPEARANCE]
        distances = self.references.compute_mean_distances(appearance) / self.distance_threshold
        is_outlier = distances > max(OUTLIER_MARGIN, 2 * np.median(distances))
        if self.backbone:
            # With more dimensions, distances vary less.
            distances = self.backbone.measure_distances(features)
            is_outlier |= distances > max(OUTLIER_MARGIN, 1.25 * np.median(distances))
        return is_outlier

    def find_nearest(self, features: Features, k: int) -> Array:
        """Return the nearest training rows' indices, of shape (n_rows, at most k), in order."""
        count = k + int(np.count_nonzero(self.rows < 0))
        if self.backbone and has_backbone_blocks(features):
            indices = self.backbone.find_neighbours(features, count)
        else:
            appearance = features.read_block(BLOCK)[:, APPEARANCE]
            indices = self.references.find_neighbours(appearance, count)
        return np.array([rows[rows >= 0][:k] for rows in self.rows[indices]])


def _fit_distance_threshold(appearance: Array, groups: Array, rng: np.random.Generator) -> float:
    """Return the ``COVERAGE`` quantile of the distances of held-out groups, plus a margin."""
    groups = np.unique(groups, return_inverse=True)[1]
    n_groups = groups.max() + 1
    folds = rng.permutation(n_groups)[groups] % FOLDS
    distances, weights = [], []
    for fold in np.unique(folds):
        queries = appearance[folds == fold]
        distances.append(
            ReferenceSet.fit(appearance[folds != fold]).compute_mean_distances(
                queries[:MAX_QUERIES_PER_FOLD]
            )
        )
        weights.append(np.full(len(distances[-1]), len(queries) / len(distances[-1])))
    quantile = np.quantile(
        np.concatenate(distances), COVERAGE, weights=np.concatenate(weights), method="inverted_cdf"
    )
    # With few groups, the quantile underestimates the variation between patients.
    return float(quantile * (1 + SMALL_SAMPLE_MARGIN / n_groups) + MIN_STD)
