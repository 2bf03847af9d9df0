"""What a caller may pass as one input to `predict`, and the examples that the tasks make of it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Example, Record
from multihead.readers.cells.kinds import check_input
from multihead.readers.formats.conll import ConlluRecord
from multihead.readers.formats.memory import is_missing, table_rows
from multihead.readers.inputs import TEXT_FORMS, InputParser

_MISSING = "Missing values were taken for empty texts"


@dataclass(frozen=True, slots=True)
class Row:
    """One input, as an example for each task that answers it. `conllu` is its sentence, if it came from CoNLL-U.

    If it came from a file, `record` is what that holds, and `text` its text there, before any op. Once it is
    answered, `cut_for` names the tasks that could read only its beginning.
    """

    examples: Mapping[str, Example]
    id: Any = None
    conllu: ConlluRecord | None = None
    record: Record | None = None
    text: str | None = None
    cut_for: list[str] = field(default_factory=list, compare=False)

    @property
    def where(self) -> str:
        return next(iter(self.examples.values())).where

    def inputs(self) -> dict[str, Any]:
        """All that the tasks read. Where they differ, the first task's value stands."""
        merged: dict[str, Any] = {}
        for example in self.examples.values():
            merged = {**merged, **example.inputs, **merged}
        return merged


def is_one_input(inputs: Any) -> bool:
    """A set of splits is a dict too, and is refused."""
    return isinstance(inputs, str | Mapping) and table_rows(inputs) is None


def each_input(inputs: Any, parsers: Iterable[InputParser], notes: Notes) -> Iterator[Any]:
    """The items of a Python caller's list, table or column, each in a form that `as_input` takes.

    A list is one text's words. An item that is missing, or a row whose only input is, counts as an empty text.
    """
    rows = table_rows(inputs)
    if rows is None and not isinstance(inputs, Iterable):
        raise DataError(f"Give a list of inputs, not {inputs!r:.60}.")
    names = {name for parser in parsers for column in parser.columns for name in parser.names_of(column)}
    for number, item in enumerate(inputs if rows is None else rows):
        if rows is not None and isinstance(item, Mapping):
            item = {key: None if type(cell).__name__ == "NAType" else cell for key, cell in item.items()}
            if (cells := [item[name] for name in names if name in item]) and all(map(is_missing, cells)):
                notes.add(_MISSING, f"input {number}")
                item = {key: cell for key, cell in item.items() if key not in names} | {"text": ""}
        elif is_missing(item):
            notes.add(_MISSING, f"input {number}")
            item = ""
        yield {"words": item} if isinstance(item, list | np.ndarray) else item


def text_to_embed(parsers: Iterable[InputParser], value: Any, where: str) -> str:
    """An input's text, from the first column that some task would read its text from."""
    given = as_input(value, where)
    columns = [(parser, parser.columns[0]) for parser in parsers if parser.columns]
    names = [name for parser, column in columns if column.kind in TEXT_FORMS for name in parser.names_of(column)]
    keys = {str(key).strip().lower(): key for key in given}
    key = next((keys[name.lower()] for name in (*TEXT_FORMS, *names) if name.lower() in keys), None)
    if key is None:
        raise DataError(f"{where} has only: {listing(given)}. Give the column of texts itself, or name it `text`.")
    if isinstance(given[key], str) or key == "text":
        return check_input("text", key, given[key], where)
    return " ".join(check_input("words", key, given[key], where))


def as_row(parsers: Mapping[str, InputParser], value: Any, where: str, *, all_needed: bool) -> Row:
    """An input that none of the tasks can use is an error; with `all_needed`, so is one that any of them cannot."""
    given = as_input(value, where.capitalize())
    examples = {name: example for name, parser in parsers.items() if (example := parser.from_input(given, where))}
    if not examples or (all_needed and len(examples) < len(parsers)):
        needs = "; ".join(
            f"{name!r} reads {listing(column.key for column in parser.columns)}"
            for name, parser in parsers.items()
            if name not in examples
        )
        raise DataError(f"{where.capitalize()} has only: {listing(given)}. Add what the task needs: {needs}.")
    return Row(examples, given.get("id"))


def as_input(value: Any, where: str) -> dict[str, Any]:
    """A string is a `text`. In a dict, None is a missing value, and NaN, which marks a table's empty cell, is ""."""
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, Mapping):
        raise DataError(f"{where} is a {type(value).__name__}. An input is a string, or a dict of what the tasks read.")
    given = {key: "" if isinstance(item, float) and item != item else item for key, item in value.items()}
    return {key: item for key, item in given.items() if item is not None}
