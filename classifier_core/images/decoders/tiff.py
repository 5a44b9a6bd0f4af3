"""Decode TIFF, including deep, floating-point, multi-page and multi-channel files."""

import io
import logging
import math
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.errors import UnreadableImageError
from classifier_core.images.colour import (
    apply_rgb_profile,
    convert_cmyk,
    convert_lab,
    convert_ycbcr,
)
from classifier_core.images.decoders.jpeg import END_MARKER, check_last_scan
from classifier_core.images.decoders.ome import ChannelFile, OwnPlanes, find_own_planes
from classifier_core.images.decoders.slides import (
    SLIDE_PHOTOGRAPH_REASON,
    remove_slide_photographs,
)
from classifier_core.images.picture import (
    MAX_CHANNELS,
    DecodedFile,
    Picture,
    apply_orientation,
    blend_onto_black,
    sample_indices,
)
from classifier_core.images.transparency import STAIN_NOTE, is_transparency

# tifffile's log messages quote tags, which can identify patients.
logging.getLogger("tifffile").disabled = True

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_PLANE_AXES = "YXCS"
_FEW_CHANNELS = 16
_LAB = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB)
_STAIN_PHOTOMETRICS = (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)
_SUPPORTED_PHOTOMETRICS = {
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.MASK,
    PHOTOMETRIC.SEPARATED,
    PHOTOMETRIC.YCBCR,
    *_LAB,
}


