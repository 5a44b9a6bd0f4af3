"""Slices of NIfTI and NRRD volumes, oriented as a DICOM viewer shows them."""

import bz2
import gzip
import io
import logging
import math
import zlib
from contextlib import suppress
from typing import IO, cast

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.errors import UnreadableImageError
from classifier_core.images.picture import DecodedFile, Picture, sample_indices

# nibabel's log messages quote header fields.
logging.getLogger("nibabel.global").disabled = True

_GZIP_SIGNATURE = b"\x1f\x8b"
_NIFTI_1_MAGIC, _NIFTI_2_MAGIC = (b"n+1\0", 344), (b"n+2\0", 4)
#: Slices are taken across an axis whose voxels are this many times longer than along the others.
_MIN_THICKNESS_RATIO = 1.5
_NRRD_DOMAIN_KINDS = ("domain", "space", "time", "???", "none")
#: The signs that convert each anatomical NRRD space to RAS.
_NRRD_SPACE_SIGNS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps", "scanner-xyz"), (-1, -1, 1)),
}


def is_nifti(data: bytes) -> bool:
    """Return whether ``data`` starts as a single-file NIfTI-1 or NIfTI-2, gzipped or not."""
    if data.startswith(_GZIP_SIGNATURE):
        with suppress(zlib.error):
            data = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data[:4096], 352)
    return data.startswith(*_NIFTI_1_MAGIC) or data.startswith(*_NIFTI_2_MAGIC)


def decode_nifti(data: bytes, max_frames: int) -> DecodedFile:
    """Apply the scaling and the orientation. The fourth axis is time, and the fifth channels."""
    import nibabel
    from nibabel.arrayproxy import ArrayProxy

    if data.startswith(_GZIP_SIGNATURE):
        data = _read_bounded(gzip.GzipFile(fileobj=io.BytesIO(data)))
    image_type = nibabel.Nifti1Image if data.startswith(*_NIFTI_1_MAGIC) else nibabel.Nifti2Image
    image = image_type.from_bytes(data)
    proxy = cast(ArrayProxy, image.dataobj)  # an image from a file has not loaded its voxels
    if proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize > len(data):
        raise ValueError("the header declares more voxels than the file holds")
    voxels = np.ndarray(proxy.shape, proxy.dtype, data, proxy.offset, order="F")
    voxels = voxels.reshape(*(*voxels.shape, 1, 1, 1)[:4], -1, order="F")
    scaling = float(proxy.slope), float(proxy.inter)
    if voxels.dtype.names:
        # The scaling does not apply to RGB voxels.
        voxels, scaling = structured_to_unstructured(voxels[..., 0])[..., :3], (1, 0)
    is_oriented = image.header["sform_code"] or image.header["qform_code"]
    directions = image.affine[:3, :3] if is_oriented else None
    return _sample_slices(_orient_slices(voxels, directions), "NIfTI", max_frames, scaling)


