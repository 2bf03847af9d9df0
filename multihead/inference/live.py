"""Standard input that comes a line at a time, from a person or from a program that waits for each answer.

A file's format is told from its first 200 lines, which such a writer would never send. So its first line decides
between texts and JSON records, and nothing is read ahead.
"""

import os
import select
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.formats import describe_source
from multihead.readers.formats.annotations.rows import as_plain_records
from multihead.readers.formats.json_files import is_json, parse_values
from multihead.readers.formats.lines import LineReader, PeekableStream
from multihead.readers.formats.memory import to_record
from multihead.readers.formats.options import EMPTY_ROWS, ReadOptions

_PAUSE_SECONDS = 0.2


class LiveInput:
    """`options` are the arguments of `read_records`."""

    def __init__(self, stream: Any, options: Mapping[str, Any]) -> None:
        self._stream = stream
        self._options = options
        self._received = self._taken = 0

    @classmethod
    def of_stdin(cls, options: Mapping[str, Any]) -> "LiveInput | None":
        """None for a file, for a pipe that is flowing or closed, and for a format that needs more than one line."""
        stream = getattr(sys.stdin, "buffer", None)
        options = {**options, "format": None, "header": None, "delimiter": None} if options["borrowed"] else options
        by_line = options.get("format") in (None, "lines", "jsonl") and not options.get("header")
        if not hasattr(stream, "peek") or stream is None or not by_line or options.get("delimiter"):
            return None
        if stream.isatty():
            return cls(stream, options)
        first = stream.peek()
        if not first.endswith(b"\n") or _has_more(stream, _PAUSE_SECONDS):
            return None
        plain = options.get("format") or _is_plain(first.decode(errors="replace").splitlines(), options["names"])
        return cls(stream, options) if plain else None

    def waiting(self) -> bool:
        """Whether every line that has come has been taken."""
        return self._taken >= self._received and (self._stream.isatty() or not _has_more(self._stream, 0))

    def records(self, notes: Notes) -> Iterator[Record]:
        stream, kind = PeekableStream(self), self._options.get("format")
        if not stream.head:
            return
        lines = LineReader(stream, describe_source("-"), self._options.get("encoding"))
        for line in lines:
            self._taken = lines.number
            kind = kind or ("jsonl" if line.lstrip().startswith("{") and is_json(line) else "lines")
            if kind == "lines":
                yield Record({"text": line.rstrip("\r\n")}, ("text",), lines.where)
                continue
            notes.add(EMPTY_ROWS, lines.where, int(line.isspace()))
            for value in parse_values(line, lines.name, lines.number, notes):
                yield from as_plain_records(iter([to_record(value, lines.where)]), ReadOptions(notes, keep_blank=True))

    def read(self, size: int) -> bytes:
        """What has come, without waiting for `size` bytes."""
        data = self._stream.read1(size)
        self._received += data.count(b"\n")
        return bytes(data)

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _has_more(stream: Any, seconds: float) -> bool:
    """The end of the input counts too. Windows cannot tell for a pipe."""
    return os.name != "posix" or bool(select.select([stream], [], [], seconds)[0])


def _is_plain(lines: list[str], names: set[str]) -> bool:
    """Whether these can only be texts or JSON records, and not the start of a table, CoNLL or a JSON document."""
    first = lines[0].strip().lstrip("\ufeff")
    if first.startswith("{") or first == "[" or first.startswith(("[{", '["')):
        return first.startswith("{") and is_json(first)
    known = {name.lower() for name in names}
    cells = [cell.strip(' "').lower() for cell in first.replace(";", ",").replace("|", ",").split(",")]
    is_header = len(cells) > 1 and not known.isdisjoint(cells)
    return not is_header and not first.startswith("-DOCSTART-") and not any("\t" in line for line in lines)
