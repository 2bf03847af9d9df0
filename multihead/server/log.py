"""The server's log, which no number of requests can flood."""

import logging
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from multihead.core.errors import MultiheadWarning
from multihead.core.printable import printable

MAX_KINDS = 100
LOG = logging.getLogger("multihead.server")


class _Sparing(logging.Handler):
    """Writes the 1st, 10th, 100th and so on of each kind of message."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._counts: Counter[object] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        kind: object = getattr(record, "kind", (record.pathname, record.lineno))
        if kind not in self._counts and len(self._counts) >= MAX_KINDS:
            kind = "all others"
        self._counts[kind] += 1
        count = self._counts[kind]
        if str(count).rstrip("0") == "1":
            repeats = f" ({count:,} like it so far)" if count > 1 else ""
            line = f"{record.levelname.capitalize()}{repeats}: {self.format(record)}"
            print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def sparing_log() -> Iterator[None]:
    """While it lasts, Python's warnings and the server's own messages go sparingly to standard error."""
    handler, loggers = _Sparing(), [LOG, logging.getLogger("uvicorn"), logging.getLogger("asyncio")]
    before = [logger.propagate for logger in loggers]
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        # The default action would remember every distinct message for ever.
        with warnings.catch_warnings(action="always", append=True):
            warnings.showwarning = _show
            yield
    finally:
        for logger, propagate in zip(loggers, before, strict=True):
            logger.removeHandler(handler)
            logger.propagate = propagate


def _show(
    message: Any, category: type[Warning], filename: str, lineno: int, file: Any = None, line: Any = None
) -> None:
    if issubclass(category, MultiheadWarning):
        # A note ends with a place in the shared pass, which is no place in anybody's request.
        text = re.sub(r" \([^()]*\binput \d+\)\.$", ".", str(message))
        LOG.warning("%s", text, extra={"kind": re.sub(r"\d+", "", text[:200])})
    else:
        LOG.warning("%s:%s: %s: %s", filename, lineno, category.__name__, message, extra={"kind": (filename, lineno)})
