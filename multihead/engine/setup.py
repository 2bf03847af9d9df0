"""Imports Paddle and tunes it for the CPU: threads, MKL's code path, and the allocator.

Whatever the user has set stands. `MULTIHEAD_CPU_SETUP=0` leaves all of it as Paddle has it.
"""

import contextlib
import ctypes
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
from typing import Any

from multihead.core import machine
from multihead.core.machine import Launch

_CRASH_SIGNALS = ("SIGTERM", "SIGSEGV", "SIGILL", "SIGFPE", "SIGABRT", "SIGBUS")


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


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def report() -> dict[str, Any]:
    """What was applied. A setting is None where it was left alone."""
    return dict(_applied)


def threads() -> int:
    """The number of threads that one computation uses."""
    return _applied["threads"]


def _asked_threads() -> tuple[int, str] | None:
    """The user's own thread count, and the variable that gave it."""
    for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "").split(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return int(value), name
    return None


def _paddle_wrote_threads() -> bool:
    """Whether OMP_NUM_THREADS is only the 1 that an earlier `import paddle` put there.

    The environment keeps the order in which it was written, and that import sets CUSTOM_DEVICE_ROOT first.
    `paddle.distributed.launch` makes that import too, and hands its environment down.
    """
    launched = "PADDLE_LOG_DIR" in os.environ
    if not (launched or "paddle" in sys.modules) or os.environ.get("OMP_NUM_THREADS") != "1":
        return False
    inherited = not launched and "\0OMP_NUM_THREADS=" in "\0" + machine.read("/proc/self/environ")
    names = list(os.environ)
    return not inherited and "CUSTOM_DEVICE_ROOT" in names[: names.index("OMP_NUM_THREADS")]


def _library_settings() -> dict[str, str]:
    # An idle thread spins for a millisecond, which bridges the gap between two kernels and no more.
    wanted = {} if "OMP_WAIT_POLICY" in os.environ else {"KMP_BLOCKTIME": "1"}
    if machine.is_amd_with_avx2():
        # Paddle's MKL otherwise runs code for much older processors on anything that is not Intel's.
        wanted["MKL_DEBUG_CPU_TYPE"] = "5"
    return {name: value for name, value in wanted.items() if name not in os.environ}


def _keep_freed_memory() -> bool:
    """Has glibc reuse freed tensors. It would hand them back, and each step would fault their pages in again."""
    tuned = any(name.startswith("MALLOC_") and name.endswith("_THRESHOLD_") for name in os.environ)
    if tuned or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    return bool(mallopt(_M_MMAP_THRESHOLD, 1 << 30) and mallopt(_M_TRIM_THRESHOLD, 1 << 30))


def _start() -> tuple[Any, dict[str, Any]]:
    tune = not machine.switched_off("MULTIHEAD_CPU_SETUP")
    if tune and _paddle_wrote_threads():
        del os.environ["OMP_NUM_THREADS"]
    share = max(1, machine.cores() // Launch.from_environ().local_size)
    count, source = _asked_threads() or ((share, "cores available") if tune else (1, "Paddle's default"))
    settings = _library_settings() if tune else {}
    imported_before = "paddle" in sys.modules
    with machine.temporary_environ({**settings, "OMP_NUM_THREADS": str(count)}):
        with _process_state_kept():
            module = importlib.import_module("paddle")
        if tune:
            module.base.core.set_num_threads(count)
        # MKL and OpenMP read their variables at the first product.
        square = module.to_tensor([[0.0] * 64] * 64, dtype="float32", place=module.CPUPlace())
        module.matmul(square, square)
    if not imported_before and os.environ.get("CUSTOM_DEVICE_ROOT") == "":
        del os.environ["CUSTOM_DEVICE_ROOT"]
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
