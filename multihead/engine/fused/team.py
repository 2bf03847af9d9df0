"""Runs a kernel's tasks on the OpenMP threads that Paddle's own products use, so that no two pools compete."""

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np

from multihead.engine import paddle
from multihead.engine.fused import build
from multihead.engine.fused.kernels import attention, products, rows, update

_KERNELS = (
    *(products.product, products.transpose, attention.attend, attention.attend_backward),
    *(rows.activate, rows.times, rows.drop, rows.norm, rows.norm_backward, rows.column_sums),
    *(update.squares, update.adamw),
)
_Frame = ctypes.c_uint64 * 32
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Fork = ctypes.CFUNCTYPE(None, _Entry, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
_Tensor, _Array = paddle.Tensor, np.ndarray
_loading = threading.Lock()


@functools.cache
def _engine() -> Any:
    return build.load(_KERNELS)


def _find_fork() -> Callable[..., None] | None:
    for library in (Path(paddle.__file__).parent / "libs" / "libiomp5.so", "libgomp.so.1"):
        try:
            return _Fork(("GOMP_parallel", ctypes.CDLL(str(library))))
        except (OSError, AttributeError):
            continue
    return None


class _Workspace(threading.local):
    """Each Python thread's own scratch memory, and its calls that are waiting to run."""

    def __init__(self) -> None:
        self.waiting: list[tuple[Any, ...]] = []
        self.holding = False
        self._floats = self._address = 0

    def reserve(self, floats: int) -> int:
        """The address, at the start of a cache line, of at least that many floats."""
        if floats > self._floats:
            self._memory = np.empty(floats + 16, np.float32)
            self._floats, self._address = floats, (self._memory.ctypes.data + 63) & -64
        return self._address


class Team:
    """Any number of Python threads may use one team at once."""

    def __init__(self, threads: int) -> None:
        self._fork = _find_fork()
        self.threads = threads if self._fork else 1
        self._entries, self._workspace = {}, _Workspace()
        with _loading:
            for kernel in _KERNELS:
                codes = "".join("d" if kind == numba.float64 else "Q" for kind in build.argument_types(kernel)[2:])
                address = _engine().get_function_address(f"multihead_{kernel.__name__}")
                self._entries[kernel] = _Entry(address), struct.Struct("Q" * build.ARGUMENTS + codes)

    def run(self, kernel: build.Kernel, tasks: int, *arguments: Any, scratch: int = 0) -> None:
        """Tensors and arrays are passed by address, and None as no address. `scratch` counts a thread's floats."""
        entry, layout = self._entries[kernel]
        words = [
            each.data_ptr() if isinstance(each, _Tensor) else each.ctypes.data if type(each) is _Array else each or 0
            for each in arguments
        ]
        scratch += -scratch % 16
        frame, own = _Frame(), self._workspace
        layout.pack_into(frame, 0, 0, 0, tasks, 0, scratch, *words)
        # The arguments go along to keep their memory alive.
        own.waiting.append((entry, frame, self.threads if tasks > 1 else 1, scratch, arguments))
        if not own.holding:
            self.finish()

    @contextlib.contextmanager
    def in_one_go(self) -> Iterator[None]:
        """Holds calls back until the block ends, or until `finish`. Only kernels may read their results before then.

        Each kernel pushes the interpreter out of the cache, which makes the Python between two of them slow.
        """
        own = self._workspace
        own.holding = True
        try:
            yield
            self.finish()
        finally:
            own.holding, own.waiting = False, []

    def finish(self) -> None:
        """Runs the calls that are waiting, in order."""
        own = self._workspace
        calls, own.waiting = own.waiting, []
        for entry, frame, threads, scratch, _ in calls:
            if scratch:
                frame[build.SCRATCH] = own.reserve(threads * scratch)
            if self._fork and threads > 1:
                self._fork(entry, frame, threads, 0)
            else:
                entry(frame)
