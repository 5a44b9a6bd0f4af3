"""Type aliases for the arrays that cross module boundaries, and conversion between dtypes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

#: The input of extractors: (rows, cols) or (rows, cols, 3) on a 0..255 scale. It is uint8, or
#: unrounded float32 if the source was deeper than 8 bits.
Image = NDArray[Any]


def cast_like(values: Array, template: Array) -> Array:
    """Return ``values`` in the dtype of ``template``, rounded if that is an integer type."""
    return (values if template.dtype.kind == "f" else values.round()).astype(template.dtype)
