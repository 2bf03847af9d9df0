"""Finds the columns that a reader needs among those that a record has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.records import Record


@dataclass(frozen=True)
class Column:
    """A value that a reader takes from each record, and passes to its `parse` as `key`.

    `chosen` is the name or index that the user gave through the reader's `option`. Without one, the
    first of the usual `names` that is there is taken. A `target` is not needed to predict.
    """

    key: str
    names: tuple[str, ...]
    chosen: str | int | None = None
    option: str = ""
    required: bool = True
    target: bool = False


def find(record: Record, wanted: str | int) -> Any:
    """The record's key for a column's index or name, in any letter case, or None."""
    if isinstance(wanted, int):
        return record.columns[wanted] if -len(record.columns) <= wanted < len(record.columns) else None
    if wanted in record.values:
        return wanted
    return next((key for key in record.values if str(key).strip().lower() == wanted.lower()), None)


def pick(record: Record, columns: Sequence[Column], hints: Mapping[str, str | int], *, targets: bool) -> dict[str, Any]:
    """The record's values by column key. `hints` are the training file's choices, tried where the user made none."""
    values = {}
    for column in columns:
        hint = hints.get(column.key)
        tries: list[str | int | None] = [hint, *column.names] if isinstance(hint, str) else [*column.names, hint]
        tries = tries if column.chosen is None else [column.chosen]
        key = next((key for one in tries if one is not None and (key := find(record, one)) is not None), None)
        if key is not None:
            values[column.key] = record.values[key]
        elif (column.required or column.chosen is not None) and (targets or not column.target):
            names = " or ".join(repr(one) for one in tries if one is not None)
            raise DataError(
                f"{record.where}: no column {names}. The columns are: {listing(record.columns)}.\n"
                f"Set `{column.option or column.key}` to the right one's name or index."
            )
    return values
