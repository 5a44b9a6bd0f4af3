"""A DICOM file's display window. Previews and format-1 models use it; other models ignore it."""

from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array


@dataclass(frozen=True)
class DisplayWindow:
    """A piecewise linear map from pixel values (``inputs``, ascending) to 0..1 (``outputs``)."""

    inputs: list[float]
    outputs: list[float]
    #: The file's BitsStored, which sets the range of the windowed pixels.
    bit_count: int

    @property
    def max_value(self) -> int:
        return int(max(2**self.bit_count - 1, 255))

    def apply_to(self, pixels: Array) -> Array:
        """Return the windowed ``pixels`` as integers in 0..``max_value``."""
        windowed = np.rint(np.interp(pixels, self.inputs, self.outputs) * self.max_value)
        return windowed.astype(np.min_scalar_type(self.max_value))
