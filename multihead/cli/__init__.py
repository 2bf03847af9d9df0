"""The `multihead` command. Results go to standard output; progress, warnings and errors to standard error."""

import gc
import os
import sys
import warnings
from typing import Any

from multihead.core.errors import MultiheadError, MultiheadWarning
from multihead.core.files import NO_ROOM, remedy_for
from multihead.core.printable import printable


def main() -> None:
    # A full collection walks all of Paddle and of the data, and start-up would bring on several that find nothing.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    from multihead.cli.app import app

    for stream in (sys.stdout, sys.stderr):
        # JSON is UTF-8 whatever the locale, and no text of the user's should crash a report.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = _formatted
    try:
        try:
            app(prog_name="multihead")
        finally:
            sys.stdout.flush()
    except MultiheadError as error:
        kind = next(base for base in type(error).__mro__ if base.__module__ == MultiheadError.__module__)
        print(f"{kind.__name__}: {error}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        _drop_output()
        sys.exit(1)
    except OSError as error:
        if error.errno is None:  # not the system's refusal, but a library's own failure
            raise
        _drop_output()
        print(printable(f"Error: {_explained(error)}"), file=sys.stderr)
        sys.exit(2)


def _drop_output() -> None:
    """Python would try once more to write what is left, and complain of it as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explained(error: OSError) -> str:
    """The system does not say which write found no room. Files that are kept have errors of their own."""
    cause = f"{error.strerror}. {remedy_for(error)}"
    if error.filename is not None:
        return f"Cannot use {error.filename}: {cause}"
    return f"Could not write to standard output or a temporary file: {cause}" if error.errno in NO_ROOM else cause


def _formatted(message: Any, category: type[Warning], filename: str, lineno: int, line: str | None = None) -> str:
    origin = "Warning" if issubclass(category, MultiheadWarning) else f"{filename}:{lineno}: {category.__name__}"
    return printable(f"{origin}: {message}\n")
