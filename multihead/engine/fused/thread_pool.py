"""Runs a kernel's tasks on the OpenMP threads that Paddle's own products use, so that no two pools compete."""

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np

from multihead.engine import paddle, setup
from multihead.engine.fused import build
from multihead.engine.fused.kernels import attention, products, rows, weights

_KERNELS: tuple[build.Kernel, ...] = (
    *(products.product, products.transpose, attention.attend, attention.attend_backward),
    *(rows.activate, rows.times, rows.drop, rows.norm, rows.norm_backward, rows.column_sums),
    *(rows.gated, rows.rotate),
    *(weights.look_up, weights.add_rows, weights.clear, weights.squares, weights.adamw),
)
_Run = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_Tensor, _NUMBERS = paddle.Tensor, (int, float, bool)
# A thread comes back for tasks about this often. Neighbouring tasks then share a core, and so its cache.
_TURNS = 16
_loading = threading.Lock()


@functools.cache
def _engine() -> Any:
    return build.load(_KERNELS)


def _find_fork() -> int | None:
    """The address of the function that runs another on several threads."""
    for library in (Path(paddle.__file__).parent / "libs" / "libiomp5.so", "libgomp.so.1"):
        try:
            return ctypes.cast(ctypes.CDLL(str(library)).GOMP_parallel, ctypes.c_void_p).value
        except (OSError, AttributeError):
            continue
    return None


class _Memory:
    """Floats that start at a cache line's start. They grow as needed, and whoever holds the old ones keeps them."""

    def __init__(self) -> None:
        self._floats = np.empty(0, np.float32)

    def at_least(self, count: int) -> np.ndarray:
        if count > len(self._floats):
            floats = np.empty(count + count // 4 + 16, np.float32)
            self._floats = floats[-floats.ctypes.data % 64 // 4 :]
        return self._floats


class _Workspace(threading.local):
    """Each Python thread's own memory, and its calls that are waiting to run."""

    def __init__(self) -> None:
        self.scratch, self.batching = _Memory(), False
        self.clear()

    def clear(self) -> None:
        self.frames, self.most_scratch = bytearray(), 0
        self.arguments: list[tuple[Any, ...]] = []


class ThreadPool:
    """Any number of Python threads may use one pool at once."""

    def __init__(self, threads: int) -> None:
        self._fork = _find_fork()
        self._threads = threads if self._fork else 1
        self._entries, self._workspace = {}, _Workspace()
        with _loading:
            for kernel in _KERNELS:
                codes = "".join("d" if kind == numba.float64 else "Q" for kind in build.argument_types(kernel)[2:])
                address = _engine().get_function_address(f"multihead_{kernel.__name__}")
                self._entries[kernel] = address, struct.Struct("Q" * build.ARGUMENTS + codes)
            self._run = _Run(_engine().get_function_address("multihead_run"))

    @property
    def threads(self) -> int:
        return min(self._threads, setup.thread_limit() or self._threads)

    def run(self, kernel: build.Kernel, tasks: int, *arguments: Any, scratch: int = 0) -> None:
        """Tensors and arrays are passed by address, and None as no address. `scratch` counts a thread's floats."""
        (entry, layout), workspace = self._entries[kernel], self._workspace
        words = [each if type(each) in _NUMBERS else _word(each) for each in arguments]
        scratch += -scratch % 16
        threads = self.threads if tasks > 1 else 1
        grain = tasks // (_TURNS * threads) or 1
        workspace.frames += layout.pack(0, 0, 0, entry, layout.size // 8, threads, tasks, grain, scratch, *words)
        workspace.most_scratch = max(workspace.most_scratch, scratch)
        workspace.arguments.append(arguments)  # This keeps their memory alive.
        if not workspace.batching:
            self.flush()

    @contextlib.contextmanager
    def batched(self) -> Iterator[None]:
        """Holds calls back until the block ends, or until `flush`. Only kernels may read their results before then.

        Each kernel pushes the interpreter out of the cache, which makes the Python between two of them slow.
        """
        workspace = self._workspace
        workspace.batching = True
        try:
            yield
            self.flush()
        finally:
            workspace.batching = False
            workspace.clear()

    def flush(self) -> None:
        """Runs the calls that are waiting, in order, and lets other Python threads run meanwhile."""
        workspace = self._workspace
        if not workspace.frames:
            return
        frames, scratch = (
            np.frombuffer(workspace.frames, np.uint64),
            workspace.scratch.at_least(self.threads * workspace.most_scratch),
        )
        start = frames.ctypes.data
        try:
            self._run(start, start + frames.nbytes, scratch.ctypes.data, self._fork)
        finally:
            workspace.clear()


def _word(argument: Any) -> Any:
    if type(argument) is np.ndarray:
        return argument.ctypes.data
    return 0 if argument is None else argument.data_ptr() if isinstance(argument, _Tensor) else argument
