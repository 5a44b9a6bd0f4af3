"""Run DINOv2 on ONNX Runtime, from the publisher's safetensors file."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from math import isqrt

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.backbones import float_layers
from classifier_core.features.backbones.checkpoint import Checkpoint
from classifier_core.features.backbones.sessions import Session
from classifier_core.features.backbones.weights import obtain_weights
from classifier_core.parallel import map_in_threads, split_range

#: Images run together up to this many tokens, so that activations stay in the CPU cache.
_BATCH_TOKENS = 300
_CUBIC_COEFFICIENT = -0.75


class Backbone:
    """A frozen DINOv2. It is thread-safe, and each call runs on the calling thread alone.

    Each layer has its own session, created on first use, so deeper layers cost no time or memory.
    """

    def __init__(self, checkpoint: Checkpoint, quantized: bool) -> None:
        self.architecture, self.sha256 = checkpoint.architecture, checkpoint.sha256
        #: Identifies the output, for ``Extractor.key``.
        self.key = f"{self.sha256} {self.architecture} {quantized=}"
        self._checkpoint = checkpoint
        self._locks: dict[object, threading.Lock] = {}
        self._sessions: dict[object, Session] = {}
        self._get_offsets = cache(self._compute_offsets)
        self._build_projection: Callable[..., Session] = float_layers.build_patch_projection
        self._build_layer: Callable[..., Session] = float_layers.build_layer
        if quantized and not self.architecture.use_swiglu_ffn:
            # Imported here: it loads numba.
            from classifier_core.features.backbones import integer_layers

            self._build_projection = integer_layers.IntegerPatchProjection
            self._build_layer = integer_layers.IntegerLayer

    def compute_tokens(self, pixels: Array, layers: Sequence[int]) -> Array:
        """Return the class token and the patch tokens of ``layers``, after the final norm.

        ``pixels`` is normalised, of shape (n_images, 3, height, width), and both sides are
        multiples of the patch size. ``layers`` count from 1. The result has the shape
        (n_images, n_layers, 1 + n_patches, hidden_size), with the patches in row-major order.
        """
        size, depth = self.architecture.patch_size, self.architecture.num_hidden_layers
        if pixels.shape[2] % size or pixels.shape[3] % size:
            raise ValueError(f"The image size {pixels.shape[2:]} is not a multiple of {size}.")
        if not 1 <= min(layers) <= max(layers) <= depth:
            raise ValueError(f"layers={layers} must be between 1 and {depth}.")
        rows, columns = pixels.shape[2] // size, pixels.shape[3] // size
        grid = np.asarray(pixels, np.float32).reshape(-1, 3, rows, size, columns, size)
        patches = grid.transpose(0, 2, 4, 1, 3, 5).reshape(-1, rows * columns, 3 * size * size)
        offsets = self._get_offsets(rows, columns)
        unbuilt = [i for i in range(max(layers)) if (self._build_layer, i) not in self._locks]
        if unbuilt:
            map_in_threads(self._prepare_layer, unbuilt)
        output = np.empty((len(pixels), len(layers), *offsets.shape), np.float32)
        for batch in split_range(len(pixels), max(1, _BATCH_TOKENS // len(offsets))):
            self._run_layers(patches[batch], offsets, np.asarray(layers), output[batch])
        return output

    def _run_layers(self, patches: Array, offsets: Array, layers: Array, output: Array) -> None:
        tokens = np.tile(offsets, (len(patches), 1, 1))
        tokens[:, 1:] += self._get_session(self._build_projection)(patches)
        for index in range(layers.max()):
            tokens = self._get_session(self._build_layer, index)(tokens)
            if (selected := layers == index + 1).any():
                output[:, selected] = self._get_session(float_layers.build_final_norm)(tokens)[
                    :, None
                ]

    def _prepare_layer(self, index: int) -> None:
        """Build a layer unless another thread has begun to, so that threads share the work."""
        if (self._build_layer, index) not in self._locks:
            self._get_session(self._build_layer, index)

    def _get_session(self, build: Callable[..., Session], *arguments: int) -> Session:
        key = (build, *arguments)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._sessions:
                self._sessions[key] = build(self._checkpoint, *arguments)
            return self._sessions[key]

    def _compute_offsets(self, rows: int, columns: int) -> Array:
        """Return the position embedding of each token, with the class token added to the first."""
        positions = self._checkpoint.read_tensor("embeddings.position_embeddings")[0]
        side = isqrt(len(positions) - 1)
        grid = _resize_bicubic(positions[1:].reshape(side, side, -1), rows)
        grid = _resize_bicubic(grid.swapaxes(0, 1), columns).swapaxes(0, 1)
        class_token = self._checkpoint.read_tensor("embeddings.cls_token")[0] + positions[0]
        return np.vstack([class_token, grid.reshape(rows * columns, -1)], dtype=np.float32)


_load_lock = threading.Lock()
_create_backbone = cache(Backbone)


def load_backbone(sha256: str | None = None, *, quantized: bool = False) -> Backbone:
    """Return the shared backbone with the weights ``sha256``, or by default the configured one.

    ``quantized`` selects 8-bit arithmetic. It is the same on every processor only for pixels that
    are the same to the last bit. The weights are downloaded if necessary. Raises ``BackboneError``.
    """
    with _load_lock:
        return _create_backbone(obtain_weights(sha256), quantized)


def _resize_bicubic(values: Array, size: int) -> Array:
    """Resize the first of three axes as PyTorch does: half-pixel centres, no antialiasing."""
    centres = (np.arange(size) + 0.5) * len(values) / size - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)[:, None]
    x, a = np.abs(taps - centres), _CUBIC_COEFFICIENT
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))
    return (values[taps.clip(0, len(values) - 1)] * weights[..., None, None]).sum(axis=0)
