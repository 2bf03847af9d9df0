"""Where hooks send their numbers."""

import sys
from typing import Any, Protocol

from multihead.core.errors import ConfigError


class MetricLogger(Protocol):
    def log_metric(self, name: str, value: float, *, global_step: int) -> None: ...


class StderrLogger:
    def log_metric(self, name: str, value: float, *, global_step: int) -> None:
        say(f"step {global_step}: {name} {value:.1f}")


def checked_logger(given: Any) -> MetricLogger:
    if given is None:
        return StderrLogger()
    if isinstance(given, type) or not callable(getattr(given, "log_metric", None)):
        raise ConfigError(
            f"metric_logger is {given!r:.60}. Give an object with a method log_metric(name, value, global_step=...)."
        )
    return given


def say(line: str) -> None:
    """On a terminal the line takes the progress bar's place, and the bar is drawn anew below it."""
    erase = "\r\x1b[2K" if sys.stderr.isatty() else ""
    sys.stderr.write(f"{erase}{line}\n")
    sys.stderr.flush()
