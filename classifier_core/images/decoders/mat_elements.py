"""Unpack and validate the elements of a Level 5 MAT-file before SciPy parses them.

SciPy's compiled reader trusts the type codes, so one damaged byte can crash the process.
"""

import math
import struct
import zlib
from collections.abc import Iterator

from classifier_core import limits

HEADER_SIZE = 128

_TAG_SIZE = 8
_MATRIX, _COMPRESSED = 14, 15
_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
#: Array classes: cell, struct and object; sparse; and char, sparse and the numeric ones.
_CONTAINER_CLASSES, _SPARSE_CLASS, _VALUE_CLASSES = (1, 2, 3), 5, range(4, 16)
#: A table or a string object, which has no dimensions.
_OPAQUE_CLASS = 17
_COMPLEX_FLAG = 0x800
_MAX_DEPTH = 32


def unpack_elements(data: bytes) -> bytes:
    """Return ``data`` without compression, or raise ValueError if its structure is invalid."""
    byte_order = "<" if data[HEADER_SIZE - 2 : HEADER_SIZE] == b"IM" else ">"
    parts: list[bytes | memoryview] = [data[:HEADER_SIZE]]
    total_size = 0
    for data_type, content in _iterate_elements(memoryview(data)[HEADER_SIZE:], byte_order):
        if data_type == _COMPRESSED:
            tag = zlib.decompressobj().decompress(content[:4096], _TAG_SIZE)
            data_type, size = struct.unpack(f"{byte_order}II", tag)
            limits.check_array_size(total_size + size)
            decompressor = zlib.decompressobj()
            content = memoryview(decompressor.decompress(content, size + 2 * _TAG_SIZE))[_TAG_SIZE:]
            if not decompressor.eof:
                raise ValueError("a compressed variable does not end where its tag says")
        if data_type != _MATRIX:
            raise ValueError("a variable is not a matrix")
        total_size += len(content)
        _check_matrix(content, byte_order, depth=1)
        parts += [struct.pack(f"{byte_order}II", _MATRIX, len(content)), content]
    return b"".join(parts)


def _iterate_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(data):
        data_type, size = struct.unpack_from(f"{byte_order}II", data, offset)
        start = offset + _TAG_SIZE
        if data_type >> 16:
            # Up to four bytes are stored inside the tag.
            yield data_type & 0xFFFF, data[start - 4 : start][: data_type >> 16]
            offset = start
        elif start + size > len(data):
            raise ValueError("an element is longer than its parent")
        else:
            yield data_type, data[start : start + size]
            offset = start + size + (0 if data_type == _COMPRESSED else -size % _TAG_SIZE)


def _check_matrix(content: memoryview, byte_order: str, depth: int) -> None:
    elements = list(_iterate_elements(content, byte_order))
    if not elements:
        return
    # The flags, the dimensions and the name come first.
    flags, _ = struct.unpack(f"{byte_order}II", elements[0][1])
    array_class = flags & 0xFF
    matrices = [child for data_type, child in elements if data_type == _MATRIX]
    is_valid = depth <= _MAX_DEPTH and {t for t, _ in elements} <= {_MATRIX, *_VALUE_TYPES}
    sides = (
        [side for (side,) in struct.iter_unpack(f"{byte_order}I", elements[1][1])]
        if array_class < _OPAQUE_CLASS
        else [1, 1]
    )
    is_valid &= len(sides) >= 2
    if array_class in _VALUE_CLASSES:
        part_count = (3 if array_class == _SPARSE_CLASS else 1) + bool(flags & _COMPLEX_FLAG)
        is_valid &= not matrices and len(elements) == 3 + part_count
    elif array_class in _CONTAINER_CLASSES:
        is_valid &= math.prod(sides) <= max(1, len(matrices))
    if not is_valid:
        raise ValueError("the elements of a matrix do not fit its class")
    for matrix in matrices:
        _check_matrix(matrix, byte_order, depth + 1)
