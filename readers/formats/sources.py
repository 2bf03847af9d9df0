"""Tells the kinds of source apart: paths, standard input, and records in memory."""

import difflib
import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from multihead.core.errors import ConfigError, DataError, listing, unknown
from multihead.core.files import expand_path
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.formats.files import FORMATS, read_file
from multihead.readers.formats.folder import read_folder
from multihead.readers.formats.memory import read_memory
from multihead.readers.formats.request import Request


def read_records(
    source: Any,
    *,
    names: Iterable[str] = (),
    by_index: bool = False,
    notes: Notes,
    format: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoting: bool | None = None,
    keep_blank: bool = False,
    borrowed: bool = False,
) -> Iterator[Record]:
    """A source's records, in order. All formats but JSON documents are read as they are asked for.

    `names` are the column names that the caller would recognise; they tell a header from data. With `by_index`, a
    first row is data unless it plainly is a header. With `keep_blank`, a blank input is a record like any other.
    `borrowed` says that the options were chosen for another file, and yield where this one plainly differs.
    """
    if source is None:
        raise ConfigError("The reader has no data. Give it a path, a list of paths, or records in memory.")
    if format is not None and (format := format.lower()) not in FORMATS:
        raise ConfigError(unknown("format", format, FORMATS))
    delimiter = "\t" if delimiter == r"\t" else delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ConfigError(f"delimiter is {delimiter!r}, but should be one character, such as ',' or ';'.")
    known = frozenset(name.strip().lower() for name in names)
    request = Request(known, by_index, notes, format, encoding, header, delimiter, quoting, keep_blank, borrowed)
    for part in split_source(source):
        if _is_path(part):
            yield from _read_path(part, request)
        else:
            yield from read_memory(part, describe_source(part), request)


def split_source(source: Any) -> list[Any]:
    """The files of a list of paths, one by one; any other source is its own only part."""
    return list(source) if isinstance(source, list | tuple) and source and all(map(_is_path, source)) else [source]


def describe_source(source: Any) -> str:
    """The source's name in a message."""
    parts = split_source(source)
    if _is_path(parts[0]):
        return listing(("standard input" if part == "-" else os.fspath(part) for part in parts), 5)
    return "no data" if source is None else f"the {type(source).__name__} in memory"


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _read_path(source: Any, request: Request) -> Iterator[Record]:
    name = describe_source(source)
    if source == "-":
        yield from read_file(getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode()), name, request)
        return
    path = expand_path(source)
    try:
        if path.is_dir():
            yield from read_folder(path, request)
            return
        with path.open("rb") as file:
            yield from read_file(file, name, request)
    except FileNotFoundError:
        raise DataError(f"There is no file {name!r:.200}. {_advice(name, path)}") from None
    except OSError as error:
        raise DataError(f"{name:.200} cannot be read ({error.strerror}). Check the path and its permissions.") from None


def _advice(name: str, path: Path) -> str:
    if re.match(r"\w+://", name):
        return "Download the data first, and give its path."
    if not path.suffix and " " in path.name:
        return 'A string is taken for a path; give texts in memory as records: [{"text": ...}].'
    near = difflib.get_close_matches(path.name, [other.name for other in path.parent.glob("*")], n=1)
    return f"Did you mean {near[0]!r}?" if near else "Check the path."
