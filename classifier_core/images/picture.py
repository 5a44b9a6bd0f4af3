"""The in-memory image type, its binary serialisation, and basic pixel operations."""

from __future__ import annotations

import hashlib
import json
import struct
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from classifier_core import memory_budget
from classifier_core.arrays import Array
from classifier_core.errors import UnreadableImageError
from classifier_core.images.channels import RGB_CHANNELS, count_channels, format_depth, to_composite
from classifier_core.images.display_window import DisplayWindow
from classifier_core.images.jpeg_stream import decode_stream
from classifier_core.images.reduction import compute_reduction_factor, mark_reduced, reduce_pixels
from classifier_core.images.value_scale import MAX_UNIT_VALUE, ValueSummary

#: x0, y0, x1, y1 in pixels; the far edges are exclusive.
Box = tuple[int, int, int, int]

MAX_CHANNELS = 64

#: Type code, channels, rows, columns, low, high.
_HEADER = struct.Struct("<cBIIdd")
#: From this row length, a loop over rows is faster than ``np.add.accumulate`` along axis 0.
_MIN_ROW_LOOP_LENGTH = 400
_STRIP_PIXELS = 100_000
#: Stored as one line of JSON before the header. Format 1 has no such line.
_ATTRIBUTE_TYPES = {"parent_summary": ValueSummary, "display_window": DisplayWindow}


