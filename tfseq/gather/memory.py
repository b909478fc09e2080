"""Memory for a block's large outputs.

The system clears every new page, which takes about as long as filling it with features. So the
memory of a block that nobody holds any more is used for a later one.
"""

import math
import weakref
from collections import deque

import numpy as np
import numpy.typing as npt

from tfseq.arrays import Array
from tfseq.gather.block import BLOCK_BYTES

# TensorFlow takes over an array whose address is a multiple of this, and copies any other.
_TENSOR_ALIGNMENT = 64

# An output of a size in between gets a slab. The pages that it leaves untouched cost nothing.
_LEAST_SLAB_USE = BLOCK_BYTES // 2
_SLAB_BYTES = 2 * BLOCK_BYTES

_spare_slabs: deque[Array] = deque(maxlen=4)


def empty_output(shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    """Like `np.empty`, but TensorFlow need not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize + _TENSOR_ALIGNMENT
    memory = _lent_slab() if _LEAST_SLAB_USE <= size <= _SLAB_BYTES else np.empty(size, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _TENSOR_ALIGNMENT)


def _lent_slab() -> Array:
    """Bytes that become spare once the result and every view or tensor of it are gone."""
    try:
        slab = _spare_slabs.pop()
    except IndexError:
        slab = np.empty(_SLAB_BYTES, np.uint8)
    # Views of a plain view would refer to the slab itself. Views of this one keep it alive.
    loan = np.frombuffer(slab.data, np.uint8)
    weakref.finalize(loan, _spare_slabs.append, slab)
    return loan
