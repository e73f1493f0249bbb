"""JIT decorators and aligned memory allocation for the kernels."""

import math
from functools import partial

import numpy as np
from numpy.typing import DTypeLike, NDArray

from circuitc.support.jit import jit_cached, jit_internal

# The kernels allocate nothing, so they need neither reference counts nor numba's libraries.
jit_kernel = partial(jit_cached, nogil=True, skip_numba_libraries=True, _nrt=False)
jit_helper = partial(jit_internal, forceinline=True)  # so that vectors stay in registers


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Return an uninitialized array that starts on a cache line boundary."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, dtype=np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def allocate_padded_rows(row_count: int, column_count: int, dtype: DTypeLike) -> NDArray:
    """Return an uninitialized matrix whose row stride is an odd number of cache lines.

    Rows that are written together then do not compete for one cache set.
    """
    items_per_line = 64 // np.dtype(dtype).itemsize
    return allocate_aligned(
        (row_count, (-(-column_count // items_per_line) | 1) * items_per_line), dtype
    )[:, :column_count]