@dataclass(frozen=True, eq=False)
class Picture:
    """An upright, opaque image without metadata.

    Attributes
    ----------
    pixels : ndarray of shape (rows, cols) or (rows, cols, channels)
        uint8, uint16 or finite float32. Three channels are RGB; there may be ``MAX_CHANNELS``.
    low, high : float
        The range that the file declared: 0 and 4095 for a 12-bit image.
    parent_summary : ValueSummary, optional
        For a crop that is not uint8, the summary of the whole image.
    display_window : DisplayWindow, optional
        A DICOM file's window, which has not been applied to ``pixels``.
    is_format_1 : bool
        Stored in format 1, which applied a DICOM file's window to ``pixels``.
    """

    pixels: Array
    low: float = 0.0
    high: float = 255.0
    parent_summary: ValueSummary | None = None
    display_window: DisplayWindow | None = None
    is_format_1: bool = False

    @classmethod
    def from_array(cls, array: Array, declared_range: tuple[float, float] | None = None) -> Picture:
        """Wrap an array of shape (rows, cols) or (rows, cols, channels), of any numeric type.

        Two channels become red and green; more than three are all kept. Values that are not finite
        become the lowest finite one.
        """
        pixels = np.asarray(array)
        if pixels.ndim not in (2, 3) or pixels.size == 0 or pixels.dtype.kind not in "buif":
            raise UnreadableImageError(
                f"An array of shape {pixels.shape} and type {pixels.dtype} is not an image. "
                "Give numbers in rows, columns and, optionally, channels."
            )
        if count_channels(pixels) > MAX_CHANNELS:
            raise UnreadableImageError(
                f"The image has {count_channels(pixels)} channels, over the limit of "
                f"{MAX_CHANNELS}. Export the channels that matter."
            )
        pixels = _normalize_channels(_to_stored_dtype(pixels))
        low, high = declared_range or _infer_value_range(pixels)
        return cls(np.ascontiguousarray(pixels), float(low), float(high))

    @classmethod
    def from_jpeg(cls, stream: bytes, orientation: int, pixels: Array | None = None) -> Picture:
        """Decode a result of ``strip_metadata``, which ``to_bytes`` then stores as it is.

        ``pixels`` is the result of ``decode_stream(stream)``, if the caller has it already.
        """
        pixels = _normalize_channels(decode_stream(stream) if pixels is None else pixels)
        # Copying whole pixels, not samples, halves the time of a rotation.
        packed = pixels.view("V3") if pixels.ndim == 3 else pixels
        image = cls(np.ascontiguousarray(apply_orientation(packed, orientation)).view(np.uint8))
        vars(image)["_jpeg_source"] = stream, orientation
        return image

    @classmethod
    def from_bytes(cls, data: bytes, *, reduced: bool = False) -> Picture:
        """Deserialise the result of ``to_bytes``, in format 1 or 2.

        With ``reduced``, return ``Picture.reduced``, without decoding the original if possible.
        """
        layout: dict[str, Any] = {}
        attributes: dict[str, Any] = {"is_format_1": True}
        if data.startswith(b"{"):
            line, _, data = data.partition(b"\n")
            layout = json.loads(line)
            attributes = {
                name: attribute_type(**layout[name])
                for name, attribute_type in _ATTRIBUTE_TYPES.items()
                if name in layout
            }
        copy_size = layout.get("reduced_size", 0)
        code, channels, rows, cols, low, high = _HEADER.unpack_from(data, copy_size)
        if copy_size:
            pixels = mark_reduced(_decompress_pixels(data[:copy_size]), (rows, cols))
            copy = cls(pixels, low, high, **attributes)
            if reduced:
                return copy
        memory_budget.reserve_image(cols, rows, channels * np.dtype(code.decode()).itemsize)
        if "jpeg_orientation" in layout:
            image = cls.from_jpeg(data[copy_size + _HEADER.size :], layout["jpeg_orientation"])
        else:
            image = cls(_decompress_pixels(data[copy_size:]), low, high, **attributes)
        if copy_size:
            vars(image)["_reduced_copy"] = copy
        return image.reduced if reduced else image

    def to_bytes(self) -> bytes:
        """Serialise losslessly: a line of JSON, the ``reduced`` copy if any, and the original."""
        layout: dict[str, Any] = {
            name: asdict(value) for name in _ATTRIBUTE_TYPES if (value := getattr(self, name))
        }
        # Not a field, so that ``dataclasses.replace`` cannot pair the stream with edited pixels.
        if source := vars(self).get("_jpeg_source"):
            stream, layout["jpeg_orientation"] = source
            original = self._pack_header() + stream
        else:
            original = self._compress_pixels()
        if self.is_format_1:
            return original
        copy = b""
        if self.reduced is not self:
            copy = self.reduced._compress_pixels()
            layout["reduced_size"] = len(copy)
        return b"".join([json.dumps(layout).encode(), b"\n", copy, original])

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def height(self) -> int:
        return int(self.pixels.shape[0])

    @property
    def channel_count(self) -> int:
        return count_channels(self.pixels)

    @property
    def depth(self) -> str:
        """``"8-bit"``, ``"float"``, ``"12-bit, 5 channels"``...: how the file stored the values."""
        depth = "float" if self.pixels.dtype.kind == "f" else f"{int(self.high).bit_length()}-bit"
        return format_depth(depth, self.channel_count)

    @property
    def reduced(self) -> Picture:
        """The copy that ``reduce_pixels`` makes of a large image, or else the image itself."""
        if compute_reduction_factor(self.pixels) == 1:
            return self
        # Not ``cached_property``, which in Python 3.11 holds one lock for all images.
        if "_reduced_copy" not in vars(self):
            vars(self)["_reduced_copy"] = replace(self, pixels=reduce_pixels(self.pixels))
        copy: Picture = vars(self)["_reduced_copy"]
        return copy

    @property
    def digest(self) -> str:
        """A hash of the pixels alone, whatever file they came from. It is cached."""
        if "digest" not in vars(self):
            digest = hashlib.sha256(self._pack_header())
            digest.update(np.ascontiguousarray(self.pixels).data)
            vars(self)["digest"] = digest.hexdigest()[:32]
        return str(vars(self)["digest"])

    @cached_property
    def value_summary(self) -> ValueSummary:
        """The value range of the whole image, also for a crop of it."""
        return self.parent_summary or ValueSummary.from_pixels(self.pixels)

    def apply_display_window(self) -> Picture:
        """Return the image as a DICOM viewer shows it."""
        window = self.display_window
        if window is None:
            return self
        return Picture.from_array(window.apply_to(self.pixels), (0, window.max_value))

    def replace_pixels(self, pixels: Array) -> Picture:
        """Return a crop or an edit of this image, which is scaled as this image is."""
        summary = None if self.pixels.dtype == np.uint8 else self.value_summary
        pixels = np.ascontiguousarray(_normalize_channels(pixels))
        return replace(self, pixels=pixels, parent_summary=summary)

    def to_composite(self) -> Picture:
        """Return a grey or RGB image, in which more channels are averaged in three bands."""
        if self.channel_count <= RGB_CHANNELS:
            return self
        pixels = _normalize_channels(to_composite(self.pixels))
        return replace(self, pixels=np.ascontiguousarray(pixels))

    def to_unit_range(self) -> Array:
        """Return the pixels as float32, with the declared range mapped to 0..1."""
        return (self.pixels.astype(np.float32) - self.low) / (self.high - self.low)

    def _pack_header(self) -> bytes:
        code = self.pixels.dtype.char.encode()
        return _HEADER.pack(code, self.channel_count, self.height, self.width, self.low, self.high)

    def _compress_pixels(self) -> bytes:
        """Return the header and the row differences, which compress far better than the rows."""
        from imagecodecs import zstd_encode

        bits = self.pixels.view(f"<u{self.pixels.itemsize}")
        row_differences = np.empty(bits.shape, bits.dtype)
        row_differences[0] = bits[0]
        np.subtract(bits[1:], bits[:-1], out=row_differences[1:])
        return self._pack_header() + zstd_encode(row_differences.data.cast("B"), level=1)  # type: ignore[arg-type]


