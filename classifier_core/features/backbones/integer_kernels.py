"""The steps between the integer matrix products of a quantised transformer layer.

Quantisation amplifies a difference in the last bit, so every kernel must give the same bits on
every processor. They use only correctly rounded operations, sum only integers, and call no math
library. Do not enable ``fastmath``.

A quantised row is ``offset + step * code``, with uint8 codes. ``ranges`` holds each row's step and
offset. ``columns`` holds, for each output of a linear layer, the step of its weights, their sum and
its bias.
"""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.jit import compile_kernel

kernel = compile_kernel(error_model="numpy")
f32, i32 = np.float32, np.int32
_TINY = f32(1e-20)
#: A row of attention weights is scaled to this sum, and values to MAX_VALUE. Their products then
#: sum to less than 2**24, which float32 holds exactly.
_ATTENTION_SUM, MAX_VALUE = f32(2**14), 800


@kernel
def _find_range(row: Array) -> tuple[np.float32, np.float32]:
    """Return the minimum and maximum, compared as integers so that the loop is vectorised."""
    bits = row.view(np.int32)
    low, high = i32(2**31 - 1), i32(-(2**31))
    for j in range(len(bits)):
        key = i32(bits[j] ^ (bits[j] >> 31 & 0x7FFFFFFF))
        low, high = min(low, key), max(high, key)
    return (
        i32(low ^ (low >> 31 & 0x7FFFFFFF)).view(np.float32),
        i32(high ^ (high >> 31 & 0x7FFFFFFF)).view(np.float32),
    )


@kernel
def _quantize_row(row: Array, codes: Array, row_range: Array) -> None:
    low, high = _find_range(row)
    step = max((high - low) / f32(255), _TINY)
    inverse = f32(1) / step
    for j in range(len(row)):
        codes[j] = i32((row[j] - low) * inverse + f32(0.5))
    row_range[0], row_range[1] = step, low


@kernel
def _dequantize_row(products: Array, row_range: Array, columns: Array, row: Array) -> None:
    step = row_range[0]
    centre = row_range[1] + f32(128) * step
    steps, sums, biases = columns[0], columns[1], columns[2]
    for j in range(len(row)):
        row[j] = f32(products[j]) * step * steps[j] + centre * sums[j] + biases[j]


@kernel
def quantize_rows(values: Array) -> tuple[Array, Array]:
    codes, ranges = np.empty(values.shape, np.uint8), np.empty((len(values), 2), f32)
    for i in range(len(values)):
        _quantize_row(values[i], codes[i], ranges[i])
    return codes, ranges


@kernel
def normalize_rows(tokens: Array, gains: Array, epsilon: float) -> tuple[Array, Array]:
    """Standardise each token, multiply it by ``gains``, and quantise it."""
    count, width = tokens.shape
    codes, ranges = np.empty((count, width), np.uint8), np.empty((count, 2), f32)
    row = np.empty(width, f32)
    for i in range(count):
        token = tokens[i]
        low, high = _find_range(token)
        scale = f32(2**15) / max(high, -low, _TINY)
        total: int | np.integer
        square_total: int | np.integer
        total = square_total = 0
        for j in range(width):
            value = i32(np.rint(token[j] * scale))
            total += value
            square_total += i32(value * value)
        variance = (square_total * width - total * total) / (width * np.float64(scale)) ** 2
        mean = f32(total / (width * np.float64(scale)))
        inverse = f32(1 / np.sqrt(variance + epsilon))
        for j in range(width):
            row[j] = (token[j] - mean) * inverse * gains[j]
        _quantize_row(row, codes[i], ranges[i])
    return codes, ranges


@kernel
def add_products(products: Array, ranges: Array, columns: Array, tokens: Array) -> None:
    """Add a linear layer's output to ``tokens``."""
    row = np.empty(products.shape[1], f32)
    for i in range(len(products)):
        _dequantize_row(products[i], ranges[i], columns, row)
        token = tokens[i]
        for j in range(len(row)):
            token[j] += row[j]


