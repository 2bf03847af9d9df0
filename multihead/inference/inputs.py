"""What a caller may pass as one input to `predict`, and the examples that the tasks make of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.records import Example
from multihead.readers.formats.conll import ConlluRecord
from multihead.readers.inputs import InputParser


@dataclass(frozen=True, slots=True)
class Row:
    """One input, as an example for each task that answers it. `conllu` is its sentence, if it came from CoNLL-U."""

    examples: Mapping[str, Example]
    id: Any = None
    conllu: ConlluRecord | None = None

    @property
    def where(self) -> str:
        return next(iter(self.examples.values())).where

    def inputs(self) -> dict[str, Any]:
        """All that the tasks read. Where they differ, the first task's value stands."""
        merged: dict[str, Any] = {}
        for example in self.examples.values():
            merged = {**merged, **example.inputs, **merged}
        return merged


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
