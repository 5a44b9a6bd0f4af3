"""DICOM pixel values. Of the header, only identifiers and the display window leave this file."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_fragments, get_frame, parse_basic_offsets
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, iter_pixels

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.errors import UnreadableImageError
from classifier_core.identifiers import is_placeholder
from classifier_core.images.colour import apply_rgb_profile, convert_ycbcr
from classifier_core.images.decoders.jpeg import END_MARKER, check_last_scan
from classifier_core.images.decoders.slides import SLIDE_PHOTOGRAPH_REASON
from classifier_core.images.decoders.video import decode_video
from classifier_core.images.display_window import DisplayWindow
from classifier_core.images.picture import DecodedFile, Picture, sample_indices

# pydicom's log messages and warnings quote header values, which can identify patients.
logging.getLogger("pydicom").propagate = False
warnings.filterwarnings("ignore", module="pydicom")

#: Anonymisers also overwrite an id with zeros or the letter x.
_MASKED_ID = re.compile(r"[0x\W_]*", re.I)
_WINDOW_KNOT_COUNT = 513
#: The third value of ImageType.
_SLIDE_PHOTOGRAPH_TYPES = {"LABEL", "OVERVIEW", "THUMBNAIL"}
#: pydicom's own plug-ins for these are GPL or fragile.
_CODECS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg_decode",
    uid.JPEGLosslessSV1: "jpeg_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.HTJ2K: "jpeg2k_decode",
    uid.HTJ2KLossless: "jpeg2k_decode",
    uid.HTJ2KLosslessRPCL: "jpeg2k_decode",
}


def decode_dicom(data: bytes, max_frames: int) -> DecodedFile:
    """Apply the palette, or else the modality rescale and the polarity; never the window."""
    header = pydicom.dcmread(io.BytesIO(data), force=True)
    if not any(name in header for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UnreadableImageError(
            "The DICOM file holds no image: it is a report or an index, or was cut short. "
            "Export the images themselves."
        )
    if "TransferSyntaxUID" not in header.file_meta:
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    if _SLIDE_PHOTOGRAPH_TYPES & set(np.ravel(header.get("ImageType") or [])[2:3]) and (
        header.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage
    ):
        raise UnreadableImageError(SLIDE_PHOTOGRAPH_REASON)
    if header.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
        decoded = decode_video(_join_fragments(header.PixelData), max_frames)
    else:
        decoded = _decode_frames(header, max_frames)
    return replace(
        decoded,
        file_type="DICOM",
        patient_id=_read_identifier(header, "PatientID"),
        study_uid=_read_identifier(header, "StudyInstanceUID"),
        series_uid=_read_identifier(header, "SeriesInstanceUID"),
    )


def _join_fragments(pixel_data: bytes) -> bytes:
    """Return the video stream, which may be split anywhere (DICOM PS3.5, 8.2.5 to 8.2.11)."""
    stream = io.BytesIO(pixel_data)
    parse_basic_offsets(stream)
    return b"".join(generate_fragments(stream))


def _decode_frames(header: Any, max_frames: int) -> DecodedFile:
    frame_count = max(1, int(header.get("NumberOfFrames") or 1))
    frame_indices = sample_indices(frame_count, max_frames)
    limits.check_image_size(
        header.Columns, header.Rows, len(frame_indices) * header.SamplesPerPixel
    )
    stored_frames = _iter_stored_frames(header, frame_indices, frame_count)
    frames = [
        _build_image(pixels, header, index)
        for index, pixels in zip(frame_indices, stored_frames, strict=True)
    ]
    return DecodedFile(frames, "DICOM", [index + 1 for index in frame_indices], frame_count)


def _read_identifier(header: Any, keyword: str) -> str | None:
    """Return the value of ``keyword``, or None if it is absent or an anonymiser's placeholder."""
    value = str(header.get(keyword) or "").strip()
    return None if is_placeholder(value) or _MASKED_ID.fullmatch(value) else value


def _iter_stored_frames(header: Any, indices: list[int], frame_count: int) -> Iterator[Array]:
    syntax = header.file_meta.TransferSyntaxUID
    codec = _CODECS.get(syntax)
    if codec is None:
        yield from iter_pixels(header, indices=indices)
        if syntax == uid.JPEGBaseline8Bit:
            for index in indices:
                check_last_scan(get_frame(header.PixelData, index, number_of_frames=frame_count))
        return
    decode = partial(_decode_frame, codec=codec, header=header)
    for index in indices:
        frame = get_frame(header.PixelData, index, number_of_frames=frame_count)
        # libjpeg pads a frame that has no end marker, without an error.
        if END_MARKER not in frame.rstrip(b"\0\xff")[-8:]:
            raise ValueError("the frame has no end marker")
        pixels = decode(frame)
        check_last_scan(frame, decode, pixels)
        if header.PixelRepresentation == 1:
            unused_bits = 16 - header.BitsStored
            pixels = (pixels.astype(np.uint16) << unused_bits).view(np.int16) >> unused_bits
        # Only the lossy JPEG decoder converts to RGB by itself.
        if codec != "jpeg8_decode" and header.PhotometricInterpretation.startswith("YBR_FULL"):
            pixels = convert_ycbcr(pixels, 2**header.BitsStored - 1)
        yield pixels


