"""Convert decoded images to the extractors' input, identically in training and prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from classifier_core.arrays import Array, Image
from classifier_core.errors import UntrainableError
from classifier_core.images.channels import (
    RGB_CHANNELS,
    count_channels,
    to_composite,
)
from classifier_core.images.margins import Margins
from classifier_core.images.picture import Box, Picture, crop_image, sample_indices
from classifier_core.images.reduction import reduce_pixels
from classifier_core.images.value_scale import (
    MAX_UNIT_VALUE,
    ValueBounds,
    ValueSummary,
    find_export_factor,
    sample_values,
)
from classifier_core.inference.training_values import (
    ItemValues,
    describe_channels,
    describe_images,
    find_channel_count,
    find_windowed_depth,
    fit_bounds,
    fit_window,
    group_by_storage,
    has_separate_channel_files,
)
from classifier_core.parallel import map_in_threads
from classifier_core.serialization import storable

if TYPE_CHECKING:
    from classifier_core.datasets.dataset import Dataset, Item
    from classifier_core.datasets.pixels.store import PixelStore

_WINDOW_IMAGES = 300
_WINDOW_PIXELS = 4_000


@storable("preprocessor")
@dataclass(frozen=True)
class Preprocessor:
    """Applies margins and, above 8 bits, one window for all images, which preserves brightness.

    The output depends on an image's values, not on its file format or dtype.
    """

    margins: Margins = Margins()
    #: The ``Picture.depth`` and declared range of the training images that format 1 decoded.
    depth: str = "8-bit"
    declared: tuple[float, float] = (0.0, 255.0)
    #: The values that become 0 and 255; None if the training images have 8-bit values.
    window: tuple[float, float] | None = None
    #: Which value ranges are on the scale of ``window``. Format 1 did not record them.
    bounds: ValueBounds | None = None
    #: The training images may be DICOM that format 1 decoded, with the display window applied.
    applies_display_window: bool = True
    #: Of the training images; 3 for grey too. None in earlier models, which accept any number.
    channel_count: int | None = None
    #: The output keeps all channels, and large images are reduced. Otherwise it is a composite of
    #: at most three channels, at full size.
    is_native: bool = False
    #: Replaces ``window`` with one for each of over three channels: stains differ in brightness.
    channel_windows: tuple[tuple[float, float], ...] = ()
    #: False if the training images were separate channel files, which prediction must not merge.
    merges_channel_files: bool = True

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        items: Sequence[Item],
        test_items: Sequence[Item] = (),
        *,
        is_native: bool = False,
    ) -> Preprocessor:
        """Take the window from robust percentiles of ``items``, which must hold no test image.

        Raises
        ------
        UntrainableError
            If ``items`` and ``test_items`` are not all on one scale, or differ in their channels.
        """
        base = cls(
            dataset.margins,
            applies_display_window=False,
            channel_count=find_channel_count([*items, *test_items]),
            is_native=is_native,
            merges_channel_files=not has_separate_channel_files(dataset),
        )
        if depth := find_windowed_depth(dataset, items):
            base = replace(base, depth=depth, applies_display_window=True)

        def load_image(item: Item) -> Picture:
            return base._select_values(dataset.store.load_image(item.digest))

        def summarize_item(item: Item) -> ItemValues:
            image = load_image(item)
            own_summary = ValueSummary.from_pixels(image.pixels)
            return ItemValues(item.file, image.depth, image.parent_summary, own_summary)

        if all(item.depth.startswith("8-bit") for item in (*items, *test_items)):
            return base
        training = map_in_threads(summarize_item, items)
        held_out = map_in_threads(summarize_item, test_items)
        if all(values.summary.export_factor for values in training):
            base._check_one_scale(training + held_out, training)
            return base
        reference = max(
            (
                group
                for group in group_by_storage(training)
                if not all(values.summary.export_factor for values in group)
            ),
            key=len,
        )
        # The window is a placeholder until the images are on one scale.
        base = replace(base, window=base.declared, bounds=fit_bounds(reference))
        base._check_one_scale(training + held_out, reference)
        base = replace(base, bounds=fit_bounds(training, base.bounds))
        ordered = sorted(items, key=lambda item: item.digest)
        samples = []
        for index in sample_indices(len(ordered), _WINDOW_IMAGES):
            image = load_image(ordered[index])
            pixels = base.margins.crop_image(image).pixels
            planes = np.moveaxis(pixels, 2, 0) if base._has_extra_channels else [pixels]
            values = np.array([sample_values(plane, _WINDOW_PIXELS) for plane in planes])
            samples.append(_divide_values(values, base._find_divisor(image) or 1))
        values = np.hstack(samples)
        channel_windows = tuple(map(fit_window, values)) if base._has_extra_channels else ()
        return replace(base, window=fit_window(values), channel_windows=channel_windows)

    @property
    def key(self) -> str:
        """The cache key. It changes whenever the output does."""
        # The last field, merges_channel_files, does not affect the output for an image.
        return f"preparation-2{astuple(self)[:-1]}"

    def find_scale_mismatch(self, image: Picture) -> str | None:
        """Return why the channels or the values of ``image`` do not fit the model, if so."""
        if self.channel_count not in (
            None,
            channel_count := max(image.channel_count, RGB_CHANNELS),
        ):
            return (
                f"The image is {describe_channels(channel_count)}, and the model's training "
                f"images were {describe_channels(self.channel_count)}. Export it with the same "
                "channels, in the same order."
            )
        selected = self._select_values(image)
        if selected.display_window and self.applies_display_window and self._is_deep_integer:
            return (
                f"This model was trained by an earlier release, on {self.depth} values that may "
                "have had a DICOM display window applied, and this DICOM file has another bit "
                "depth. Train the model again from a new import of its images."
            )
        if self._find_divisor(selected):
            return None
        summary = selected.value_summary
        expected = "{:g} to {:g}".format(*self.window or (0, 255))
        return (
            f"The image's pixel values ({summary.low:g} to {summary.high:g}) are on another scale "
            f"than those of the model's training images ({expected}), and converting them would "
            "be a guess. Export the image as the training images were exported. If it already "
            "was, it is far darker or brighter than any of them: check the exposure."
        )

    def describe_display_window(self, image: Picture) -> str | None:
        """Return a note if the result for ``image`` depends on its display window."""
        if self._apply_display_window(image) is image:
            return None
        return (
            "This model's training images were imported by an earlier release, so the result "
            "depends on this DICOM file's display window, which must match theirs. A model "
            "trained from a new import ignores display windows."
        )

    def apply(self, image: Picture) -> Image:
        """Return pixels in 0..255: uint8 for an 8-bit model, unrounded float32 for a deeper one.

        Values with a scale mismatch are used as they are: check ``find_scale_mismatch`` first.
        """
        if not self.is_native:
            return self._apply_at_full_size(image)
        if self._is_unchanged(image):
            return image.reduced.pixels
        return reduce_pixels(self._apply_at_full_size(image))

    def load_pixels(self, store: PixelStore, digest: str) -> Image:
        """Return ``apply`` of a stored image, from its reduced copy where that gives the same."""
        if self.is_native and not self.margins and self.window is None:
            copy = store.load_reduced(digest)
            if self._is_unchanged(copy):
                return copy.pixels
        return self.apply(store.load_image(digest))

    def apply_to_field(self, image: Picture) -> Image:
        """Return the detector's input, grey or RGB at full size. Margins apply only to crops."""
        return to_composite(replace(self, margins=Margins())._apply_at_full_size(image))

    def apply_to_crops(self, image: Picture, boxes: Sequence[Box]) -> list[Image]:
        """Prepare the ``boxes`` of ``image``, all on the scale of the whole image."""
        selected = self._select_values(image)
        return [self.apply(crop_image(selected, box)) for box in boxes]

    def prepare_probe(self, image: Picture) -> Image:
        """Prepare the model file's 8-bit self-check image, exactly as format 1 did."""
        image = self.margins.apply_to(image)
        if self._has_extra_channels:
            image = replace(image, pixels=self._fit_channels(image.pixels))
        if self.window is None:
            return image.pixels
        low, high = self.declared
        if self.bounds or self.window[1] - self.window[0] < (high - low) / 4:
            return _apply_window(image.to_unit_range(), (0, 1))
        return _apply_window(image.to_unit_range() * (high - low) + low, self.window)

    @property
    def _is_deep_integer(self) -> bool:
        return self.depth not in ("8-bit", "float")

    @property
    def _has_extra_channels(self) -> bool:
        return self.is_native and self.channel_count not in (None, RGB_CHANNELS)

    def _is_unchanged(self, image: Picture) -> bool:
        """Return whether ``_apply_at_full_size`` would return the pixels of ``image``."""
        return (
            not self.margins
            and self.window is None
            and image.pixels.dtype == np.uint8
            and self._select_values(image) is image
        )

    def _apply_at_full_size(self, image: Picture) -> Image:
        image = self._select_values(image)
        if self.window is None and image.pixels.dtype == np.uint8:
            return self.margins.apply_to(image).pixels
        values = _divide_values(image.pixels, self._find_divisor(image) or 1)
        if self.window is None:
            values = np.clip(np.rint(values), 0, 255).astype(np.uint8)
        elif self.channel_windows:
            values = _apply_window(values, np.array(self.channel_windows, np.float32).T)
        else:
            values = _apply_window(values, self.window)
        # After the window, so that a blanked margin is black whatever range the file declared.
        return self._apply_margins(values)

    def _fit_channels(self, pixels: Array) -> Array:
        """Repeat or drop channels to get ``channel_count``, so that any image can be scored."""
        indices = np.arange(self.channel_count or 0) % count_channels(pixels)
        return np.atleast_3d(pixels).take(indices, axis=2)

    def _apply_margins(self, values: Array) -> Image:
        if not self.margins:
            return values
        # The summary is irrelevant once the values are scaled, and costly to compute.
        return self.margins.apply_to(
            Picture(values, parent_summary=ValueSummary(0, 255, None))
        ).pixels

    def _select_values(self, image: Picture) -> Picture:
        image = self._apply_display_window(image)
        if not self._has_extra_channels:
            return image.to_composite()
        if image.channel_count == self.channel_count:
            return image
        return replace(image, pixels=self._fit_channels(image.pixels))

    def _apply_display_window(self, image: Picture) -> Picture:
        """Apply the display window only where the training images may have had theirs applied."""
        window = image.display_window
        if not (window and self.applies_display_window):
            return image
        has_same_depth = self.depth == f"{window.max_value.bit_length()}-bit"
        return image.apply_display_window() if has_same_depth else image

    def _find_divisor(self, image: Picture) -> float | None:
        if self.window is None and image.pixels.dtype == np.uint8:
            return 1.0
        if self.window and self.bounds is None:
            return self._find_format_1_divisor(image, self.window)
        return self._find_summary_divisor(image.value_summary)

    def _find_summary_divisor(self, summary: ValueSummary) -> float | None:
        if self.bounds:
            return self.bounds.find_divisor(summary)
        # Fractional values, as resampling leaves them, unless 0..1 is as likely a scale.
        is_8_bit_range = summary.low >= 0 and MAX_UNIT_VALUE < summary.high <= 255
        return summary.export_factor or (1.0 if is_8_bit_range else None)

    def _find_format_1_divisor(self, image: Picture, window: tuple[float, float]) -> float | None:
        """Estimate the bounds from ``window``, the only record of the training images' values."""
        low, high = window
        summary = image.value_summary
        has_same_depth = image.depth == self.depth
        # A window whose ends are 8-bit levels shows that the training images were exports,
        # unless both ends are only the limits of the dtype.
        training_factor = find_export_factor(np.array(window, np.float32))
        is_inconclusive = has_same_depth and window == self.declared
        if training_factor and summary.export_factor and not is_inconclusive:
            return summary.export_factor / training_factor
        # Format 1 accepted dim images of the training depth, so those stay accepted.
        fraction = 1 / 3 if not has_same_depth else 0.06 if self.depth == "float" else 0
        magnitude = fraction * max(abs(low), abs(high))
        span = high - low
        bounds = ValueBounds(low, low, low + fraction * span, high + span, magnitude)
        if not has_same_depth and summary.export_factor == 1 and high > 255:
            return None
        return bounds.find_divisor(summary)

    def _check_one_scale(self, images: list[ItemValues], reference: list[ItemValues]) -> None:
        """Raise if most images of some storage type are not on the scale of ``reference``."""
        for group in group_by_storage(images):
            varied = [values for values in group if values.summary.high > values.summary.low]
            mismatched = [v for v in varied if not self._find_summary_divisor(v.summary)]
            if 2 * len(mismatched) > len(varied):
                raise UntrainableError(
                    f"The pixel values are on different scales: {describe_images(mismatched)}, "
                    f"and {describe_images(reference)}. Converting between them would be a "
                    "guess. Export all images on one scale, or leave out one of these sets."
                )


def _divide_values(pixels: Array, divisor: float) -> Array:
    values = pixels.astype(np.float32)
    return values if divisor == 1 else values / np.float32(divisor)


def _apply_window(values: Array, window: tuple[float, float] | Array) -> Array:
    low, high = window
    return np.clip((values - low) * (255 / (high - low)), 0, 255)
