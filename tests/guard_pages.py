"""Arrays beside memory that cannot be touched, so that a stray load or store is a crash."""

import ctypes
import mmap
import sys

import numpy as np


def beside_unreadable_page(array, at_end):
    """The same strides and values, with such a page just after their last byte or just before their first."""
    if sys.platform == "win32" or not array.size:
        return array
    low, high = np.lib.array_utils.byte_bounds(array)
    size = (high - low) // mmap.PAGESIZE * mmap.PAGESIZE + 3 * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    for page in (0, size - mmap.PAGESIZE):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + page), mmap.PAGESIZE, 0) == 0
    start = size - mmap.PAGESIZE - (high - low) if at_end else mmap.PAGESIZE
    moved = np.ndarray(array.shape, array.dtype, memory, start + array.ctypes.data - low, array.strides)
    moved[...] = array
    return moved