def decode_tiff(data: bytes, max_frames: int) -> DecodedFile:
    """Decode pages, slices and time points as frames. The channels of a frame form one image."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        _check_complete(tiff, data)
        if tiff.is_ome and (planes := find_own_planes(tiff.ome_metadata or "", len(tiff.pages))):
            return _decode_own_planes(tiff, planes, max_frames)
        stacks = [series for series in tiff.series if not series.keyframe.is_reduced]
        stacks = remove_slide_photographs(stacks or tiff.series[:1])
        if tiff.series and not stacks:
            raise UnreadableImageError(SLIDE_PHOTOGRAPH_REASON)
        frame_counts = [_count_frames(series) for series in stacks]
        frame_indices = sample_indices(sum(frame_counts), max_frames)
        frames: list[Picture] = []
        notes: list[str] = []
        first_index = sample_count = 0
        for series, count in zip(stacks, frame_counts, strict=True):
            series_indices = [
                index - first_index
                for index in frame_indices
                if first_index <= index < first_index + count
            ]
            first_index += count
            if not series_indices:
                continue
            page = series.keyframe
            sample_count += series.size
            area = max(1, page.imagewidth * page.imagelength)
            limits.check_image_size(page.imagewidth, page.imagelength, sample_count // area)
            if any(series_page is None for series_page in series.pages):
                raise ValueError("the metadata names pages that the file lacks")
            if page.compression == COMPRESSION.JPEG:
                _check_jpeg_scans(series, data)
            for pixels in _iter_frames(series, series_indices):
                notes += _iter_notes(pixels, page)
                frames.append(_build_image(pixels, page))
    if not frames:
        raise ValueError("no pages")
    frame_numbers = [index + 1 for index in frame_indices]
    return DecodedFile(frames, "TIFF", frame_numbers, sum(frame_counts), notes=sorted(set(notes)))


def _decode_own_planes(tiff: Any, planes: OwnPlanes, max_frames: int) -> DecodedFile:
    """Decode the planes of a multi-file OME image that this file holds."""
    planes_by_frame = list(planes.pages.values())
    indices = sample_indices(len(planes_by_frame), max_frames)
    frames, plane_count = [], 0
    for index in indices:
        pages = [tiff.pages[page].aspage() for _, page in sorted(planes_by_frame[index].items())]
        for page in pages:
            plane_count += page.samplesperpixel
            limits.check_image_size(page.imagewidth, page.imagelength, plane_count)
        arrays = [
            np.moveaxis(page.asarray(maxworkers=1), 0, -1 if page.axes[0] == "S" else 0)
            for page in pages
        ]
        frames.append(_build_image(np.dstack(arrays), pages[0]))
    numbers = [index + 1 for index in indices]
    decoded = DecodedFile(frames, "TIFF", numbers, len(planes.pages), series_uid=planes.image_uid)
    channels = {channel for by_channel in planes_by_frame for channel in by_channel}
    if len(channels) > 1:
        return decoded
    planes_key = f"{planes.image_uid} {list(planes.pages)}"
    return ChannelFile(**vars(decoded), channel_index=min(channels), planes_key=planes_key)


def _check_complete(tiff: Any, data: bytes) -> None:
    """Raise ValueError where tifffile would drop pages or tags, or fill pixels with zeros."""
    layout = tiff.tiff
    pages = list(tiff.pages)
    for page in pages:
        segments = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        if len(segments) < math.prod(page.chunked):
            raise ValueError("strips or tiles are missing")
        for offset, size in segments:
            if not (offset and size) or offset + size > len(data):
                raise ValueError("a strip or tile lies outside the file")
            is_jpeg = page.compression == COMPRESSION.JPEG
            if is_jpeg and data.rfind(END_MARKER, offset, offset + size) < 0:
                raise ValueError("a JPEG segment has no end marker")
        if page.offset and _read_next_page_offset(layout, data, page.offset) >= len(data):
            raise ValueError("the next page lies outside the file")
    if pages and pages[-1].offset and _read_next_page_offset(layout, data, pages[-1].offset):
        raise ValueError("the chain of pages is broken")
    # ImageJ may store a stack as one page that is followed by the other images' pixels.
    image_count = (tiff.imagej_metadata or {}).get("images", 1)
    if tiff.is_imagej and sum(stack.size for stack in tiff.series) < image_count * pages[0].size:
        raise ValueError("images of the stack are missing")


def _check_jpeg_scans(series: Any, data: bytes) -> None:
    """Raise ValueError if the scan of a JPEG strip or tile of ``series`` ends early."""

    def decode_segment(page: Any, index: int, segment: bytes) -> Array:
        return series.keyframe.decode(segment, index, jpegtables=page.jpegtables)[0]

    for page in series.pages:
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        for index, (offset, size) in enumerate(segments):
            check_last_scan(data[offset : offset + size], partial(decode_segment, page, index))


def _read_next_page_offset(layout: Any, data: bytes, page_offset: int) -> int:
    """Return the offset that ends a page's tags; raise if a tag's value is outside ``data``."""
    (tag_count,) = struct.unpack_from(layout.tagnoformat, data, page_offset)
    start = page_offset + layout.tagnosize
    end = start + tag_count * layout.tagsize
    for _, data_type, count, value in struct.iter_unpack(layout.tagheaderformat, data[start:end]):
        size = count * struct.calcsize(tifffile.TIFF.DATA_FORMATS.get(data_type, "0B"))
        is_inline = size <= layout.tagoffsetthreshold
        if not is_inline and struct.unpack(layout.offsetformat, value)[0] + size > len(data):
            raise ValueError("a tag's value lies outside the file")
    return int(struct.unpack_from(layout.offsetformat, data, end)[0])


def _get_axes(series: Any) -> str:
    """Return the axes of ``series``, corrected for an array with its channels last.

    tifffile writes such an array as one narrow page for each row, unless it has 3 or 4 channels.
    """
    axes, shape = str(series.axes), series.shape
    if not axes.endswith("QYX"):
        return axes
    # A stack of pages that are twice as high as wide is common, so many channels need more.
    min_ratio = 2 if shape[-1] <= _FEW_CHANNELS else 4
    is_channels_last = shape[-1] <= MAX_CHANNELS and min_ratio * shape[-1] <= min(shape[-3:-1])
    return axes[:-3] + "YXC" if is_channels_last else axes


def _count_frames(series: Any) -> int:
    sizes = zip(_get_axes(series), series.shape, strict=True)
    return math.prod(size for axis, size in sizes if axis not in _PLANE_AXES)


def _iter_frames(series: Any, frame_indices: list[int]) -> Iterator[Array]:
    """Yield the frames at ``frame_indices``, each of shape (rows, cols, channels)."""
    axes = _get_axes(series)
    order = sorted(range(len(axes)), key=lambda axis: _PLANE_AXES.find(axes[axis]))
    stack = series.asarray(maxworkers=1).transpose(order)
    leading_shape = stack.shape[: sum(axis not in _PLANE_AXES for axis in axes)]
    for index in frame_indices:
        frame = stack[np.unravel_index(index, leading_shape)] if leading_shape else stack
        yield frame.reshape(*frame.shape[:2], -1)


def _iter_notes(pixels: Array, page: Any) -> Iterator[str]:
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        yield "Pixels that were NaN or infinite were set to the image's lowest value."
    if _declares_alpha(page, pixels) and not _has_alpha(page, pixels):
        yield STAIN_NOTE


def _build_image(pixels: Array, page: Any) -> Picture:
    if page.photometric not in _SUPPORTED_PHOTOMETRICS:
        name = getattr(page.photometric, "name", page.photometric)
        raise UnreadableImageError(
            f"The TIFF's photometric interpretation, {name}, is not supported. "
            "Export it as RGB or greyscale."
        )
    pixels = apply_orientation(pixels, int(page.tags.valueof("Orientation", 1)))
    if page.photometric == PHOTOMETRIC.PALETTE and pixels.shape[2] == 1:
        colours = page.colormap.T
        colours = colours >> 8 if colours.max() > 255 else colours
        pixels = colours.astype(np.uint8)[pixels[..., 0].astype(np.uint16)]
        return Picture.from_array(apply_rgb_profile(pixels, page.iccprofile))

    max_value = None
    if pixels.dtype.kind in "bu" and pixels.itemsize <= 2:
        bit_count = int(np.max(page.bitspersample))
        max_value = 2**bit_count - 1
        if bit_count < 8:
            pixels, max_value = np.rint(pixels * (255 / max_value)).astype(np.uint8), 255
    if _has_alpha(page, pixels):
        alpha = pixels[..., -1]
        pixels = _convert_colours(pixels[..., :-1], page, max_value)
        if page.extrasamples[0] != EXTRASAMPLE.ASSOCALPHA:
            pixels = blend_onto_black(
                np.dstack([pixels, alpha]), max_value or float(np.nanmax(alpha)) or 1
            )
    else:
        pixels = _convert_colours(pixels, page, max_value)
    return Picture.from_array(pixels, (0, max_value) if max_value else None)


def _convert_colours(pixels: Array, page: Any, max_value: int | None) -> Array:
    """Convert ``pixels``, without alpha, from the page's colour space to grey or sRGB."""
    photometric, channel_count = page.photometric, pixels.shape[2]
    if photometric == PHOTOMETRIC.MINISWHITE:
        return (max_value or np.nanmax(pixels)) - pixels
    if photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MASK, PHOTOMETRIC.PALETTE):
        return pixels
    if photometric == PHOTOMETRIC.RGB and channel_count > 3:
        return pixels
    if photometric == PHOTOMETRIC.RGB:
        return apply_rgb_profile(pixels, page.iccprofile, max_value or 1)
    if max_value and photometric == PHOTOMETRIC.SEPARATED and channel_count == 4:
        return convert_cmyk(pixels, page.iccprofile, max_value)
    if max_value in (255, 65535) and photometric in _LAB and channel_count in (1, 3):
        rgb = convert_lab(_unpack_lab(pixels, max_value, photometric == PHOTOMETRIC.CIELAB))
        return np.rint(rgb[..., :channel_count] * max_value).astype(pixels.dtype)
    if max_value and photometric == PHOTOMETRIC.YCBCR and channel_count in (1, 3):
        # The JPEG decoder has already converted interleaved components.
        if channel_count == 3 and not (page.compression in _JPEG and page.planarconfig == 1):
            pixels = convert_ycbcr(_expand_ycbcr(pixels, page, max_value), max_value, pixels.dtype)
        return apply_rgb_profile(pixels, page.iccprofile, max_value)
    raise UnreadableImageError(
        f"A {photometric.name} TIFF with {channel_count} channels of type {pixels.dtype} is not "
        "supported. Export it as RGB or greyscale."
    )