def decode_nrrd(data: bytes, max_frames: int) -> DecodedFile:
    """Apply the orientation. An axis of a kind such as "RGB-color" or "vector" is channels."""
    import nrrd

    stream: IO[bytes] = io.BytesIO(data)
    header = nrrd.read_header(stream)
    if "data file" in header or "datafile" in header:
        raise UnreadableImageError(
            "The NRRD header names a separate data file. Save the volume as one .nrrd file."
        )
    limits.check_array_size(math.prod(map(int, header["sizes"])))
    # pynrrd would decompress without a bound.
    if header["encoding"] in ("gzip", "gz", "bzip2", "bz2"):
        unpacked = gzip.open(stream) if header["encoding"][0] == "g" else bz2.open(stream)  # noqa: SIM115
        stream, header["encoding"] = io.BytesIO(_read_bounded(unpacked)), "raw"
    voxels = nrrd.read_data(header, stream)
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * voxels.ndim)]
    vectors = header.get("space directions")
    is_spatial = [kind in _NRRD_DOMAIN_KINDS and kind != "time" for kind in kinds]
    if vectors is not None:
        is_spatial = [row is not None and not np.isnan(row).any() for row in vectors]
    spatial_axes = [axis for axis in range(voxels.ndim) if is_spatial[axis]][:3]
    other_axes = [axis for axis in range(voxels.ndim) if axis not in spatial_axes]
    # 3D Slicer writes a sequence as a "list".
    time_axes = [axis for axis in other_axes if kinds[axis] in (*_NRRD_DOMAIN_KINDS, "list")]
    channel_axes = [axis for axis in other_axes if axis not in time_axes]
    sizes = [voxels.shape[axis] for axis in spatial_axes]
    time_count = math.prod(voxels.shape[axis] for axis in time_axes)
    voxels = voxels.transpose(*spatial_axes, *time_axes, *channel_axes)
    voxels = voxels.reshape(*(*sizes, 1, 1)[:3], time_count, -1)
    if "rgba-color" in kinds:
        voxels = voxels[..., :3]
    directions = None
    signs = _NRRD_SPACE_SIGNS.get(header.get("space", "").lower())
    if signs and vectors is not None and len(spatial_axes) == 3:
        directions = (np.array([vectors[axis] for axis in spatial_axes]) * signs).T
    return _sample_slices(_orient_slices(voxels, directions), "NRRD", max_frames)


def _read_bounded(stream: io.BufferedIOBase) -> bytes:
    output = io.BytesIO()
    while block := stream.read(limits.MEGABYTE):
        output.write(block)
        limits.check_array_size(output.tell())
    return output.getvalue()


def _orient_slices(voxels: Array, directions: Array | None) -> Array:
    """Rearrange (i, j, k, time, channel) as (time, slice, row, column, channel).

    The columns of ``directions`` are the steps along i, j and k, in RAS coordinates. Slices are
    axial unless the scan was acquired in thick slices of another plane.
    """
    from nibabel import affines, orientations

    if directions is None or voxels.shape[2] == 1:
        return voxels.transpose(3, 2, 1, 0, 4)
    orientation = orientations.io_orientation(affines.from_matvec(directions))
    spacings = np.linalg.norm(directions, axis=0)[np.argsort(orientation[:, 0])]
    # In LPI order, rows and columns run from anterior, superior and the patient's right.
    voxels = orientations.apply_orientation(voxels, orientation)[::-1, ::-1, ::-1]
    slice_axis = 2
    if 1 in voxels.shape[:3]:
        slice_axis = voxels.shape.index(1)
    elif spacings.max() >= _MIN_THICKNESS_RATIO * np.median(spacings):
        slice_axis = int(spacings.argmax())
    column_axis, row_axis = (axis for axis in range(3) if axis != slice_axis)
    slices = voxels.transpose(3, slice_axis, row_axis, column_axis, 4)
    # Axial slices are numbered from inferior to superior.
    return slices[:, ::-1] if slice_axis == 2 else slices


def _sample_slices(
    slices: Array, file_type: str, max_frames: int, scaling: tuple[float, float] = (1, 0)
) -> DecodedFile:
    """Decode evenly spaced slices. Uniform ones, which pad many volumes, are skipped."""
    time_count, slice_count, height, width, channel_count = slices.shape
    limits.check_image_size(
        width, height, min(max_frames, time_count * slice_count) * channel_count
    )
    lowest, highest = (bound.reduce(slices, axis=(2, 3, 4)) for bound in (np.fmin, np.fmax))
    candidates = np.flatnonzero(lowest < highest).tolist() or [0]
    indices = [candidates[index] for index in sample_indices(len(candidates), max_frames)]
    frames = []
    for index in indices:
        pixels = slices[divmod(index, slice_count)]
        if scaling != (1, 0):
            pixels = pixels.astype(np.float64) * scaling[0] + scaling[1]
        # A copy, so that the frame does not keep the volume in memory.
        frames.append(Picture.from_array(pixels.copy()))
    return DecodedFile(frames, file_type, [i + 1 for i in indices], time_count * slice_count)
