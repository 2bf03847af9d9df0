"""The kinds of column, and how a value becomes what its kind promises to `parse`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from multihead.core.errors import DataError
from multihead.readers.cells.values import as_number, as_text, is_empty
from multihead.readers.columns import Column, RawColumn
from multihead.readers.formats.printed import parse_labels, parse_literal, parse_words

_WANTED = {
    "text": "a string",
    "words": "a list of strings, or use `text`",
    "texts": 'a list of strings, as in ["yes", "no"]',
    "span": "[start, end]: two whole numbers from 0, with the start first",
}
_NESTED = (list, tuple, dict, np.ndarray)
_PALM_SEPARATOR = "\x02"


class RawText(str):
    """A text in place of words, which is to be split as the training data was and never read as a printed list."""


def check_input(kind: str, key: str, value: Any, where: str) -> Any:
    """A value of this kind in Python's own types, or None for an empty cell in place of a list. Others are refused."""
    if kind == "text":
        if isinstance(value, str):
            return value
    elif kind == "words" and type(value) is list and set(map(type, value)) == {str}:
        return list(value)
    elif kind != "words" and is_empty(value):
        return None
    else:
        items = value if kind == "words" else parse_literal(value, where, maybe_text=False)
        if isinstance(items, list | tuple | np.ndarray):
            if kind == "span":
                if span := _as_span(items):
                    return span
            elif all(isinstance(item, str) for item in items):
                return list(map(str, items))
    raise DataError(f"{where}: `{key}` is {value!r:.60}. Give {_WANTED[kind]}.")


def convert_cells(columns: Iterable[Column], values: Mapping[str, Any], where: str) -> Mapping[str, Any]:
    """A record's values by column key, each as its column's kind says. In a table, every cell is a string."""
    converted = {}
    for column in columns:
        if column.kind and not isinstance(column, RawColumn) and column.key in values:
            converted[column.key] = cell = _convert_cell(column.kind, column.key, values[column.key], where)
            if cell is None and column.required and not column.target:
                raise DataError(f"{where}: `{column.key}` is empty. Give {_WANTED[column.kind]}.")
    return {**values, **converted} if converted else values


def sample_of(kind: str | None, text: str) -> Any:
    """A value of this kind that is made out of a text."""
    words = text.split()
    return {"words": words, "texts": [text, "no"], "span": [0, len(words[0]) if words else 0]}.get(kind or "text", text)


def split_cell(value: Any, where: str, what: str, *, maybe_text: bool = False) -> list[Any]:
    """A value for each word, out of a list, a printed list, or a string to split.

    `maybe_text` says that the cell may be a sentence with brackets of its own, as "words" always may.
    """
    if isinstance(value, str) and _PALM_SEPARATOR not in value:
        value = parse_words(value, where) if maybe_text or what == "words" else parse_labels(value, where)
    if isinstance(value, set | frozenset):
        raise DataError(f"{where}: the {what} are a set, which has no order. Give a list, with one for each word.")
    if isinstance(value, _NESTED):
        items = [value] if isinstance(value, dict) else list(value)
        if set(map(type, items)) != {str} and (nested := [item for item in items if isinstance(item, _NESTED)]):
            raise DataError(
                f"{where}: {nested[0]!r:.60} is among the {what}. Give a flat list, with one for each word."
            )
        return items
    text = "" if value is None or value != value else str(value)
    if _PALM_SEPARATOR in text:
        return text.strip("\r\n").removesuffix(_PALM_SEPARATOR).split(_PALM_SEPARATOR)
    return text.split()


def _convert_cell(kind: str, key: str, value: Any, where: str) -> Any:
    if kind == "text":
        return as_text(value, where)
    if kind == "words":
        return [as_text(word, where) for word in split_cell(value, where, key, maybe_text=True)]
    if kind == "texts" and isinstance(items := parse_literal(value, where, maybe_text=False), list | tuple):
        value = [str(item) if isinstance(item, int | float) else item for item in items]
    return check_input(kind, key, value, where)


def _as_span(items: Any) -> list[int] | None:
    numbers = [None if isinstance(item, bool) else as_number(item) for item in items]
    offsets = [int(number) for number in numbers if number is not None and number.is_integer()]
    return offsets if len(offsets) == len(numbers) == 2 and 0 <= offsets[0] <= offsets[1] else None