def _decode_frame(frame: bytes, codec: str, header: Any) -> Array:
    """Decode into a buffer of the declared size, which stops a stream that claims a larger one."""
    shape = (header.Rows, header.Columns, header.SamplesPerPixel)
    decode = getattr(imagecodecs, codec)
    if codec == "jpeg_decode" and header.SamplesPerPixel == 3:
        # Equal colour spaces turn off libjpeg's guess: the header says what the components are.
        decode = partial(decode, colorspace="RGB", outcolorspace="RGB")
    # The stream's precision, which sets the dtype, need not equal BitsStored.
    dtypes = (np.uint8, np.uint16) if header.BitsStored <= 8 else (np.uint16, np.uint8)
    try:
        return decode(frame, out=np.empty(shape, dtypes[0]).squeeze())
    except ValueError:
        return decode(frame, out=np.empty(shape, dtypes[1]).squeeze())


def _build_image(stored: Array, header: Any, index: int) -> Picture:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, header)[..., :3]
        is_16_bit = colours.itemsize == 2 and colours.max() > 255
        colours = (colours >> 8 if is_16_bit else colours).astype(np.uint8)
        return Picture.from_array(apply_rgb_profile(colours, _read_profile(header)))
    rescale = _get_functional_group(header, index, "PixelValueTransformationSequence")
    if stored.dtype.kind == "f":
        return Picture.from_array(_apply_rescale(stored, rescale))
    max_value = 2**header.BitsStored - 1
    if stored.ndim == 3:
        if header.PhotometricInterpretation.startswith("YBR_PARTIAL"):
            raise UnreadableImageError(
                "The DICOM file's colour space, YBR_PARTIAL, is not supported. Export it as RGB."
            )
        stored = stored.astype(np.min_scalar_type(max_value), copy=False)
        colours = apply_rgb_profile(stored, _read_profile(header), max_value)
        return Picture.from_array(colours, (0, max_value))

    min_stored = -(max_value + 1) // 2 if header.PixelRepresentation == 1 else 0
    values = _apply_rescale(stored, rescale)
    ends = _apply_rescale(np.array([min_stored, min_stored + max_value]), rescale)
    low, high = float(ends.min()), float(ends.max())
    window = _read_window(_get_functional_group(header, index, "FrameVOILUTSequence"))
    # MONOCHROME1 and an INVERSE presentation shape describe the same inversion.
    if header.PhotometricInterpretation == "MONOCHROME1" or (
        header.get("PresentationLUTShape") == "INVERSE"
    ):
        values = low + high - values
        window = window and (low + high - window[0][::-1], 1 - window[1][::-1])
    scale = 1.0
    if low != 0 or high != max_value or max_value > 65535:
        image = Picture.from_array(values.astype(np.float32), (low, max(high, low + 1)))
    elif max_value <= 255:
        scale = 255 / max_value
        image = Picture.from_array((values * scale).astype(np.uint8))
    else:
        image = Picture.from_array(values.astype(np.uint16), (0, max_value))
    if window is None:
        return image
    bit_count = min(int(header.BitsStored), 32)
    display_window = DisplayWindow((window[0] * scale).tolist(), window[1].tolist(), bit_count)
    return replace(image, display_window=display_window)


def _apply_rescale(stored: Array, settings: Any) -> Array:
    """Apply the modality LUT or rescale. An empty or absent slope is 1, and intercept 0."""
    if settings.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, settings)
    slope, intercept = (
        default if settings.get(keyword) in (None, "") else float(settings.get(keyword))
        for keyword, default in (("RescaleSlope", 1.0), ("RescaleIntercept", 0.0))
    )
    if slope == 0:
        raise UnreadableImageError(
            "The DICOM file's RescaleSlope is 0, which makes all its values equal. Export it again."
        )
    return stored if (slope, intercept) == (1, 0) else stored.astype(np.float64) * slope + intercept


def _read_profile(header: Any) -> bytes | None:
    """Whole-slide images keep their ICC profile in the optical path."""
    datasets = (header, *header.get("OpticalPathSequence", []))
    return next((item.ICCProfile for item in datasets if item.get("ICCProfile")), None)


def _get_functional_group(header: Any, frame_index: int, keyword: str) -> Any:
    """Return the dataset that holds a frame's rescale or window.

    Enhanced files keep them in the functional group ``keyword``, and other files in ``header``.
    """
    frame_groups = header.get("PerFrameFunctionalGroupsSequence", [])[frame_index : frame_index + 1]
    for group in (*frame_groups, *header.get("SharedFunctionalGroupsSequence", [])):
        if group.get(keyword):
            return group.get(keyword)[0]
    return header


def _read_window(settings: Any) -> tuple[Array, Array] | None:
    """Return knots of the file's first window (DICOM PS3.3, C.11.2): values, and 0..1 outputs."""
    if settings.get("WindowCenter") not in (None, "") and settings.get("WindowWidth"):
        centre = float(np.ravel(settings.WindowCenter)[0])
        width = float(np.ravel(settings.WindowWidth)[0])
        ends = np.array([0.0, 1.0])
        if settings.get("VOILUTFunction") == "SIGMOID" and width > 0:
            offsets = np.linspace(-3, 3, _WINDOW_KNOT_COUNT)
            return centre + width * offsets, 0.5 + 0.5 * np.tanh(2 * offsets)
        if settings.get("VOILUTFunction") == "LINEAR_EXACT" and width > 0:
            return centre + (ends - 0.5) * width, ends
        if width > 1:
            return centre - 0.5 + (ends - 0.5) * (width - 1), ends
    if settings.get("VOILUTSequence"):
        entry_count, first_value, bit_count = settings.VOILUTSequence[0].LUTDescriptor
        offsets = np.linspace(0, (entry_count or 2**16) - 1, _WINDOW_KNOT_COUNT)
        inputs = first_value + np.unique(offsets.astype(np.int32))
        return inputs, np.clip(apply_voi(inputs, settings) / (2**bit_count - 1), 0, 1)
    return None