@kernel
def apply_gelu(products: Array, ranges: Array, columns: Array) -> tuple[Array, Array]:
    """Return the quantised GELU of a linear layer's output (Abramowitz and Stegun, 26.2.19)."""
    codes, output_ranges = np.empty(products.shape, np.uint8), np.empty_like(ranges)
    row = np.empty(products.shape[1], f32)
    for i in range(len(products)):
        _dequantize_row(products[i], ranges[i], columns, row)
        for j in range(len(row)):
            x = min(abs(row[j]), f32(8))
            y = (f32(0.0000053830) * x + f32(0.0000488906)) * x + f32(0.0000380036)
            y = ((y * x + f32(0.0032776263)) * x + f32(0.0211410061)) * x + f32(0.0498673470)
            y = y * x + f32(1)
            for _ in range(4):
                y *= y
            row[j] = max(row[j], f32(0)) - f32(0.5) * x / y
        _quantize_row(row, codes[i], output_ranges[i])
    return codes, output_ranges


@kernel
def split_heads(
    products: Array, ranges: Array, columns: Array, token_count: int, head_count: int
) -> tuple[Array, Array]:
    """Return the queries, keys and values as integer-valued floats, and their steps.

    The shapes are (3, n_heads, token_count, head_width) and (3, n_heads), where ``n_heads`` counts
    the ``head_count`` heads of every image.
    """
    width = products.shape[1] // (3 * head_count)
    total_count = len(products) // token_count * head_count
    heads = np.empty((3, total_count, token_count, width), f32)
    steps, row = np.empty((3, total_count), f32), np.empty(products.shape[1], f32)
    for first_head in range(0, total_count, head_count):
        for token in range(token_count):
            i = first_head // head_count * token_count + token
            _dequantize_row(products[i], ranges[i], columns, row)
            for part in range(3):
                for head in range(head_count):
                    source = row[(part * head_count + head) * width :]
                    destination = heads[part, first_head + head, token]
                    for j in range(width):
                        destination[j] = source[j]
        for part in range(3):
            # The product of a query and a key must not exceed 2**24 either.
            limit = f32(MAX_VALUE if part == 2 else int(np.sqrt(2**24 / width)))
            for head in range(first_head, first_head + head_count):
                values = heads[part, head].reshape(-1)
                low, high = _find_range(values)
                steps[part, head] = max(high, -low, _TINY) / limit
                inverse = f32(1) / steps[part, head]
                for j in range(len(values)):
                    values[j] = np.rint(values[j] * inverse)
    return heads, steps


@kernel
def apply_softmax(scores: Array, scales: Array) -> Array:
    """Replace each row by integers proportional to exp(scale * row), and return their sums.

    ``scores`` has the shape (n_heads, n_tokens, n_tokens), and ``scales`` one value for each head.
    """
    sums = np.empty(scores.shape[:2], f32)
    for head in range(len(scores)):
        scale = scales[head] / f32(32)
        for i in range(scores.shape[1]):
            row = scores[head, i]
            high, total = _find_range(row)[1], i32(0)
            for j in range(len(row)):
                # exp(x) is the 32nd power of the Taylor polynomial of exp(x / 32).
                x = max((row[j] - high) * scale, f32(-0.5))
                y = ((x * f32(1 / 6) + f32(0.5)) * x + f32(1)) * x + f32(1)
                for _ in range(5):
                    y *= y
                row[j] = y
                total = i32(total + i32(y * f32(2**16)))
            factor, total = _ATTENTION_SUM * f32(2**16) / f32(total), i32(0)
            for j in range(len(row)):
                row[j] = np.rint(row[j] * factor)
                total = i32(total + i32(row[j]))
            sums[head, i] = total
    return sums


@kernel
def merge_heads(heads: Array, factors: Array, head_count: int) -> tuple[Array, Array]:
    """Scale ``heads`` by ``factors`` (n_heads, n_tokens), and quantise each token's heads."""
    total_count, token_count, width = heads.shape
    row_count = total_count // head_count * token_count
    codes = np.empty((row_count, head_count * width), np.uint8)
    ranges, row = np.empty((row_count, 2), f32), np.empty(head_count * width, f32)
    for i in range(row_count):
        image, token = divmod(i, token_count)
        for head in range(head_count):
            source = heads[image * head_count + head, token]
            factor, destination = factors[image * head_count + head, token], row[head * width :]
            for j in range(width):
                destination[j] = source[j] * factor
        _quantize_row(row, codes[i], ranges[i])
    return codes, ranges
