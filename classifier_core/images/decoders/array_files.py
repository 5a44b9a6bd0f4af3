"""Load the variables of NumPy and MATLAB files, without pickle and within the size limit."""

import io
import math
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from classifier_core import limits
from classifier_core.arrays import Array
from classifier_core.errors import UnreadableImageError
from classifier_core.images.decoders.mat_elements import HEADER_SIZE, unpack_elements

ARRAY_FILE_TYPES = ("NumPy", "MATLAB")

_NPY_SIGNATURE = b"\x93NUMPY"
_ZIP_NAME_LENGTH_OFFSET, _ZIP_NAME_OFFSET = 26, 30
_HDF5_SIGNATURE = (b"\x89HDF", 512)


def detect_array_type(data: bytes) -> str | None:
    """Return "NumPy" for .npy and .npz content, "MATLAB" for a MAT-file, and otherwise None."""
    if data.startswith(b"PK\x03\x04"):
        length = int.from_bytes(data[_ZIP_NAME_LENGTH_OFFSET:][:2], "little")
        return "NumPy" if data.endswith(b".npy", 0, _ZIP_NAME_OFFSET + length) else None
    if data.startswith(_NPY_SIGNATURE):
        return "NumPy"
    is_matlab = data.startswith(b"MATLAB ") and data[126:HEADER_SIZE] in (b"IM", b"MI")
    return "MATLAB" if is_matlab else None


def load_variables(data: bytes) -> dict[str, Array]:
    """Return the numeric and text arrays of a file by name. The array of a .npy file is "".

    The fields of a MATLAB struct are variables of their own, and axes have MATLAB's order.
    """
    if data.startswith(_NPY_SIGNATURE):
        return {"": _read_npy(io.BytesIO(data), len(data))}
    if data.startswith(b"PK"):
        return _load_npz(data)
    if data.startswith(*_HDF5_SIGNATURE):
        return _load_hdf5_mat(data)
    return _load_level_5_mat(data)


def _read_npy(stream: IO[bytes], size: int) -> Array:
    npy = np.lib.format
    is_version_1 = npy.read_magic(stream)[0] == 1
    shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        raise UnreadableImageError(
            "It holds pickled Python objects, which are not safe to load. "
            "Save arrays of numbers or strings only."
        )
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError("the header declares more values than the file holds")
    stream.seek(0)
    return npy.read_array(stream)


def _load_npz(data: bytes) -> dict[str, Array]:
    variables = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [info for info in archive.infolist() if info.filename.endswith(".npy")]
        limits.check_array_size(sum(info.file_size for info in members))
        for info in members:
            with archive.open(info) as stream:
                variables[info.filename.removesuffix(".npy")] = _read_npy(stream, info.file_size)
    return variables


def _load_level_5_mat(data: bytes) -> dict[str, Array]:
    from scipy.io import loadmat

    with warnings.catch_warnings(action="ignore"):
        variables = loadmat(io.BytesIO(unpack_elements(data)), simplify_cells=True)
    return dict(_flatten_structs({k: v for k, v in variables.items() if not k.startswith("__")}))


def _flatten_structs(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten_structs(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray | np.generic | str | int | float):
            array = np.asarray(value)
            if array.dtype.hasobject and len({np.shape(cell) for cell in array.flat}) == 1:
                # A cell array of strings, or of images of one size.
                array = np.array(array.tolist())
            if not array.dtype.hasobject:
                yield prefix + name, array


def _load_hdf5_mat(data: bytes) -> dict[str, Array]:
    import h5py

    datasets = {}

    def collect_dataset(name: str, node: Any) -> None:
        # External and virtual datasets would be read from other files on this machine.
        is_stored = isinstance(node, h5py.Dataset) and not (node.external or node.is_virtual)
        if is_stored and not name.startswith("#") and not node.attrs.get("MATLAB_empty"):
            datasets[name] = node

    def read_dataset(node: Any) -> Array:
        # MATLAB is column-major, and stores text as UTF-16 code units.
        array = np.asarray(node[()]).T
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
        return array

    with h5py.File(io.BytesIO(data), "r") as file:
        file.visititems(collect_dataset)
        limits.check_array_size(sum(node.nbytes for node in datasets.values()))
        return {
            name: read_dataset(node).squeeze()
            for name, node in datasets.items()
            if node.dtype.kind in "buif"
        }
