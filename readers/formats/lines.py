"""Bytes become numbered lines, with a way to look ahead that works on pipes too."""

import codecs
import gzip
import io
import re
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self

from multihead.core.errors import ConfigError, DataError
from multihead.readers.formats.options import MAX_BYTES, ReadOptions, adapt_to_file, is_too_large, too_large

SAMPLE_LINES = 200
BLOCK = 1 << 19
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
# Files that were joined end to end have a byte-order mark at each start. One that fills a cell is a word.
_INNER_MARK = re.compile(r"\A\ufeff++(?![ \t])")


class PeekableStream(io.RawIOBase):
    """A stream whose `head` can be looked at before it is read. Closing it leaves the original open."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.packed = isinstance(stream, gzip.GzipFile)
        self.head: bytes = stream.read(1 << 16)
        self._unread = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._unread.readinto(buffer) or self._stream.readinto(buffer)


@contextmanager
def unpacked(file: IO[bytes], name: str) -> Iterator[PeekableStream]:
    """A file's content, whether or not it is gzipped."""
    try:
        stream = PeekableStream(file)
        yield PeekableStream(gzip.GzipFile(fileobj=stream)) if stream.head.startswith(b"\x1f\x8b") else stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{name} is a damaged gzip file ({error}). Fetch or pack it again.") from None


class LineReader:
    """Lines with their endings. `number` is that of the last one taken."""

    def __init__(self, stream: PeekableStream, name: str, encoding: str | None) -> None:
        self.name = name
        self.number = 0
        self._ahead: deque[str] = deque()
        head = stream.head
        self._encoding = next((codec for mark, codec in _MARKS.items() if head.startswith(mark)), encoding or "utf-8")
        if self._encoding == "utf-8" and head.count(0) > len(head) / 10:
            raise self._undecodable(1)
        # A stray carriage return inside a text must not make two inputs of it.
        newline = "" if head.count(b"\r") > 2 * head.count(b"\n") else "\n"
        try:
            # Bad bytes are let through, so that they can be refused with the number of their line.
            self._text = io.TextIOWrapper(io.BufferedReader(stream), self._encoding, "surrogateescape", newline)
        except LookupError:
            raise ConfigError(f"Unknown encoding {encoding!r}. Give a name such as utf-8, cp1252 or gbk.") from None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._ahead.popleft() if self._ahead else self._read()
        if not line:
            raise StopIteration
        self.number += 1
        if is_too_large(line):
            raise too_large(self.where)
        return line

    @property
    def where(self) -> str:
        return f"{self.name}, line {self.number}"

    def peek(self, count: int = SAMPLE_LINES) -> list[str]:
        """The next lines, which stay to be taken. There are fewer at the end, or once they exceed a record's size.

        Only the start of a line over the limit is shown, since splitting all of it into cells would take long.
        """
        size = sum(map(len, self._ahead))
        while len(self._ahead) < count and size <= MAX_BYTES and (line := self._read()):
            self._ahead.append(line)
            size += len(line)
        return [line[:1000] if is_too_large(line) else line for line in islice(self._ahead, count)]

    def blocks(self) -> Iterator[str]:
        """All that is left, in blocks that take no notice of its lines."""
        block = "".join(self._ahead)
        self._ahead.clear()
        while block := block or self._read(BLOCK):
            self.number += block.count("\n")
            yield block
            block = ""

    def _read(self, size: int | None = None) -> str:
        """A line, or `size` characters."""
        try:
            line = self._text.read(size) if size else self._text.readline(MAX_BYTES + 1)
        except UnicodeError:
            raise self._undecodable(self.number + len(self._ahead) + 1, " or later") from None
        if line.isascii():
            return line
        if bad := _UNDECODED.search(line):
            raise self._undecodable(self.number + len(self._ahead) + 1 + line.count("\n", 0, bad.start()))
        return line if size or len(line) > MAX_BYTES else _INNER_MARK.sub("", line)

    def _undecodable(self, number: int, doubt: str = "") -> DataError:
        return DataError(
            f"{self.name}, line {number}{doubt}: this is not {self._encoding.removesuffix('-sig').upper()} text. "
            "Save the file as UTF-8, or set `encoding` to its own, such as cp1252, gbk or utf-16-le."
        )


def read_lines(path: Path, options: ReadOptions) -> list[str]:
    """The lines of a file that is one record's text, with their ends as they are."""
    lines, size = [], 0
    if not path.is_file():
        raise DataError(f"{path} is a broken link, or not a plain file. Mend it or remove it.")
    with path.open("rb") as file, unpacked(file, str(path)) as stream:
        encoding = (adapt_to_file(options, "", stream.head) if options.borrowed else options).encoding
        for line in LineReader(stream, str(path), encoding):
            lines.append(line)
            if (size := size + len(line)) > MAX_BYTES:
                raise too_large(str(path), "The whole file is one text, so split it.")
    return lines
