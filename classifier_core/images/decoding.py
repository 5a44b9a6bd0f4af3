"""Decode the bytes of an image file in any supported format."""

import io
import logging
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
from PIL import ExifTags, Image, ImageOps

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.errors import UnreadableImageError
from classifier_core.images.colour import apply_rgb_profile, convert_cmyk
from classifier_core.images.decoders.array_files import (
    ARRAY_FILE_TYPES,
    detect_array_type,
    load_variables,
)
from classifier_core.images.decoders.array_layout import decode_array, find_image_sets
from classifier_core.images.decoders.deep_formats import (
    PNG_BIT_DEPTH_OFFSET,
    decode_deep_pixels,
    read_jp2_profile,
)
from classifier_core.images.decoders.jpeg import (
    check_last_scan,
    decode_plain_jpeg,
    remove_end_marker,
)
from classifier_core.images.decoders.video import decode_video, is_video
from classifier_core.images.decoders.volumes import decode_nifti, decode_nrrd, is_nifti
from classifier_core.images.picture import (
    DecodedFile,
    Picture,
    apply_orientation,
    blend_onto_black,
    sample_indices,
    split_row_strips,
)
from classifier_core.images.transparency import is_png_transparency

FORMAT_NAMES = (
    "PNG, JPEG, TIFF, DICOM, BMP, WebP, GIF, HEIC, MP4, AVI, NIfTI, NRRD, NumPy or MATLAB"
)

_PILLOW_FORMATS = {
    "PNG": ["PNG"],
    "JPEG": ["JPEG"],
    "GIF": ["GIF"],
    "BMP": ["BMP"],
    "WebP": ["WEBP"],
    "HEIC": ["HEIF"],
    "AVIF": ["AVIF"],
    "JPEG 2000": ["JPEG2000"],
    "PNM": ["PPM"],
}
_STACK_DECODERS = {"video": decode_video, "NIfTI": decode_nifti, "NRRD": decode_nrrd}
_EXIF_MARKER = re.compile(rb"Exif\0|eXIf")
_EXIF_SEARCH_BYTES = 4096
#: The additional images in a JPEG or HEIC file are previews and depth maps, not frames.
_ANIMATED_TYPES = {"PNG", "GIF", "WebP"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}
_BMP_HEADER_SIZES = {12, 40, 52, 56, 64, 108, 124}
#: In a BITMAPV5HEADER: the colour space type, and the embedded profile's offset and size.
_BMP_PROFILE_FIELDS = struct.Struct("<14xI52x4s52xII")
_BMP_FILE_HEADER_SIZE, _BMP_V5_HEADER_SIZE = 14, 124
#: 8-bit grey or colour, with no chunk that could hold orientation, transparency, a profile
#: or frames.
_PLAIN_PNG_TYPES = (b"\x08\x00", b"\x08\x02")
_PNG_METADATA_CHUNKS = {b"eXIf", b"tEXt", b"iTXt", b"zTXt", b"tRNS", b"acTL", b"iCCP"}
_PNG_CHUNK = struct.Struct(">I4s")

# limits.check_image_size applies its own bound, slightly above Pillow's warning threshold.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# libpng warns about the colour profile of many valid files.
logging.getLogger("imagecodecs").setLevel(logging.ERROR)