def _unpack_lab(pixels: Array, max_value: int, is_signed: bool) -> Array:
    """Return L*, a* and b*. CIELAB stores a* and b* as signed integers, ICCLAB with an offset."""
    step = (max_value + 1) / 256
    lab = np.zeros((*pixels.shape[:2], 3), np.float32)
    lab[..., 0] = pixels[..., 0] * (100 / (max_value if is_signed else 255 * step))
    if pixels.shape[2] == 3:
        chroma = pixels[..., 1:]
        lab[..., 1:] = (
            chroma.astype(f"i{pixels.itemsize}") / step if is_signed else chroma / step - 128
        )
    return lab


def _expand_ycbcr(pixels: Array, page: Any, max_value: int) -> Array:
    """Undo the headroom that ReferenceBlackWhite declares (TIFF 6.0, section 20)."""
    rationals = page.tags.valueof("ReferenceBlackWhite")
    if rationals is None:
        return pixels
    blacks, whites = np.divide(rationals[::2], rationals[1::2]).reshape(3, 2).T
    centre = (max_value + 1) / 2
    scales = np.array([max_value, centre - 1, centre - 1]) / (whites - blacks)
    return (pixels - blacks) * scales + [0, centre, centre]


def _has_alpha(page: Any, pixels: Array) -> bool:
    if not _declares_alpha(page, pixels):
        return False
    # tifffile declares no alpha unasked in other colour spaces, and never premultiplied alpha.
    if page.photometric not in _STAIN_PHOTOMETRICS or EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        return True
    alpha = pixels[..., -1]
    is_float = pixels.dtype.kind == "f"
    max_value = float(np.nanmax(alpha)) if is_float else 2 ** int(np.max(page.bitspersample)) - 1
    return is_transparency(alpha, max_value)


def _declares_alpha(page: Any, pixels: Array) -> bool:
    return (
        len(page.extrasamples) == 1
        and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
        and pixels.shape[2] == page.samplesperpixel
    )
