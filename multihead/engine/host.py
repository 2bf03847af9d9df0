"""Keeps an import from changing the process."""

import contextlib
import ctypes
import io
import logging
import os
import random
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping

_CRASH_SIGNALS = ("SIGTERM", "SIGSEGV", "SIGILL", "SIGFPE", "SIGABRT", "SIGBUS")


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
