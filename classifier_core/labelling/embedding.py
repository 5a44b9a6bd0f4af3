"""A compact, label-free feature matrix of a dataset, from the features that Fusion caches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from classifier_core.arrays import Array
from classifier_core.atomic_write import replace_atomically
from classifier_core.datasets.dataset import Dataset, Item
from classifier_core.errors import DatasetError
from classifier_core.features.backbones.layers import list_layer_extractors
from classifier_core.features.table import Features
from classifier_core.inference.pipeline import list_extractors
from classifier_core.inference.preprocessing import Preprocessor
from classifier_core.methods.fusion.block_weights import DEFAULT_WEIGHTS
from classifier_core.methods.fusion.embedding import BlockScaling, FusionEmbedding
from classifier_core.methods.fusion.learners import MAX_LANDMARKS, build_backbone_weights
from classifier_core.methods.fusion.method import Fusion
from classifier_core.parallel import limit_blas_threads
from classifier_core.progress import Progress, ignore_progress, scale_progress
from classifier_core.runs.cache import FeatureCache
from classifier_core.runs.resolution import OptionResolver
from classifier_core.runs.settings import RunSettings

#: The number of columns for the descriptors, and again for the backbone.
PART_DIMENSIONS = 192


@dataclass(frozen=True)
class DatasetEmbedding:
    """One point for each distinct image, scaled for the kernel ``exp(-squared distance)``."""

    #: The ``Item.digest`` of each row, sorted.
    digests: Array
    #: (n_digests, n_dimensions), in half precision. The descriptors' columns come first.
    points: Array
    descriptor_dimensions: int

    @property
    def has_backbone(self) -> bool:
        return self.points.shape[1] > self.descriptor_dimensions

    def contains_digests(self, digests: Sequence[str]) -> bool:
        return set(self.digests.tolist()).issuperset(digests)

    def select_points(self, digests: Sequence[str]) -> Array:
        """Return float32 points (len(digests), n_dimensions). An unknown digest is a KeyError."""
        rows = {digest: row for row, digest in enumerate(self.digests.tolist())}
        return self.points[[rows[digest] for digest in digests]].astype(np.float32)

    def save(self, path: Path) -> None:
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(
                file,
                digests=self.digests.astype(bytes),
                points=self.points,
                descriptor_dimensions=self.descriptor_dimensions,
            )

    @classmethod
    def load(cls, path: Path) -> DatasetEmbedding:
        with np.load(path) as arrays:
            digests = arrays["digests"].astype(str)
            return cls(digests, arrays["points"], int(arrays["descriptor_dimensions"]))


def embed_dataset(
    dataset: Dataset,
    cache_directory: Path,
    *,
    pretrained: bool | None = None,
    progress: Progress = ignore_progress,
) -> DatasetEmbedding:
    """Embed all of ``dataset.items``, and cache every feature that a default run reads.

    ``pretrained`` is Fusion's option: None uses the backbone if it is available.
    """
    if not dataset.items:
        raise DatasetError("The dataset has no images to label.")
    items = {item.digest: item for item in dataset.items}
    digests = sorted(items)
    features, method = load_dataset_features(
        dataset,
        [items[digest] for digest in digests],
        cache_directory,
        pretrained=pretrained,
        progress=scale_progress(progress, 0, 0.95),
    )
    parts = embed_features(features, method)
    progress(1.0)
    return DatasetEmbedding(
        np.array(digests), np.hstack(parts, dtype=np.float16), parts[0].shape[1]
    )


def load_dataset_features(
    dataset: Dataset,
    items: Sequence[Item],
    cache_directory: Path,
    *,
    pretrained: bool | None,
    progress: Progress = ignore_progress,
) -> tuple[Features, Fusion]:
    """Return the features of ``items`` and the method's options, as a default run decides them."""
    resolver = OptionResolver(scale_progress(progress, 0, 0.05), dataset)
    settings = RunSettings(method=Fusion.name, options={"pretrained": pretrained})
    method = resolver.resolve_settings(settings).build_method()
    assert isinstance(method, Fusion)
    preprocessor = Preprocessor.fit(dataset, dataset.items, is_native=method.accepts_native_images)
    features = FeatureCache(cache_directory, dataset.store, preprocessor).load_or_extract(
        list_extractors(method), items, scale_progress(progress, 0.05, 1)
    )
    return features, method


def embed_features(features: Features, method: Fusion) -> list[Array]:
    """Return the descriptors' points, followed by the backbone's if ``method`` has one."""
    weights = [
        {
            name: weight
            for name, weight in DEFAULT_WEIGHTS.items()
            if weight and features.has_block(name) and features.count_columns(name)
        }
    ]
    if method.backbone:
        extractors = list_layer_extractors(method.backbone, method.view_side)
        weights.append(dict(build_backbone_weights(extractors).weights))
    with limit_blas_threads():
        return [_project_blocks(features, block_weights) for block_weights in weights]


def _project_blocks(features: Features, weights: Mapping[str, float]) -> Array:
    """Project the weighted blocks on their principal components, fitted on a bounded sample."""
    rng = np.random.default_rng(0)
    sample_rows = np.sort(rng.permutation(len(features))[:MAX_LANDMARKS])
    sample = features.select_rows(sample_rows)
    scales = {name: BlockScaling.fit(name, sample.read_block(name)) for name in weights}
    points = FusionEmbedding.fit(sample, scales, weights, rng).transform(features)
    sample_points = points[sample_rows].astype(np.float64)
    components = np.linalg.eigh(sample_points.T @ sample_points)[1][:, ::-1]
    return points @ components[:, :PART_DIMENSIONS].astype(np.float32)
