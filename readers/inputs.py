"""The one way from an input to an example, whether the input came from Python, from a file or in a request."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from multihead.core.errors import MultiheadError
from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.readers.base import Reader, input_columns
from multihead.readers.cells.kinds import RawText, check_input, convert_cells, sample_of, split_cell
from multihead.readers.cells.values import as_text, is_empty
from multihead.readers.columns import Column, RawColumn, Several

# Every task takes one text in either of these forms, each under the name of its kind.
TEXT_FORMS = ("text", "words")


class _Unreported(Notes):
    """What `parse` notes is of use in a data set, but the caller of `predict` knows what they passed."""

    def add(self, what: str, where: str, count: int = 1) -> None:
        pass


_UNREPORTED = _Unreported()


class InputParser:
    """Finds a bound reader's `columns` in an input, and gives their values to its `parse`.

    `Reader.take` has the last word where the user has overridden it. It also serves a reader whose examples are plain
    texts, when the input lacks that reader's columns or its `parse` cannot do without a label.
    """

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._custom_take = not type(reader).take.__module__.startswith("multihead.readers.")
        columns = input_columns(reader) if self._custom_take else reader._columns_to_predict()
        required = [column for column in columns if column.required]
        # A bare text goes to the only column that could hold it, whatever that is called.
        lone = required[0] if len(required) == 1 and required[0].kind in TEXT_FORMS else None
        self.columns = [replace(c, names=(*c.names, *TEXT_FORMS)) if c is lone else c for c in columns]
        # Every key that the reader takes, with its kind if that is known.
        self.kinds: dict[str, str | None] = dict.fromkeys(column.key for column in columns)
        self.kinds |= {form: form for form in TEXT_FORMS} | {c.key: c.kind for c in columns if c.kind}
        self._names = {column.key: self._usual_names(column) for column in self.columns}
        self._reserved = {*TEXT_FORMS, *self._names}
        self._reads_words = any(column.kind == "words" for column in columns)
        named = (name for c in columns if c.kind == "words" for name in (c.chosen, "words", "tokens"))
        self._word_lists = [name for name in named if isinstance(name, str) and name != "text"]
        # A built-in reader takes a span in several forms, and tells by itself whether a value is meant as one.
        self._unchecked = {c.key for c in columns if isinstance(c, RawColumn) and c.kind == "span"}
        self._has_undeclared = any(column.kind is None for column in columns)
        self._collatable: dict[tuple[str, ...], bool] = {}

    @property
    def needs(self) -> dict[str, str | None]:
        """The keys of the simplest input that the reader can use, each with its kind if that is known."""
        usual = self.reader._usual_inputs()
        kinds = {c.key: self.kinds[c.key] for c in self.columns if c.required or c.key in usual}
        return dict(("text", "text") if pair == ("words", "words") else pair for pair in kinds.items())

    def names_of(self, column: Column) -> list[str]:
        """Every name under which an input may hold a column's value."""
        return [*([column.chosen] if isinstance(column.chosen, str) else ()), *self._names[column.key]]

    def from_input(self, given: Mapping[str, Any], where: str) -> Example | None:
        """The example for an input to `predict`, or None if the reader cannot use it."""
        return self._from_keys(given, where) or self._from_keys_in_any_case(given, where)

    def _from_keys_in_any_case(self, given: Mapping[str, Any], where: str) -> Example | None:
        """Training finds a column `Text` as well as `text`."""
        names = {name.lower(): name for column in self.columns for name in self.names_of(column)}
        renamed = {names.get(str(key).strip().lower(), key): value for key, value in given.items()}
        return None if renamed.keys() <= given.keys() else self._from_keys(renamed | dict(given), where)

    def _from_keys(self, given: Mapping[str, Any], where: str) -> Example | None:
        given = self._with_lists_read(given, where)
        given = self.reader.prepare(self._checked(self._with_trained_columns(given), where))
        if self._custom_take:
            return _example(self.reader.take(given), where)
        values = self._pick(given, where)
        if values is None:
            return self._take_unparsed(given, where) if self._has_undeclared else None
        return self._parse(values, given, where, _UNREPORTED) or self._take_unparsed(given, where)

    def from_cells(self, values: Mapping[str, Any], row: Mapping[Any, Any], where: str, notes: Notes) -> Example | None:
        """The example for a file's `row`, whose `values` have been picked by column key."""
        # In a table of inputs for several tasks, a row leaves the columns of the others empty.
        if any(c.required and c.kind in ("texts", "span") and is_empty(values[c.key]) for c in self.columns):
            return None
        example = self._parse(convert_cells(self.columns, values, where), row, where, notes)
        if example is None or not self._custom_take:
            return example
        return _example(self.reader.take(_with_text(example.inputs, row)), where)

    def _parse(self, values: Mapping[str, Any], given: Mapping[Any, Any], where: str, notes: Notes) -> Example | None:
        try:
            parsed = self.reader.parse(values, where, notes)
        except Exception:
            if self._parses_unlabelled or (example := self._take_unparsed({**given, **values}, where)) is None:
                raise
            return example
        return parsed and Example(_with_text(parsed.inputs, given) if self._reads_words else parsed.inputs, where=where)

    def _usual_names(self, column: Column) -> list[str]:
        """Where to look for a column's value, in order. No column takes what is under another's key."""
        # Only a reader that declares the kind of its `words` is known to want a text split for it.
        forms = TEXT_FORMS if column.key in TEXT_FORMS and column.key == (column.kind or "text") else ()
        others = {other.key for other in self.columns} - {column.key}
        return [name for name in dict.fromkeys((column.key, *forms, *column.names)) if name not in others]

    def _with_lists_read(self, given: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        """A table that has been through a CSV file holds its lists of words in print."""
        for name in self._word_lists:
            cell = given.get(name)
            if isinstance(cell, str) and cell[:1] == "[" and (words := split_cell(cell, where, name)) != cell.split():
                given = {**given, name: list(map(str, words))}
        return given

    def _with_trained_columns(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The input, with the keys that it lacks filled from the columns that were chosen for training."""
        found = {}
        for column in self.columns:
            name = column.chosen
            if isinstance(name, Several) and all(one in given for one in name):
                cells = [as_text(given[one], "An input") for one in name]
                found[column.key] = " ".join(cells) if column.kind == "text" else cells
            elif isinstance(name, str) and name in given and column.key not in given and name not in self._reserved:
                form = "text" if isinstance(given[name], str) else "words"  # either column may hold either form
                found[form if self.kinds[column.key] == column.key else column.key] = given[name]
        return {**found, **given} if found else given

    def _checked(self, given: Mapping[str, Any], where: str) -> dict[str, Any]:
        checked = {}
        for key, value in given.items():
            kind = None if key in self._unchecked else self.kinds.get(key)
            if not kind or (value := check_input(kind, key, value, where.capitalize())) is not None:
                checked[key] = value
        return checked

    def _pick(self, given: Mapping[str, Any], where: str) -> dict[str, Any] | None:
        """The values for `parse`, or None if a required one is missing."""
        values = {}
        for column in self.columns:
            for name in self._names[column.key]:
                if name in given:
                    values[column.key] = self._in_form(column, name, given[name], where)
                    break
            else:
                if column.required:
                    return None
        return values

    def _in_form(self, column: Column, name: str, value: Any, where: str) -> Any:
        """A value that was found under `name`, as its column holds it."""
        kind = self.kinds[column.key]
        if kind in TEXT_FORMS and isinstance(value, str):
            return value if kind == "text" else RawText(value) if isinstance(column, RawColumn) else value.split()
        # Under another name, it has not been checked yet.
        if kind and not self.kinds.get(name) and column.key not in self._unchecked:
            value = check_input("words" if kind == "text" else kind, name, value, where.capitalize())
        return " ".join(value) if kind == "text" else value

    def _take_unparsed(self, given: Mapping[str, Any], where: str) -> Example | None:
        """What `take` makes of an input, provided that `collate` needs nothing more."""
        example = _example(self.reader.take(given), where)
        if example is None:
            return None
        if (keys := tuple(example.inputs)) not in self._collatable:
            try:
                self.reader.collate([example], "predict", [0])
                self._collatable[keys] = True
            except MultiheadError:  # the fault is in this input's values, and comes up again when it is predicted
                return example
            except Exception:
                self._collatable[keys] = False
        return example if self._collatable[keys] else None

    @cached_property
    def _parses_unlabelled(self) -> bool:
        values = {column.key: sample_of(self.kinds[column.key], "a short text") for column in self.columns}
        try:
            return self.reader.parse(values, "a sample", Notes()) is not None
        except Exception:  # a reader of the user's own may miss its label in any way
            return False


def _example(inputs: Mapping[str, Any] | None, where: str) -> Example | None:
    return None if inputs is None else Example(inputs, where=where)


def _with_text(inputs: Mapping[str, Any], given: Mapping[Any, Any]) -> Mapping[str, Any]:
    """Beside a list of words, the text is what their offsets count in."""
    return {**inputs, "text": given["text"]} if "text" not in inputs and isinstance(given.get("text"), str) else inputs
