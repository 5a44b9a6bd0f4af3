"""Patch grids on an image pyramid, and the extractor that applies a descriptor to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from classifier_core.arrays import Array, Image
from classifier_core.features.batches import BatchExtractor
from classifier_core.features.descriptors.hog import HOG_BLOCK, HOG_LENGTH, compute_hog
from classifier_core.features.descriptors.lbp import LBP_LENGTH, compute_lbp_batch
from classifier_core.features.descriptors.lpq import LPQ_LENGTH, compute_lpq
from classifier_core.images.grey import to_grey
from classifier_core.images.resize import resize_matlab
from classifier_core.jit import compile_kernel
from classifier_core.plugins import (
    Plugin,
    PluginError,
    compute_plugin_hash,
    describe_exception,
    find_plugins,
)
from classifier_core.serialization import storable

#: Maps grey pixels and patch sides to descriptor values, in one array for each side.
DescriptorFunction = Callable[[Array, Sequence[int]], list[Array]]


@dataclass(frozen=True)
class Descriptor:
    #: The name in a methods paragraph.
    title: str
    #: Takes (n_images, rows, cols), and gives arrays of (n_images, n_patches, length).
    describe: DescriptorFunction
    length: int
    #: The side of the tiles into which it divides a whole image; None if it does not divide it.
    tile_side: int | None = None

    @classmethod
    def from_patch_function(
        cls, title: str, describe_patch: Callable[[Array], ArrayLike], length: int
    ) -> Self:
        """Wrap a function that maps one square grey patch, in 0..255, to ``length`` numbers."""

        def describe_grid(image: Array, side: int) -> Array:
            corners = range(0, len(image), side)
            patches = (image[y : y + side, x : x + side].copy() for y in corners for x in corners)
            return np.array([np.ravel(describe_patch(patch)) for patch in patches], np.float32)

        def describe_image(image: Array, sides: Sequence[int]) -> list[Array]:
            return [describe_grid(image, side) for side in sides]

        return cls(title, wrap_for_batches(describe_image), length)


def wrap_for_batches(describe: DescriptorFunction) -> DescriptorFunction:
    """Return a function that applies the single-image ``describe`` to a batch of images."""

    def describe_each(images: Array, sides: Sequence[int]) -> list[Array]:
        described = [describe(image, sides) for image in images]
        return [np.stack(grids) for grids in zip(*described, strict=True)]

    return describe_each


BUILT_IN_DESCRIPTORS = {
    "lbp": Descriptor("uniform local binary patterns (LBP)", compute_lbp_batch, LBP_LENGTH),
    "lpq": Descriptor("local phase quantisation (LPQ)", wrap_for_batches(compute_lpq), LPQ_LENGTH),
    "hog": Descriptor(
        "histograms of oriented gradients (HOG)",
        wrap_for_batches(compute_hog),
        HOG_LENGTH,
        tile_side=HOG_BLOCK,
    ),
}


def find_descriptor_plugins() -> dict[str, Plugin]:
    return find_plugins("descriptor", tuple(BUILT_IN_DESCRIPTORS))


@cache
def load_descriptor(name: str) -> Descriptor:
    """Return the descriptor ``name``. Raises ``PluginError`` if it is missing or broken."""
    if name in BUILT_IN_DESCRIPTORS:
        return BUILT_IN_DESCRIPTORS[name]
    if name not in find_descriptor_plugins():
        raise PluginError(f"The descriptor plug-in “{name}” is not installed.")
    plugin = find_descriptor_plugins()[name]
    return plugin.load_object(lambda descriptor: _wrap_plugin_descriptor(plugin, descriptor))


def _wrap_plugin_descriptor(plugin: Plugin, descriptor: Any) -> Descriptor:
    """Return a copy of ``descriptor`` that checks its output, and names ``plugin`` in errors."""
    if not isinstance(descriptor, Descriptor):
        raise TypeError(f"{descriptor!r} is not a Descriptor")

    def describe(images: Array, sides: Sequence[int]) -> list[Array]:
        try:
            grids = [np.asarray(grid, np.float32) for grid in descriptor.describe(images, sides)]
            for side, grid in zip(sides, grids, strict=True):
                expected = (len(images), (images.shape[1] // side) ** 2, descriptor.length)
                if grid.shape != expected:
                    raise ValueError(f"its output has shape {grid.shape}; expected {expected}")
                if not np.isfinite(grid).all():
                    raise ValueError("its output contains NaN or infinity")
        except Exception as error:
            raise PluginError(f"The {plugin} failed ({describe_exception(error)}).") from error
        return grids

    return Descriptor(descriptor.title, describe, descriptor.length, descriptor.tile_side)


@storable("grid")
@dataclass(frozen=True)
class Grid:
    """One descriptor on the square patches that tile one pyramid level: a block of features."""

    descriptor: str
    #: The side of the pyramid level, and of a patch, in pixels.
    level: int
    side: int

    @property
    def name(self) -> str:
        return f"{self.descriptor}_{self.level}px_patch{self.side}"

    @property
    def patches_per_side(self) -> int:
        return self.level // self.side

    @property
    def feature_count(self) -> int:
        return self.patches_per_side**2 * load_descriptor(self.descriptor).length

    def locate_features(self, columns: Array) -> tuple[Array, Array, Array]:
        """Return the patch row, patch column and bin index of each feature index in ``columns``."""
        patch, bin_index = np.divmod(columns, load_descriptor(self.descriptor).length)
        return patch // self.patches_per_side, patch % self.patches_per_side, bin_index


def build_pyramid(image: Image, levels: int) -> list[Array]:
    """Return ``image``, followed by its averages over blocks of 2 x 2, 4 x 4 and so on.

    Parameters
    ----------
    image : ndarray of shape (..., rows, cols)
        Both sides must be divisible by ``2 ** (levels - 1)``.
    levels : int
        How many images to return.

    Returns
    -------
    images : list of float32 ndarray
        Finest first. They are not rounded; the averages of 8-bit pixels are exact.
    """
    if any(side % 2 ** (levels - 1) for side in image.shape[-2:]):
        raise ValueError(f"An image of shape {image.shape} cannot be halved {levels - 1} times.")
    images: list[Array] = [image.astype(np.float32)]
    for _ in range(levels - 1):
        *leading, rows, cols = images[-1].shape
        images.append(_halve_image(images[-1].reshape(-1, cols)).reshape(*leading, rows // 2, -1))
    return images


@compile_kernel()
def _halve_image(image: Array) -> Array:
    half = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    for i in range(half.shape[0]):
        above, below = image[2 * i], image[2 * i + 1]
        for j in range(half.shape[1]):
            left, right = above[2 * j] + below[2 * j], above[2 * j + 1] + below[2 * j + 1]
            half[i, j] = (left + right) * np.float32(0.25)
    return half


@dataclass(frozen=True)
class GreyResizer:
    side: int

    def __call__(self, image: Image) -> Image:
        return resize_matlab(to_grey(image), self.side, self.side)


class PatchExtractor(BatchExtractor):
    """Converts to grey, resizes, builds a pyramid, and applies one descriptor to each grid."""

    name = "patches"
    version = 1
    batch_size = 16

    def __init__(self, image_size: int, grids: Sequence[Grid]) -> None:
        self.image_size = image_size
        self.grids = sorted(set(grids), key=lambda grid: (-grid.level, grid.side))

    @property
    def plugins(self) -> list[Plugin]:
        names = {grid.descriptor for grid in self.grids}
        return [plugin for name, plugin in find_descriptor_plugins().items() if name in names]

    @property
    def key(self) -> str:
        parts = [*(grid.name for grid in self.grids), *map(compute_plugin_hash, self.plugins)]
        return f"patches-{self.image_size}-" + "-".join(parts)

    @property
    def block_names(self) -> list[str]:
        return [grid.name for grid in self.grids]

    @property
    def reduction(self) -> GreyResizer:
        return GreyResizer(self.image_size)

    def extract_batch(self, images: Sequence[Image]) -> dict[str, Array]:
        squares = np.stack([self.reduction(image) for image in images])
        depth = (self.image_size // self.grids[-1].level).bit_length()
        levels = {level.shape[1]: level for level in build_pyramid(squares, depth)}
        blocks = {}
        for level, group in groupby(self.grids, lambda grid: grid.level):
            grids = list(group)
            describe = load_descriptor(grids[0].descriptor).describe
            described = describe(levels[level], [grid.side for grid in grids])
            for grid, patches in zip(grids, described, strict=True):
                blocks[grid.name] = patches.reshape(len(images), -1)
        return blocks
