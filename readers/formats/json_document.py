"""Reads the text of a JSON document, and refuses a record over the limit before more than that of it is in memory.

The document itself may be of any size, and so may the parts that hold its records: a wrapped array, a column, and
SQuAD's articles and their lists of paragraphs.
"""

import json
import re
from contextlib import suppress
from typing import Any

from multihead.core.errors import DataError
from multihead.readers.formats.lines import BLOCK, LineReader
from multihead.readers.formats.options import MAX_BYTES, ReadOptions, too_large

# The keys that lead to a value, with None for an item of an array.
Place = tuple[str | None, ...]

_GAP = re.compile(r"[\s\ufeff,:]*")
_SINGLE_WORDS = re.compile(r'\[(\s*"[^\s"]*"\s*,){100}')
# Only the extent of a number matters here, and `int` refuses a long one.
_DECODER = json.JSONDecoder(parse_int=len, strict=False)


def read_document(lines: LineReader, options: ReadOptions) -> str:
    """The whole text, or if it is not valid JSON, enough of it for a parser to say why."""
    scanner = _Scanner(lines, options)
    with suppress(json.JSONDecodeError, RecursionError):
        while scanner.next_mark() and not scanner.rest_is_small():
            scanner.take(())
    return "".join([*scanner.passed, scanner.window])


class _Scanner:
    """`window` reaches more than the limit past the place `_at`, unless the file ends sooner."""

    def __init__(self, lines: LineReader, options: ReadOptions) -> None:
        self._blocks, self._name, self._options = lines.blocks(), lines.name, options
        self.passed: list[str] = []
        self.window = ""
        self._at = self._start = 0

    def rest_is_small(self) -> bool:
        return len(self.window) - self._at <= MAX_BYTES

    def next_mark(self) -> str:
        """Moves on to the next value or closing bracket, and gives its first character; none at the file's end."""
        self._fill()
        end = _GAP.match(self.window, self._at).end()  # type: ignore[union-attr]
        if end - self._at > MAX_BYTES:
            raise self._refusal()
        self._at = end
        self._fill()
        return self.window[self._at : self._at + 1]

    def take(self, place: Place | None) -> Any:
        """Moves past a value, and gives it if it is within the limit. A key has no `place`."""
        try:
            value, end = _DECODER.raw_decode(self.window, self._at)
        except json.JSONDecodeError as error:
            value, end = None, len(self.window) if error.msg.startswith("Unterminated") else error.pos
            if end - self._at <= MAX_BYTES:
                raise
        if end - self._at <= MAX_BYTES:
            if place in ((), (None,)) and type(value) in (int, float):
                raise DataError(f"{self._where()}: a number is not a record. Give objects with named values.")
            self._at = end
            return value
        if place is None or not self._holds_records(place):
            raise self._refusal()
        return self._take_members(place)

    def _holds_records(self, place: Place) -> bool:
        opening = self.window[self._at]
        match place:
            case ("words" | "tokens",) if _SINGLE_WORDS.match(self.window, self._at):
                return False
            case () | (str(),) | (None, "paragraphs") | (_, None, "paragraphs"):
                return opening in "[{"
            case (None,) | (_, None):
                return opening == "{" and self.window.find('"paragraphs"', self._at) >= 0
        return False

    def _take_members(self, place: Place) -> None:
        """An object with a plain value under a column's name is itself a record, and so all of it counts."""
        is_object, is_record, size = self.window[self._at] == "{", False, 0
        is_column = len(place) == 1 and place != (None,)
        self._at += 1
        while self.next_mark() not in ("]", "}", ""):
            start = self._start + self._at
            key = str(self.take(None)) if is_object else None
            is_plain = self.next_mark() not in "[{"
            self.take(None if is_record else (*place, key))
            if key is not None and not is_column and (is_plain or is_record):
                is_record |= not place and key != "id" and self._options.is_known(key)
                if (size := size + self._start + self._at - start) > MAX_BYTES:
                    raise self._refusal()
        self._at += 1

    def _fill(self) -> None:
        if (size := len(self.window) - self._at) >= MAX_BYTES + BLOCK:
            return
        more = []
        while size < MAX_BYTES + 3 * BLOCK and (block := next(self._blocks, "")):
            more.append(block)
            size += len(block)
        if more:
            self.passed.append(self.window[: self._at])
            self.window, self._start, self._at = "".join([self.window[self._at :], *more]), self._start + self._at, 0

    def _where(self) -> str:
        line = 1 + sum(text.count("\n") for text in self.passed) + self.window.count("\n", 0, self._at)
        return f"{self._name}, line {line}"

    def _refusal(self) -> DataError:
        return too_large(self._where(), "Split it into several records.")
