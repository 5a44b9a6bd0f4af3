"""An extractor that calls a user's feature function."""

import threading
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from classifier_core.arrays import Array, Image
from classifier_core.features.extractor import Extractor
from classifier_core.features.function_hash import compute_function_hash
from classifier_core.plugins import PluginError, describe_exception

FeatureFunction = Callable[[Image], ArrayLike]
FUNCTION_BLOCK = "feature"

#: A user's function need not be thread-safe.
_call_lock = threading.Lock()


class FunctionExtractor(Extractor):
    """Applies ``function`` to each image. Without ``cache_key``, the function is hashed."""

    name = "feature-function"
    version = 1
    block_names = (FUNCTION_BLOCK,)

    def __init__(self, function: FeatureFunction, title: str, cache_key: str | None = None) -> None:
        self._function, self._title, self._cache_key = function, title, cache_key
        self._feature_count: int | None = None

    @cached_property
    def key(self) -> str:
        if self._cache_key:
            return self._cache_key
        # First, so that modules and weights that load on first use are part of the hash.
        outputs = [self._compute_probe_output(shape) for shape in ((64, 64), (64, 64, 3))]
        return compute_function_hash((self._function, outputs))

    def extract_features(self, image: Image) -> Mapping[str, Array]:
        with _call_lock:
            values = self._call_function(image)
            self._feature_count = self._feature_count or len(values)
        if len(values) != self._feature_count:
            raise PluginError(
                f"The feature function {self._title} returned {len(values):,} values for an image "
                f"of shape {image.shape}, and {self._feature_count:,} for another. It must return "
                "the same number for every image."
            )
        return {FUNCTION_BLOCK: values}

    def _call_function(self, image: Image) -> Array:
        try:
            # Copies: the function may modify its argument, or reuse its output buffer.
            values = np.array(self._function(image.copy()))
        except Exception as error:
            raise PluginError(
                f"The feature function {self._title} failed on an image of shape {image.shape} "
                f"({describe_exception(error)})."
            ) from error
        if values.dtype.kind not in "biuf" or not values.size:
            raise PluginError(
                f"The feature function {self._title} returned {values.size} values of dtype "
                f"{values.dtype}. It must return at least one real number."
            )
        return values.astype(np.float64).ravel()

    def _compute_probe_output(self, shape: tuple[int, ...]) -> bytes:
        """Return the output for a fixed image, which reveals state that the hash cannot reach."""
        image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        try:
            with _call_lock:
                return self._call_function(image).tobytes()
        except PluginError:  # The function may accept only the dataset's shape.
            return b""
