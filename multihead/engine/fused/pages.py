"""Large tensors that are mostly zeros, in memory straight from the system.

A page that was never written takes no memory, and reading it hardly any time: all such pages are one page of zeros.
"""

import contextlib
import math
import mmap
import weakref
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from multihead.engine import paddle

_LEAST = 2**18


def is_large(shape: Sequence[int]) -> bool:
    return math.prod(shape) >= _LEAST and hasattr(mmap, "MAP_PRIVATE")


def zeros(shape: Sequence[int]) -> paddle.Tensor:
    return _tensor(np.frombuffer(_fresh(math.prod(shape)), np.float32), shape)


class PagePool:
    """Lends the same pages again once no tensor holds them, which spares the system mapping them on every step."""

    def __init__(self) -> None:
        self._free: defaultdict[int, list[mmap.mmap]] = defaultdict(list)

    def take(self, shape: Sequence[int]) -> paddle.Tensor:
        """A tensor with whatever its last user left in it."""
        size = math.prod(shape)
        free = self._free[size]
        try:
            pages = free.pop()
        except IndexError:
            pages = _fresh(size)
        array = np.frombuffer(pages, np.float32)
        weakref.finalize(array, free.append, pages).atexit = False
        return _tensor(array, shape)


def _fresh(size: int) -> mmap.mmap:
    pages = mmap.mmap(-1, 4 * size, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # With huge pages, one row would take two megabytes.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return pages


def _tensor(array: np.ndarray, shape: Sequence[int]) -> paddle.Tensor:
    """It shares the array's memory, and keeps the array alive."""
    tensor = paddle._C_ops.empty([0], paddle.float32, paddle.CPUPlace())  # `paddle.Tensor` leaks a string a call.
    tensor.get_tensor().set(array.reshape(shape), paddle.CPUPlace(), zero_copy=True)
    return tensor
