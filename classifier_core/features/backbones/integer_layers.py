"""DINOv2's layers with 8-bit weights and activations, whose output is the same on any processor.

Every matrix product is exact, so the order of its sums cannot matter: linear layers multiply uint8
by int8 in ranges that cannot saturate, and attention multiplies small integers held in float32.
Scales belong to one token or one image, never to a batch.
"""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.backbones import integer_kernels as kernels
from classifier_core.features.backbones.checkpoint import Checkpoint
from classifier_core.features.backbones.sessions import Graph

_ZERO_POINT, _TINY = np.array(128, np.uint8), np.float32(1e-20)


def _quantize_weights(weights: Array) -> tuple[Array, Array]:
    """Return int8 codes for (n_outputs, n_inputs) ``weights``, and the step of each output."""
    # AVX2 adds each pair of adjacent products in 16 bits, with saturation. So the sum of two
    # adjacent codes must not exceed 127 either, for an activation of 255.
    pair_sums = weights[:, :-1:2] + weights[:, 1::2]
    limits = np.maximum(np.abs(pair_sums).max(axis=1), np.abs(weights).max(axis=1))
    steps = np.maximum(limits, _TINY) / np.float32(126.9)
    return np.rint(weights / steps[:, None]).astype(np.int8), steps


class _Linear:
    def __init__(self, weights: Array, bias: Array) -> None:
        codes, steps = _quantize_weights(weights)
        sums = codes.sum(axis=1, dtype=np.int32) * steps
        self.columns = np.array([steps, sums, bias], np.float32)
        graph = Graph()
        products = graph.add_node("MatMulInteger", graph.add_input("uint8"), codes.T, _ZERO_POINT)
        self._session = graph.create_session(products, "int32")

    def multiply(self, codes: Array, ranges: Array) -> tuple[Array, Array, Array]:
        """Return the integer products, with the arrays that dequantise them."""
        return self._session(codes), ranges, self.columns


def _fold_norm(
    checkpoint: Checkpoint, name: str, weights: Array, bias: Array
) -> tuple[Array, _Linear]:
    """Fold the layer norm ``name`` into a linear layer. Return its input's gains, and the layer.

    The gains share each channel's magnitude between activations and weights, as in SmoothQuant
    (Xiao et al., 2023), so that neither loses its precision to a few large channels.
    """
    scale, shift = (checkpoint.read_tensor(f"{name}.{part}") for part in ("weight", "bias"))
    gains = np.sqrt(np.maximum(np.abs(weights).max(axis=0) * np.abs(scale), _TINY))
    # Summed in fixed point, so that the order of the additions cannot matter.
    shifts = (weights * (shift * np.float32(2**32))).astype(np.int64).sum(axis=1) / 2**32
    return gains, _Linear(weights * (scale / gains), bias + shifts)


class IntegerLayer:
    def __init__(self, checkpoint: Checkpoint, index: int) -> None:
        self._architecture, name = checkpoint.architecture, f"encoder.layer.{index}"
        self._attention_gains, self._attention_input = _fold_norm(
            checkpoint, f"{name}.norm1", *checkpoint.read_attention_input(name)
        )
        self._attention_output = _Linear(
            *checkpoint.read_linear(f"{name}.attention.output.dense", f"{name}.layer_scale1")
        )
        self._mlp_gains, self._mlp_input = _fold_norm(
            checkpoint, f"{name}.norm2", *checkpoint.read_linear(f"{name}.mlp.fc1")
        )
        self._mlp_output = _Linear(
            *checkpoint.read_linear(f"{name}.mlp.fc2", f"{name}.layer_scale2")
        )

    def __call__(self, tokens: Array) -> Array:
        """Transform ``tokens``, of shape (n_images, n_tokens, hidden_size), in place."""
        rows, epsilon = tokens.reshape(-1, tokens.shape[2]), self._architecture.layer_norm_eps
        codes, ranges = kernels.normalize_rows(rows, self._attention_gains, epsilon)
        attended = self._compute_attention(codes, ranges, tokens.shape[1])
        kernels.add_products(*self._attention_output.multiply(*attended), rows)
        normalized = kernels.normalize_rows(rows, self._mlp_gains, epsilon)
        hidden = kernels.apply_gelu(*self._mlp_input.multiply(*normalized))
        kernels.add_products(*self._mlp_output.multiply(*hidden), rows)
        return tokens

    def _compute_attention(
        self, codes: Array, ranges: Array, token_count: int
    ) -> tuple[Array, Array]:
        head_count = self._architecture.num_attention_heads
        (queries, keys, values), (query_steps, key_steps, value_steps) = kernels.split_heads(
            *self._attention_input.multiply(codes, ranges), token_count, head_count
        )
        weights = queries @ keys.swapaxes(1, 2)
        scales = query_steps * key_steps / np.sqrt(np.float32(queries.shape[2]))
        sums = kernels.apply_softmax(weights, scales)
        return kernels.merge_heads(weights @ values, value_steps[:, None] / sums, head_count)


class IntegerPatchProjection:
    """Projects patches to tokens. A second product corrects the rounding of the weights."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        weights, bias = checkpoint.read_linear("embeddings.patch_embeddings.projection")
        codes, steps = _quantize_weights(weights)
        remainder = weights - codes * steps[:, None]
        self._terms = _Linear(weights, bias), _Linear(remainder, np.zeros_like(bias))

    def __call__(self, patches: Array) -> Array:
        quantized = kernels.quantize_rows(patches.reshape(-1, patches.shape[2]))
        tokens = np.zeros((len(quantized[0]), self._terms[0].columns.shape[1]), np.float32)
        for term in self._terms:
            kernels.add_products(*term.multiply(*quantized), tokens)
        return tokens.reshape(*patches.shape[:2], -1)
