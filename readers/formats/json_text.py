"""Parses JSON within the limits, and says where it is broken."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

from multihead.core.errors import DataError
from multihead.core.notes import Notes
from multihead.readers.formats.request import MAX_DEPTH

_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++')
_SPACE = re.compile(r"[\s\ufeff]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w)|.)", re.IGNORECASE)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        twice = next(key for key, following in pairwise(keys) if key == following)
        raise ValueError(f"an object has the key {twice!r} twice")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, strict=False)


def is_json(line: str) -> bool:
    """Whether the line is one whole object or array."""
    try:
        return line.lstrip()[:1] in ("{", "[") and not _too_deep(line) and json.loads(line, strict=False) is not None
    except ValueError:
        return False


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    return any(depth > MAX_DEPTH for depth in accumulate(1 if c in "[{" else -1 for c in _NOT_BRACKETS.sub("", text)))


def parse_values(text: str, name: str, line: int, notes: Notes) -> Iterator[Any]:
    """The values that follow one another in a text, which starts on the given line of its file."""
    if len(text) > MAX_DEPTH and _too_deep(text):
        raise DataError(f"{name}, line {line}: the JSON is nested past the limit of {MAX_DEPTH} levels. Flatten it.")
    if _SURROGATE.search(text):
        # Half of an emoji, as cutting a string in JavaScript leaves it, is not text that a tokenizer takes.
        whole = _ESCAPE.sub(lambda escape: r"\ufffd" if escape[1] else escape[0], text)
        notes.add("Halves of characters were replaced by U+FFFD", f"{name}, line {line}", int(whole != text))
        text = whole
    at = 0
    while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, at = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            at = min(error.pos, len(text.rstrip()))
            raise DataError(
                f"{name}, line {line + text.count(chr(10), 0, at)}: this is not valid JSON "
                f"({error.msg.removesuffix(' at')}, near {text[max(0, at - 20) : at + 20].strip()!r}). "
                "Mend it, or set `format` if the file is of another kind."
            ) from None
        except ValueError as error:
            raise DataError(f"{name}, line {line} or later: {error}. Mend the JSON.") from None
        yield value
