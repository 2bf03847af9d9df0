"""Imports Paddle and tunes it for the CPU: threads, MKL's code path, and the allocator.

Whatever the user has set stands. `MULTIHEAD_CPU_SETUP=0` leaves all of it as Paddle has it.
"""

import contextlib
import ctypes
import functools
import importlib
import io
import logging
import os
import platform
import random
import signal
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from multihead.core import machine
from multihead.core.errors import ConfigError, warn

_CRASH_SIGNALS = ("SIGTERM", "SIGSEGV", "SIGILL", "SIGFPE", "SIGABRT", "SIGBUS")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MKL_AVX2, _MKL_AVX512 = "5", "7"
_AVX512 = ("avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl")
_thread_limit = ContextVar[int | None]("thread_limit", default=None)


def report() -> dict[str, Any]:
    """What was applied. A setting is None where it was left alone."""
    return dict(_applied)


def threads() -> int:
    """The number of threads that one computation uses."""
    return _applied["threads"]


def thread_limit() -> int | None:
    """What `on_threads` has set for the calling thread."""
    return _thread_limit.get()


def can_share_threads() -> bool:
    return _mkl() is not None


@contextlib.contextmanager
def on_threads(count: int | None) -> Iterator[None]:
    """Holds the kernels, and Paddle's products, to so many threads for the calling one. None changes nothing."""
    if count is None:
        yield
        return
    before, token = _mkl().MKL_Set_Num_Threads_Local(count), _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)
        _mkl().MKL_Set_Num_Threads_Local(before)


@functools.cache
def _mkl() -> Any:
    """Paddle's own copy, which only its builds for Linux on x86 have under this name."""
    library = Path(paddle.__file__).parent / "libs" / "libmklml_intel.so"
    return ctypes.CDLL(str(library)) if library.is_file() else None


def _choose_threads(tune: bool) -> tuple[int, str]:
    """The thread count, and where it came from."""
    for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        if count := machine.requested_threads(name):
            return count, name
    return (machine.cores_per_process(), "cores available") if tune else (1, "Paddle's default")


def _warn_of_single_thread() -> None:
    """Speaks up when OMP_NUM_THREADS=1 leaves cores idle, and Paddle may have set it before multihead could look."""
    cores = machine.cores_per_process()
    if "PADDLE_LOG_DIR" in os.environ:
        cause, remedy = "paddle.distributed.launch", f"Set OMP_NUM_THREADS={cores} for the launcher"
    elif machine.PADDLE_CAME_FIRST and "\0OMP_NUM_THREADS=" not in "\0" + machine.read("/proc/self/environ"):
        cause, remedy = "`import paddle`", f"Import multihead before paddle, or set OMP_NUM_THREADS={cores}"
    else:
        return
    if cores > 1:
        warn(
            f"Computing on 1 thread of {cores}, because OMP_NUM_THREADS is 1. {cause} sets that if you do not. "
            f"{remedy}. If you do want one thread, MKL_NUM_THREADS=1 turns this warning off."
        )


def _library_settings() -> dict[str, str]:
    # An idle thread spins for a millisecond, which bridges the gap between two kernels and no more.
    wanted = {} if "OMP_WAIT_POLICY" in os.environ else {"KMP_BLOCKTIME": "1"}
    if machine.is_amd_with("avx2"):
        # Paddle's MKL otherwise runs code for much older processors on anything that is not Intel's.
        wanted["MKL_DEBUG_CPU_TYPE"] = _MKL_AVX512 if machine.is_amd_with(*_AVX512) else _MKL_AVX2
    return {name: value for name, value in wanted.items() if name not in os.environ}


def _keep_freed_memory() -> bool:
    """Has glibc reuse freed tensors. It would hand them back, and each step would fault their pages in again."""
    tuned = any(name.startswith("MALLOC_") and name.endswith("_THRESHOLD_") for name in os.environ)
    if tuned or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_THRESHOLD, 1 << 30) and mallopt(_M_TRIM_THRESHOLD, 1 << 30))


def release_freed_memory() -> None:
    """Gives the system back what the allocator has kept, after work whose arrays are too large to be reused."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def _process_state_kept() -> Iterator[None]:
    """Puts back the root logger, the warning filters and the signal handlers, and drops Paddle's start-up notes."""
    root, printed = logging.getLogger(), io.StringIO()
    level, handlers = root.level, list(root.handlers)
    drawn = random.getstate()  # Paddle brings in rich, which draws from Python's generator
    try:
        with _signals_kept(), warnings.catch_warnings(), contextlib.redirect_stderr(printed):
            warnings.simplefilter("ignore")
            yield
    finally:
        random.setstate(drawn)
        root.setLevel(level)
        root.handlers[:] = handlers
        # Loggers that were made meanwhile would otherwise write into the buffer for ever.
        for logger in list(root.manager.loggerDict.values()):
            for handler in getattr(logger, "handlers", ()):
                if isinstance(handler, logging.StreamHandler) and handler.stream is printed:
                    handler.setStream(sys.stderr)
        for line in printed.getvalue().splitlines():
            if "OMP_NUM_THREADS" not in line:
                print(line, file=sys.stderr)


@contextlib.contextmanager
def _signals_kept() -> Iterator[None]:
    """Goes through C, because Python neither sees handlers that C installs nor sets any outside the main thread."""
    if os.name != "posix":
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    actions = {int(getattr(signal, name)): ctypes.create_string_buffer(512) for name in _CRASH_SIGNALS}
    for number, action in actions.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in actions.items():
            sigaction(number, action, None)


def _start() -> tuple[Any, dict[str, Any]]:
    if "paddle" not in sys.modules and find_spec("paddle") is None:
        raise ConfigError(
            "This needs Paddle, which is not installed. multihead-runtime runs only ONNX exports. To train, to export "
            "or to open a run, install multihead in its place."
        )
    tune = not machine.switched_off("MULTIHEAD_CPU_SETUP")
    imported_before = "paddle" in sys.modules
    if tune and imported_before and not machine.OMP_THREADS_WERE_SET and os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]  # Paddle's default, which child processes should not inherit either
    count, source = _choose_threads(tune)
    settings = _library_settings() if tune else {}
    with machine.temporary_environ({**settings, "OMP_NUM_THREADS": str(count)}):
        with _process_state_kept():
            module = importlib.import_module("paddle")
        if tune:
            module.base.core.set_num_threads(count)
        # MKL and OpenMP read their variables at the first product.
        with module.device.device_guard("cpu"):  # any op would otherwise open card 0, wherever its tensors are
            square = module.zeros([64, 64], "float32")
            module.matmul(square, square)
    if not imported_before and os.environ.get("CUSTOM_DEVICE_ROOT") == "":
        del os.environ["CUSTOM_DEVICE_ROOT"]
    if tune and (count, source) == (1, "OMP_NUM_THREADS") and module.get_device() == "cpu":
        _warn_of_single_thread()
    return module, {
        "tuned": tune,
        "threads": count,
        "threads_from": source,
        "mkl_cpu_type": settings.get("MKL_DEBUG_CPU_TYPE"),
        "kmp_blocktime": settings.get("KMP_BLOCKTIME"),
        "allocator": "keeps freed memory" if tune and _keep_freed_memory() else None,
        "paddle_imported_first": imported_before,
    }


paddle: Any
paddle, _applied = _start()
