"""What the machine offers this process, and how to keep an import from changing the process."""

import contextlib
import ctypes
import io
import logging
import math
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

_CRASH_SIGNALS = ("SIGTERM", "SIGSEGV", "SIGILL", "SIGFPE", "SIGABRT", "SIGBUS")


def read(path: str | Path) -> str:
    """The text of a file of the kernel's, or nothing on a system that lacks it."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def switched_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("0", "false", "no", "off")


def cores() -> int:
    """The physical cores that this process may run on, within its container's quota."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    physical = {read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in allowed}
    return max(1, int(min(len(physical), quota())))


def quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The cores' worth of time that the tightest control group above this process allows."""
    groups = [Path(line.split(":", 2)[-1].lstrip("/")) for line in read(membership).splitlines()]
    least = math.inf
    for group in {Path(), *groups, *(parent for own in groups for parent in own.parents)}:
        version_1 = [read(root / "cpu" / group / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
        limit = read(root / group / "cpu.max").split() or version_1
        if len(limit) == 2 and all(part.isdigit() for part in limit):
            least = min(least, int(limit[0]) / int(limit[1]))
    return least


def is_amd_with_avx2() -> bool:
    words = read("/proc/cpuinfo").split("\n\n")[0].split()
    return "AuthenticAMD" in words and "avx2" in words


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Sets variables for a library that reads them as it starts, so that child processes do not inherit them."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Puts back the root logger, the warning filters and the signal handlers, and drops Paddle's start-up notes."""
    root, printed = logging.getLogger(), io.StringIO()
    level, handlers = root.level, list(root.handlers)
    try:
        with _signals_kept(), warnings.catch_warnings(), contextlib.redirect_stderr(printed):
            warnings.simplefilter("ignore")
            yield
    finally:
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
