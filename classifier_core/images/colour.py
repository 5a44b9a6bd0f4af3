"""Conversions to sRGB, the colour space of every decoded image."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from classifier_core.arrays import Array, cast_like
from classifier_core.errors import UnreadableImageError
from classifier_core.images.value_scale import find_export_factor

_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
_INTENT = ImageCms.Intent.RELATIVE_COLORIMETRIC
#: Threads share a transform, so its one-pixel cache must be off.
_FLAGS = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
#: ITU-R BT.601 at full range, as JPEG, TIFF and DICOM's YBR_FULL use it.
_YCBCR_TO_RGB = np.array([[1, 1, 1], [0, -0.344136, 1.772], [1.402, -0.714136, 0]], np.float32)
_TEST_LEVELS = np.arange(0, 256, 17, dtype=np.uint8)
_TEST_COLOURS = np.stack(np.meshgrid(*[_TEST_LEVELS] * 3), axis=-1).reshape(64, 64, 3)


def apply_rgb_profile(pixels: Array, profile: bytes | None, max_value: float = 255) -> Array:
    """Convert RGB ``pixels``, in 0..``max_value``, from the ICC ``profile`` to sRGB.

    Single-channel pixels are measurements, and a grey profile only says how to display them, so
    they are returned unchanged. So are the pixels of an sRGB file.
    """
    if not profile or pixels.ndim != 3 or pixels.shape[2] != 3:
        return pixels
    transform = _build_transform(bytes(profile), "RGB")
    if transform is None:
        return pixels
    factor = find_export_factor(pixels)
    if factor is not None:
        # An export of an 8-bit image must remain an export of the converted 8-bit image.
        original = pixels if pixels.dtype == np.uint8 else np.rint(pixels / factor).astype(np.uint8)
        converted = np.asarray(transform.apply(Image.fromarray(original)))
        return converted if pixels.dtype == np.uint8 else cast_like(converted * factor, pixels)
    if pixels.min() < 0 or pixels.max() > max_value:
        # The profile describes no colour outside its range, so these are measurements.
        return pixels
    converted = _transform_floats(pixels / np.float32(max_value), bytes(profile), "rgb")
    return cast_like(converted * max_value, pixels)


def changes_colours(profile: bytes | None) -> bool:
    """Return whether ``apply_rgb_profile`` changes RGB pixels that have the ICC ``profile``."""
    return bool(profile and _build_transform(bytes(profile), "RGB"))


def convert_cmyk(pixels: Array, profile: bytes | None, max_value: int = 255) -> Array:
    """Convert CMYK ``pixels`` to sRGB, through their ICC ``profile`` if they have one."""
    transform = _build_transform(bytes(profile), "CMYK") if profile else None
    if transform is None:
        black_complement = 1 - pixels[..., 3:] / np.float32(max_value)
        return cast_like((max_value - pixels[..., :3]) * black_complement, pixels)
    inks = np.rint(pixels * np.float32(255 / max_value)).astype(np.uint8)
    image = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
    return cast_like(np.asarray(transform.apply(image)) * np.float32(max_value / 255), pixels)


def convert_lab(lab: Array) -> Array:
    """Convert CIELAB (D50; L* in 0..100) to sRGB in 0..1."""
    return _transform_floats(
        lab, ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes(), "lab"
    )


def convert_ycbcr(pixels: Array, max_value: int, dtype: np.dtype | None = None) -> Array:
    """Convert full-range YCbCr ``pixels``, in 0..``max_value``, to RGB in the same range."""
    centre = (max_value + 1) / 2
    rgb = (pixels - np.array([0, centre, centre], np.float32)) @ _YCBCR_TO_RGB
    return np.rint(np.clip(rgb, 0, max_value)).astype(dtype or pixels.dtype)


@lru_cache(maxsize=16)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if ``profile`` is equivalent to sRGB, or describes another ``mode``."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != mode:
            return None
        transform = ImageCms.buildTransform(source, _SRGB, mode, "RGB", _INTENT, _FLAGS)
    except (OSError, ImageCms.PyCMSError):
        raise UnreadableImageError(
            "The file's ICC colour profile is damaged, so its colours are unknown. "
            "Export the image again, as sRGB."
        ) from None
    if mode == "RGB":
        converted = np.asarray(transform.apply(Image.fromarray(_TEST_COLOURS)), dtype=int)
        if np.abs(converted - _TEST_COLOURS).max() <= 1:
            return None
    return transform


def _transform_floats(values: Array, profile: bytes, colour_space: str) -> Array:
    """Convert float ``values`` to sRGB in 0..1. Pillow's binding of lcms handles 8 bits only."""
    from imagecodecs import cms_transform

    converted = cms_transform(
        np.ascontiguousarray(values, np.float32),
        profile,
        _SRGB.tobytes(),
        colorspace=colour_space,
        outcolorspace="rgb",
        intent=int(_INTENT),
    )
    return np.clip(converted, 0, 1)
