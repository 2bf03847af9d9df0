"""Finds the columns that a reader needs among those that a record has."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal, get_args

from multihead.core.errors import ConfigError, DataError, listing, unknown
from multihead.core.records import Record
from multihead.readers.cells.values import as_flag, as_number, is_empty
from multihead.readers.formats.printed import parse_words

HEAD = 1000

Kind = Literal["text", "words", "texts", "span"]
# A column's name or index, or those of several columns that each say whether one label applies.
Choice = str | int | tuple[str | int, ...]


@dataclass(frozen=True)
class Column:
    """A value that a reader takes from each record, and passes to its `parse` as `key`.

    `chosen` is the name or index that the user gave through the reader's `option`. Without one, the
    first of the usual `names` that is there is taken. A `target` is not needed to predict.

    `kind` says what `parse` gets, whether the value came from a table's cell, from JSON or from Python: a `text`, one
    text as a list of `words`, a list of `texts`, or a `span` as [start, end]. With no kind, it gets what was given.
    """

    key: str
    names: tuple[str, ...]
    chosen: Choice | None = None
    option: str = ""
    required: bool = True
    target: bool = False
    kind: Kind | None = None

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in get_args(Kind):
            raise ConfigError(f"Column {self.key!r}: {unknown('kind', self.kind, get_args(Kind))}")


class RawColumn(Column):
    """A built-in reader's column. Its `parse` converts the cells itself, so a subclass sees them as they were."""


class FlagsColumn(Column):
    """Labels that may also come as several columns of flags. `parse` then gets the names of those that are set.

    Of a row that has probabilities in place of flags, it gets those by name.
    """


class Several(tuple[Any, ...]):
    """A choice of several columns whose cells are taken together, as a list."""


def find(record: Record, wanted: Choice) -> Any:
    """The record's key for a column's index or name, in any letter case, or None. Several columns give a tuple."""
    if isinstance(wanted, tuple):
        keys = [find(record, one) for one in wanted]
        # A name becomes a label, and so it keeps the user's spelling in every file.
        named = type(wanted)(one if isinstance(one, str) else key for one, key in zip(wanted, keys, strict=True))
        return None if None in keys else named
    if isinstance(wanted, int):
        return record.columns[wanted] if -len(record.columns) <= wanted < len(record.columns) else None
    if wanted in record.values:
        return wanted
    return next((key for key in record.values if str(key).strip().lower() == wanted.strip().lower()), None)


def value_of(record: Record, key: Any) -> Any:
    """The value under a key that the file has, or None if this record lacks it."""
    if key in record.values:
        return record.values[key]
    if isinstance(key, Several):
        return [value_of(record, one) for one in key]
    if isinstance(key, tuple):
        return _flagged(record, key)
    found = find(record, key) if isinstance(key, str) else None
    return None if found is None else record.values[found]


def _flagged(record: Record, keys: tuple[Any, ...]) -> list[str] | dict[str, float] | None:
    """The names of the columns that are set, or their places if they have none. None if the row is not labelled."""
    cells = [value_of(record, key) for key in keys]
    if all(map(is_empty, cells)) or all(as_number(cell) == -1 for cell in cells):
        return None
    names = [key if isinstance(key, str) else str(place) for place, key in enumerate(keys)]
    shares = [0.0 if is_empty(cell) else as_number(cell) for cell in cells]
    if all(share is not None and 0 <= share <= 1 for share in shares) and not {0, 1}.issuperset(shares):
        return {name: share or 0.0 for name, share in zip(names, shares, strict=True)}
    for key, cell in zip(keys, cells, strict=True):
        if as_flag(cell) is None and not is_empty(cell):
            raise DataError(
                f"{record.where}: column {key!r} has {cell!r:.60}, but `label` lists it as the column of one label.\n"
                "Write 1 where that label applies and 0 where it does not, or its probability in every such column; "
                "or take the column off the list."
            )
    return [name for name, cell in zip(names, cells, strict=True) if as_flag(cell)]


def values_of(record: Record, keys: Mapping[str, Any]) -> dict[str, Any]:
    """A reader's values, given the record's key for each. A text may come from a column of printed lists of words."""
    values = {name: value_of(record, key) for name, key in keys.items()}
    if str(keys.get("text")).lower() in ("words", "tokens"):
        values["text"] = parse_words(values["text"], record.where)
    return values


def union(head: Sequence[Record]) -> Record:
    """One record with all the columns of a file's first few, since those of JSON may differ from row to row."""
    values: dict[Any, Any] = {}
    for record in head:
        values.update(record.values)
    columns = tuple(dict.fromkeys(key for record in head for key in record.columns))
    return Record(values, columns, head[0].where)


