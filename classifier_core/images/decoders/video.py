"""Evenly spaced frames of a video clip, decoded by OpenCV's FFmpeg from memory."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from classifier_core import limits
from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoders.deep_formats import iterate_boxes
from classifier_core.images.picture import DecodedFile, Picture, sample_indices

#: Matroska and WebM, ASF (WMV), and an MPEG program stream.
_SIGNATURES = (b"\x1a\x45\xdf\xa3", b"\x30\x26\xb2\x75\x8e\x66\xcf\x11", b"\0\0\x01\xba")
#: QuickTime files need not start with "ftyp".
_FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"wide")
#: Beyond this many frames, seeking from a key frame is faster than decoding every frame.
_MIN_SEEK_DISTANCE = 250
_MAX_PASSES = 4
_AV_LOG_QUIET = "-8"


def is_video(data: bytes) -> bool:
    """Return whether ``data`` starts as a video container. Test for HEIC and AVIF first."""
    is_avi = data[:4] == b"RIFF" and data[8:12] == b"AVI "
    return is_avi or _is_iso_media(data) or data.startswith(_SIGNATURES)


def decode_video(data: bytes, max_frames: int) -> DecodedFile:
    """Decode up to ``max_frames`` upright frames, or as many as ``limits.MAX_SAMPLES`` allows."""
    _check_complete(data)
    frame_count = _count_packets(data)
    for _ in range(_MAX_PASSES):
        frames, end_index = _read_frames(data, frame_count, max_frames)
        if frames and end_index is None:
            return DecodedFile([*frames.values()], "video", [i + 1 for i in frames], frame_count)
        # A clip that was trimmed without encoding has packets that are never displayed.
        frame_count = end_index or 0
    raise _build_codec_error()


def _is_iso_media(data: bytes) -> bool:
    return data[4:8] in _FIRST_BOX_TYPES and (data[:1] == b"\0" or data[4:8] == b"mdat")


def _check_complete(data: bytes) -> None:
    """Raise ValueError for a truncated MP4 or AVI, which FFmpeg reads as a shorter clip."""
    declared_size = 0
    if data[:4] == b"RIFF":
        declared_size = int.from_bytes(data[4:8], "little")
    elif _is_iso_media(data):
        boxes = iterate_boxes(data)
        declared_size = max(span.stop for kind, span in boxes if kind in _FIRST_BOX_TYPES)
    if declared_size > len(data):
        raise ValueError("the container is longer than the file")


def _count_packets(data: bytes) -> int:
    """Count the frames without decoding them. The count in a header is often an estimate."""
    with _open_capture(data, _import_opencv().CAP_PROP_FORMAT, -1) as capture:
        for count in range(limits.MAX_VIDEO_FRAMES + 1):
            if not capture.grab():
                return count
    raise UnreadableImageError(
        f"The clip is over the limit of {limits.MAX_VIDEO_FRAMES:,} frames. Cut it shorter."
    )


def _read_frames(
    data: bytes, frame_count: int, max_frames: int
) -> tuple[dict[int, Picture], int | None]:
    """Return the sampled frames by index, and the index at which the clip ended early, if any."""
    cv2 = _import_opencv()
    frames: dict[int, Picture] = {}
    with _open_capture(data) as capture:
        width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        limits.check_image_size(width, height, 3)
        sample_count = min(max_frames, frame_count, limits.MAX_SAMPLES // (3 * width * height))
        limits.check_image_size(width, height, 3 * sample_count)
        # A bare stream, as in DICOM, has no duration and no index to seek in.
        is_seekable = abs(capture.get(cv2.CAP_PROP_FRAME_COUNT) - frame_count) <= 1
        position = 0
        for index in sample_indices(frame_count, sample_count):
            if is_seekable and index - position > _MIN_SEEK_DISTANCE:
                capture.set(cv2.CAP_PROP_POS_FRAMES, index)
                position = index
            while position <= index:
                if not capture.grab():
                    return frames, position
                position += 1
            frames[index] = Picture.from_array(capture.retrieve()[1][..., ::-1])
    return frames, None


@contextmanager
def _open_capture(data: bytes, *parameters: int) -> Iterator[Any]:
    cv2 = _import_opencv()
    # A stream keeps the clip off the disk. It must outlive the capture.
    stream = io.BytesIO(data)
    capture = cv2.VideoCapture(stream, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1, *parameters])
    try:
        if not capture.isOpened():
            raise _build_codec_error()
        yield capture
    finally:
        capture.release()


def _import_opencv() -> ModuleType:
    # FFmpeg's log messages quote metadata, which can identify patients.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", _AV_LOG_QUIET)
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    try:
        import cv2
    except ImportError:
        raise UnreadableImageError(
            'Video needs the extra "video": pip install "patchlens[video]". '
            "Or export the frames as images."
        ) from None
    return cv2


def _build_codec_error() -> UnreadableImageError:
    return UnreadableImageError(
        "The video is damaged, has no frames, or uses a codec that is not read. "
        "Export it again as MP4 (H.264)."
    )
