"""The `multihead` command. Results go to standard output; progress, warnings and errors to standard error."""

import gc
import os
import sys
import warnings
from typing import Any

from multihead.core.errors import MultiheadError, MultiheadWarning


def main() -> None:
    # A full collection walks all of Paddle and of the data, and start-up would bring on several that find nothing.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    from multihead.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        # JSON is UTF-8 whatever the locale, and no text of the user's should crash a report.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = _formatted
    try:
        app(prog_name="multihead")
    except MultiheadError as error:
        kind = next(base for base in type(error).__mro__ if base.__module__ == MultiheadError.__module__)
        print(f"{kind.__name__}: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _formatted(message: Any, category: type[Warning], filename: str, lineno: int, line: str | None = None) -> str:
    if issubclass(category, MultiheadWarning):
        return f"Warning: {message}\n"
    return f"{filename}:{lineno}: {category.__name__}: {message}\n"