def detect_file_type(data: bytes) -> str | None:
    """Return the format that the signature of ``data`` indicates, or None if it is unknown."""
    # A DICOM preamble may itself be a TIFF header, so DICOM comes first.
    if data[128:132] == b"DICM" or _is_bare_dicom(data):
        return "DICOM"
    for file_type, signatures in (
        ("PNG", b"\x89PNG\r\n\x1a\n"),
        ("JPEG", b"\xff\xd8\xff"),
        ("TIFF", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
        ("GIF", (b"GIF87a", b"GIF89a")),
        ("JPEG 2000", (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")),
        ("PNM", (b"P5\n", b"P6\n")),
        ("NRRD", b"NRRD000"),
    ):
        if data.startswith(signatures):
            return file_type
    if data[:2] == b"BM" and int.from_bytes(data[14:18], "little") in _BMP_HEADER_SIZES:
        return "BMP"
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "WebP"
    if data[4:8] == b"ftyp" and b"avif" in data[8:32]:
        return "AVIF"
    if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS:
        return "HEIC"
    if is_video(data):
        return "video"
    return "NIfTI" if is_nifti(data) else detect_array_type(data)


def decode_image(data: bytes, max_frames: int = limits.MAX_FRAMES) -> DecodedFile:
    """Decode an image file completely.

    Orientation is applied, palettes are expanded, colours are converted to sRGB, transparency is
    blended onto black, and deep images keep their values.

    Parameters
    ----------
    data : bytes
        The file. Its type is recognised from its content.
    max_frames : int
        Longer clips and stacks are sampled evenly down to this many frames.

    Raises
    ------
    UnreadableImageError
        If the file is no image, is damaged, or is over a limit.
    """
    if not data:
        raise UnreadableImageError("The file is empty. Copy or export it again.")
    file_type = detect_file_type(data)
    if file_type is None:
        raise UnreadableImageError(
            f"The file is not a {FORMAT_NAMES} image. Export it as one of those."
        )
    with report_damage(file_type):
        if decode := _STACK_DECODERS.get(file_type):
            return decode(data, max_frames)
        if file_type in ARRAY_FILE_TYPES:
            return _decode_array_file(data, file_type, max_frames)
        if file_type == "DICOM":
            from classifier_core.images.decoders.dicom import decode_dicom

            return decode_dicom(data, max_frames)
        if file_type == "TIFF":
            from classifier_core.images.decoders.tiff import decode_tiff

            return decode_tiff(data, max_frames)
        if file_type == "PNG" and _is_plain_png(data):
            return DecodedFile([_decode_plain_png(data)], file_type, [1])
        if file_type == "JPEG" and (image := decode_plain_jpeg(data)):
            return DecodedFile([image], file_type, [1])
        return _decode_with_pillow(data, file_type, max_frames)


@contextmanager
def report_damage(file_type: str) -> Iterator[None]:
    """Convert any error of a decoder to ``UnreadableImageError``."""
    try:
        yield
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError(
            f"The image is over the limit of {limits.MAX_PIXELS // 10**6} megapixels. "
            "Cut it into tiles or scale it down."
        ) from None
    except Exception:
        # Codecs raise anything on bad input, and their messages can quote a patient's header.
        raise UnreadableImageError(
            f"The {file_type} file is damaged or cut short. Copy or export it again."
        ) from None


def read_exif_orientation(data: bytes) -> int:
    """Return the orientation, 1..8, that ``decode_image`` applies to a JPEG or PNG file."""
    if not _EXIF_MARKER.search(data, 0, _EXIF_SEARCH_BYTES):
        return 1
    with suppress(OSError, SyntaxError, ValueError):
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        return int(orientation) if orientation in range(1, 9) else 1
    return 1


def _decode_array_file(data: bytes, file_type: str, max_frames: int) -> DecodedFile:
    image_sets = find_image_sets(load_variables(data))
    if (count := sum(len(image_set.samples) for image_set in image_sets)) != 1:
        raise UnreadableImageError(
            f"The file holds {count:,} separate images. Import it as a dataset, or save one image."
        )
    return decode_array(image_sets[0].samples[0], file_type, max_frames)


def _is_bare_dicom(data: bytes) -> bool:
    """Return whether ``data`` is DICOM without a preamble, which starts in group 2 or 8."""
    return data[:2] in (b"\x02\0", b"\x08\0") and data[3:4] == b"\0" and b"1.2.840." in data[:512]


@cache
def _register_heic() -> None:
    from pi_heif import register_heif_opener

    register_heif_opener()


def _decode_with_pillow(data: bytes, file_type: str, max_frames: int) -> DecodedFile:
    if file_type == "HEIC":
        _register_heic()
    if file_type == "PNG":
        # Decoding alone skips the checksums of the pixel data.
        Image.open(io.BytesIO(data), formats=["PNG"]).verify()
    stream = remove_end_marker(data) if file_type == "JPEG" else data
    with Image.open(io.BytesIO(stream), formats=_PILLOW_FORMATS[file_type]) as image:
        limits.check_image_size(*image.size)
        if file_type == "JPEG" and stream is data:
            # The end marker is still there, so libjpeg would pad an incomplete scan.
            check_last_scan(data, pixels=np.asarray(image))
        profile = _read_profile(data, file_type, image)
        if deep := decode_deep_pixels(data, file_type):
            return DecodedFile([_build_deep_image(*deep, image, profile)], file_type, [1])
        frame_count = getattr(image, "n_frames", 1) if file_type in _ANIMATED_TYPES else 1
        # Reaching a frame of an animation decodes all those before it.
        limits.check_image_size(*image.size, frame_count)
        frame_indices = sample_indices(frame_count, max_frames)
        frames = []
        for frame_index in frame_indices:
            if frame_count > 1:
                image.seek(frame_index)
            ImageOps.exif_transpose(image, in_place=True)
            frames.append(Picture.from_array(_read_srgb_pixels(image, profile)))
    return DecodedFile(
        frames, file_type, [frame_index + 1 for frame_index in frame_indices], frame_count
    )


def _read_profile(data: bytes, file_type: str, image: Image.Image) -> bytes | None:
    """Return the file's ICC profile. Pillow does not report those of JPEG 2000 and BMP."""
    if file_type == "JPEG 2000":
        return read_jp2_profile(data)
    if file_type == "BMP" and len(data) >= _BMP_PROFILE_FIELDS.size:
        header_size, colour_space, offset, size = _BMP_PROFILE_FIELDS.unpack_from(data)
        if header_size == _BMP_V5_HEADER_SIZE and colour_space == b"DEBM":
            return data[_BMP_FILE_HEADER_SIZE + offset :][:size]
    return image.info.get("icc_profile")


def _read_srgb_pixels(image: Image.Image, profile: bytes | None) -> Array:
    if image.mode == "CMYK" and profile:
        return convert_cmyk(np.asarray(image), profile)
    if image.format == "PNG" and image.mode in ("LA", "RGBA"):
        pixels = np.asarray(image)
        if not is_png_transparency(pixels[..., -1], 255):
            return pixels
    if image.has_transparency_data:
        return _convert_and_blend(np.asarray(image.convert("RGBA")), profile, 255)
    return apply_rgb_profile(_read_opaque_pixels(image), profile)


def _convert_and_blend(pixels: Array, profile: bytes | None, max_value: int) -> Array:
    """Convert all channels but the last to sRGB, then blend by the last, which is alpha."""
    colours = apply_rgb_profile(pixels[..., :-1], profile, max_value)
    return blend_onto_black(np.dstack([colours, pixels[..., -1]]) if profile else pixels, max_value)


def _read_opaque_pixels(image: Image.Image) -> Array:
    if image.mode in ("L", "F"):
        return np.asarray(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows in split_row_strips(*image.size):
        pixels[rows] = np.asarray(image.crop((0, rows.start, image.width, rows.stop)))
    return pixels


def _is_plain_png(data: bytes) -> bool:
    if not data.startswith(_PLAIN_PNG_TYPES, PNG_BIT_DEPTH_OFFSET):
        return False
    start = 8
    while start + _PNG_CHUNK.size <= len(data):
        length, chunk_type = _PNG_CHUNK.unpack_from(data, start)
        if chunk_type in _PNG_METADATA_CHUNKS:
            return False
        # Length and type, content, and CRC.
        start += _PNG_CHUNK.size + length + 4
    return True


def _decode_plain_png(data: bytes) -> Picture:
    """Decode with libpng, which reads a small file faster than Pillow parses its header."""
    from imagecodecs import png_decode

    limits.check_image_size(*struct.unpack_from(">II", data, 16))
    return Picture.from_array(png_decode(data))


def _build_deep_image(
    pixels: Array, max_value: int, image: Image.Image, profile: bytes | None
) -> Picture:
    if image.mode == "CMYK":
        pixels = convert_cmyk(pixels, profile, max_value)
    elif pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        if is_png_transparency(pixels[..., -1], max_value):
            pixels = _convert_and_blend(pixels, profile, max_value)
    else:
        pixels = apply_rgb_profile(pixels, profile, max_value)
    pixels = apply_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))
    return Picture.from_array(pixels, (0, max_value) if pixels.dtype.kind == "u" else None)