class Picker:
    """Takes a reader's values out of records.

    `hints` are the choices that were made for the training file, by column key. They serve where the user made
    none for this one, and yield to the usual names if they do not fit it.
    """

    def __init__(self, columns: Sequence[Column], hints: Mapping[str, Choice], *, targets: bool) -> None:
        self.columns = columns
        self._hints = hints
        self._targets = targets

    def choices(self) -> list[str | int]:
        chosen = [*(column.chosen for column in self.columns if column.chosen is not None), *self._hints.values()]
        return [key for choice in chosen for key in _each(choice)]

    def is_by_default(self, key: str) -> bool:
        """Whether the column is sought under its usual names alone."""
        return key not in self._hints and any(c.key == key and c.chosen is None for c in self.columns)

    def column_called(self, name: str | int) -> Column | None:
        """The column that has this as its key, as the user's choice, or as a usual name where there is no choice."""
        for column in self.columns:
            choice = self._hints.get(column.key, column.chosen)
            if name in (column.key, choice) or (name in column.names and not isinstance(choice, str)):
                return column
        return None

    def locate(self, record: Record) -> dict[str, Any]:
        """The record's key for each column that it has."""
        found = {column.key: self._first(record, self._tries(column)) for column in self.columns}
        named = {key for key in found.values() if key is not None}
        indexed = {key: find(record, hint) for key, hint in self._hints.items() if isinstance(hint, int)}
        indexed = {key: place for key, place in indexed.items() if key in found}
        # A dev file is most likely laid out as the training file is, unless its own names say otherwise.
        alike = self._targets and all(
            place is not None and (place == found[key] or place not in named) for key, place in indexed.items()
        )
        for key, place in indexed.items():
            if (alike and self._column(key).chosen is not None) or (found[key] is None and place not in named):
                found[key] = place
        return {key: place for key, place in found.items() if place is not None}

    def pick(self, records: Iterator[Record]) -> Iterator[tuple[Record, dict[str, Any], Mapping[str, Any]]]:
        """Each record of one file, with its values and with its keys, both by column key.

        A record that lacks a target which others in the file have gets None for it.
        """
        shared, records = self._target_keys(records) if self._targets else ({}, records)
        seen: tuple[Any, ...] | None = None
        keys: dict[str, Any] = {}
        for record in records:
            if record.columns != seen:
                seen, keys = record.columns, self.locate(record) | shared
                self._require(record, keys)
                if not self._targets:  # a label that is not needed must not be able to stop a prediction
                    keys = {name: key for name, key in keys.items() if not self._column(name).target}
            yield record, values_of(record, keys), keys

    def _target_keys(self, records: Iterator[Record]) -> tuple[dict[str, Any], Iterator[Record]]:
        """Settled for the whole file, so that a row without its label does not get another column's value."""
        targets = [column for column in self.columns if column.target]
        count = HEAD
        while head := list(islice(records, count)):
            whole, records = union(head), chain(head, records)
            keys = self.locate(whole)
            if len(head) < count or all(column.key in keys for column in targets if self._needed(column, whole)):
                self._require(whole, keys)
                return {column.key: keys[column.key] for column in targets if column.key in keys}, records
            count *= 4
        return {}, records

    def _column(self, key: str) -> Column:
        return next(column for column in self.columns if column.key == key)

    def _tries(self, column: Column) -> list[Choice]:
        hint = self._hints.get(column.key)
        if column.chosen is not None and column.chosen != hint:
            return [column.chosen]
        return [hint, *column.names] if isinstance(hint, str | tuple) else list(column.names)

    @staticmethod
    def _first(record: Record, tries: Iterable[Choice]) -> Any:
        return next((key for name in tries if (key := find(record, name)) is not None), None)

    def _needed(self, column: Column, record: Record) -> bool:
        if column.target and not self._targets:
            return False
        hint = self._hints.get(column.key)
        if column.key == "id":
            return column.chosen is not None and column.chosen != hint
        return column.required or column.chosen is not None or (hint is not None and 0 in record.columns)

    def _require(self, record: Record, keys: Mapping[str, Any]) -> None:
        for column in self.columns:
            if column.key not in keys and self._needed(column, record):
                hint = self._hints.get(column.key)
                tries = dict.fromkeys([*self._tries(column), *([hint] if isinstance(hint, int) else [])])
                lacking = [next((key for key in _each(one) if find(record, key) is None), one) for one in tries]
                flags = sum(as_flag(cell) is not None for cell in record.values.values()) > 1
                listed = " If each label has a column, list them." * (flags and isinstance(column, FlagsColumn))
                raise DataError(
                    f"{record.where}: no column {' or '.join(map(repr, lacking))}. "
                    f"The columns are: {listing(f'{key!s:.60}' for key in record.columns)}.\n"
                    f"Set `{column.option or column.key}` to the right one's name, or to its index "
                    f"(from 0) if the file has no header.{listed}"
                )


def _each(choice: Choice) -> tuple[str | int, ...]:
    return choice if isinstance(choice, tuple) else (choice,)


def hints_from(like: Sequence[Column], columns: Sequence[Column]) -> dict[str, Choice]:
    """The choices made for `like`, for the columns that have no other of their own."""
    theirs = {column.key: column.chosen for column in like if column.chosen is not None}
    return {c.key: theirs[c.key] for c in columns if c.key in theirs and c.chosen in (None, theirs[c.key])}