@dataclass(frozen=True)
class DecodedFile:
    """The frames and identifiers that were decoded from one image file."""

    frames: list[Picture]
    file_type: str
    #: The 1-based index of each frame in the file.
    frame_numbers: list[int]
    #: The number of frames in the file, including those that were not sampled.
    frame_count: int = 1
    #: From a DICOM header. Never store or log it.
    patient_id: str | None = field(default=None, repr=False)
    #: Messages for the user about changes made to the pixels.
    notes: list[str] = field(default_factory=list)
    #: DICOM StudyInstanceUID and SeriesInstanceUID. Never store or log them.
    study_uid: str | None = field(default=None, repr=False)
    series_uid: str | None = field(default=None, repr=False)

    @property
    def uids(self) -> list[str]:
        return [uid for uid in (self.study_uid, self.series_uid) if uid]


def crop_image(image: Picture, box: Box) -> Picture:
    """Return the part of ``image`` inside ``box``, which is first clipped to the image."""
    x0, y0, x1, y1 = (max(0, int(edge)) for edge in box)
    pixels = image.pixels[y0:y1, x0:x1]
    if pixels.size == 0:
        raise UnreadableImageError("The box holds no part of the image. Draw it again.")
    return image.replace_pixels(pixels)


def sample_indices(count: int, sample_count: int) -> list[int]:
    """Return at most ``sample_count`` evenly spaced indices in ``range(count)``.

    A single sample is the middle index.
    """
    sample_count = min(count, sample_count)
    return [(2 * step + 1) * count // (2 * sample_count) for step in range(sample_count)]


def split_row_strips(width: int, height: int) -> list[slice]:
    """Return row slices that fit the CPU cache. Pillow copies a whole photo far more slowly."""
    step = max(1, _STRIP_PIXELS // width)
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def blend_onto_black(pixels: Array, max_alpha: float) -> Array:
    """Remove the last channel, alpha, by blending, so that hidden colours cannot be learned."""
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    if alpha.min() >= max_alpha:
        return colour
    blended = colour * (alpha.astype(np.float32) / max_alpha)
    return blended if pixels.dtype.kind == "f" else np.rint(blended).astype(pixels.dtype)


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Apply an EXIF or TIFF orientation tag, 1..8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels


def _decompress_pixels(data: bytes) -> Array:
    """Return the pixels from a result of ``Picture._compress_pixels``."""
    from imagecodecs import zstd_decode

    code, channels, rows, cols, _, _ = _HEADER.unpack_from(data)
    dtype = np.dtype(code.decode())
    pixels = np.empty((rows, cols * channels), f"<u{dtype.itemsize}")
    if len(zstd_decode(data[_HEADER.size :], out=pixels.data.cast("B"))) != pixels.nbytes:
        raise ValueError("The stored pixel data is shorter than its header declares.")
    if cols * channels < _MIN_ROW_LOOP_LENGTH:
        np.add.accumulate(pixels, axis=0, dtype=pixels.dtype, out=pixels)
    else:
        for above, row in pairwise(pixels):
            row += above
    return pixels.view(dtype).reshape((rows, cols) if channels == 1 else (rows, cols, channels))


def _to_stored_dtype(pixels: Array) -> Array:
    if pixels.dtype.kind == "b":
        return np.where(pixels, np.uint8(255), np.uint8(0))
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels.astype(f"u{pixels.itemsize}", copy=False)
    with np.errstate(over="ignore"):
        pixels = pixels.astype(np.float32)
    # The bound also keeps differences and sums of pixels finite.
    finite = np.abs(pixels) < 1e30
    if not finite.any():
        raise UnreadableImageError(
            "No pixel has a finite value between -1e30 and 1e30. Export the image again."
        )
    if not finite.all():
        pixels[~finite] = pixels[finite].min()
    return pixels


def _normalize_channels(pixels: Array) -> Array:
    if pixels.ndim == 2 or pixels.shape[2] > RGB_CHANNELS:
        return pixels
    # Equal channels are a grey image. Testing the middle row first rejects most colour images.
    height, width = pixels.shape[:2]
    strips = (pixels[rows] for rows in (height // 2, *split_row_strips(width, height)))
    if all((strip == strip[..., :1]).all() for strip in strips):
        return pixels[..., 0]
    if pixels.shape[2] == 2:
        return np.dstack([pixels, np.zeros_like(pixels[..., 0])])
    return pixels


def _infer_value_range(pixels: Array) -> tuple[float, float]:
    if pixels.dtype.kind == "u":
        return 0, np.iinfo(pixels.dtype).max
    low, high = float(pixels.min()), float(pixels.max())
    if low >= 1 - MAX_UNIT_VALUE and high <= MAX_UNIT_VALUE:
        return 0, 1
    if low >= 0 and high <= 255:
        return 0, 255
    return min(low, 0), max(high, 1)
