"""Set how much freed memory glibc's allocator keeps. Other allocators are left as they are."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MEBIBYTE = 2**20


def limit_retained_memory() -> None:
    """Return freed image buffers to the system. By default each thread may retain 64 MiB."""
    _set_thresholds(trim_bytes=4 * _MEBIBYTE, mmap_bytes=4 * _MEBIBYTE)


def retain_freed_memory() -> None:
    """Keep each batch's arrays for the next: mapping them again takes a tenth of the time."""
    _set_thresholds(trim_bytes=64 * _MEBIBYTE, mmap_bytes=32 * _MEBIBYTE)


def _set_thresholds(trim_bytes: int, mmap_bytes: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, trim_bytes)
        mallopt(_M_MMAP_THRESHOLD, mmap_bytes)
