"""Reads a file of inputs to predict, of any size. One reading gives every task its examples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Example, Record
from multihead.inference.inputs import Row
from multihead.inference.live import LiveInput
from multihead.inference.runtime import in_batches
from multihead.readers.columns import Column, Picker, find, hints_from, value_of, values_of
from multihead.readers.formats import read_records
from multihead.readers.formats.conll import ConlluRecord
from multihead.readers.inputs import TEXT_FORMS, InputParser
from multihead.readers.ops.pipeline import BoundOp, bind_ops

Key = str | int
FILE_OPTIONS = ("format", "encoding", "header", "delimiter", "quoting")
_FLAGS = "Choose the columns with --text or --column KEY=NAME: by name, or by index (from 0) if the file has no header."


@dataclass(frozen=True)
class _Route:
    """How a task reads the records that have certain columns: its ops, and then the keys of its values."""

    steps: Sequence[BoundOp]
    keys: Mapping[str, Any]


class RowReader:
    """`chosen` gives columns by the key of the input that they hold, or as `id`, and must fit every record.

    Any other column is sought where the task's training file had it, and under its usual names. With `all_needed`,
    a record that one of the tasks cannot use is an error; otherwise only one that none can use. `remedy` tells
    how to choose columns, where that is not done with the command's flags.
    """

    def __init__(
        self, parsers: Mapping[str, InputParser], chosen: Mapping[str, Key], *, all_needed: bool, remedy: str = ""
    ) -> None:
        self._parsers, self._chosen, self._all_needed, self._remedy = parsers, chosen, all_needed, remedy
        self._pickers = {name: _picker(parser, chosen) for name, parser in parsers.items()}
        self._ops = {name: [op for op in p.reader.ops if "predict" in op.modes] for name, p in parsers.items()}
        self._configs = [parser.reader.get_config() for parser in parsers.values()]
        trained = [key for config in self._configs if isinstance(key := config.get("id"), str)]
        self._ids: list[Key] = [chosen["id"]] if "id" in chosen else [*trained, "id", "sent_id"]

    def batches(self, source: str, file_options: Mapping[str, Any], size: int, notes: Notes) -> Iterator[list[Row]]:
        """`source` is a path, or `-` for standard input, where a batch ends early rather than wait for a line."""
        options = self._file_options(file_options)
        live = LiveInput.of_stdin(options) if source == "-" else None
        records = live.records(notes) if live else read_records(source, notes=notes, **options)
        for name, parser in () if live else self._parsers.items():
            id = self._chosen.get("id", parser.reader.get_config().get("id"))
            records = parser.reader._join_rows(records, self._pickers[name], id, notes, labelled=False)
        return in_batches(self._rows(records, notes), size, Row.inputs, live.waiting if live else None)

    def _file_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments for `read_records`. If the user gives no file option, those of training serve if they fit."""
        configs = (given, *self._configs)
        stated = [{key: config[key] for key in FILE_OPTIONS if config.get(key) is not None} for config in configs]
        pickers = self._pickers.values()
        keys = [*self._ids, *(key for picker in pickers for key in picker.choices())]
        keys += [key for ops in self._ops.values() for op in ops for key in op.inputs]
        keys += [name for picker in pickers for column in picker.columns for name in column.names]
        return next(filter(None, stated), {}) | {
            "names": {key for key in keys if isinstance(key, str)},
            "by_index": any(isinstance(key, int) for key in keys),
            "keep_blank": True,
            "borrowed": not stated[0],
        }

    def _rows(self, records: Iterable[Record], notes: Notes) -> Iterator[Row]:
        """Exactly one row for each record."""
        seen: tuple[Any, ...] | None = None
        for record in records:
            if record.columns != seen:
                self._require_chosen(record)
                seen, routes = record.columns, {name: self._route(name, record) for name in self._parsers}
                texts = [route.keys.get(form) for route in routes.values() if route for form in TEXT_FORMS]
                # CoNLL-U's `id` column numbers the words of a sentence.
                ids = [key for wanted in self._ids if (key := find(record, wanted)) is not None]
                ids = [key for key in ids if not isinstance(record.values[key], list)]
            found = {name: _example(parser, routes[name], record, notes) for name, parser in self._parsers.items()}
            conllu = record if isinstance(record, ConlluRecord) else None
            text = next((cell for key in texts if isinstance(cell := record.values.get(key), str)), None)
            yield Row(self._usable(found, record), value_of(record, ids[0]) if ids else None, conllu, record, text)

    def _route(self, name: str, record: Record) -> _Route | None:
        picker = self._pickers[name]
        steps = bind_ops(self._ops[name], record, picker, lenient=True)
        keys = picker.locate(_after(steps, record))
        inputs = self._parsers[name].columns
        if any(column.required and column.key not in keys for column in inputs):
            return None
        return _Route(steps, {column.key: keys[column.key] for column in inputs if column.key in keys})

    def _require_chosen(self, record: Record) -> None:
        for key, wanted in self._chosen.items():
            if find(record, wanted) is None:
                remedy = self._remedy or f"Choose one of those names, or an index from 0, with {_flag(key)}."
                raise DataError(f"{record.where}: no column {wanted!r}. The columns are: {_shown(record)}.\n{remedy}")

    def _usable(self, found: Mapping[str, Example | None], record: Record) -> dict[str, Example]:
        usable = {name: example for name, example in found.items() if example is not None}
        if not usable or (self._all_needed and len(usable) < len(found)):
            lacking = {name: parser.columns for name, parser in self._parsers.items() if name not in usable}
            needs = "; ".join(f"{name!r} reads {listing(map(_wanted, columns))}" for name, columns in lacking.items())
            raise DataError(f"{record.where}: the columns are {_shown(record)}, but {needs}.\n{self._remedy or _FLAGS}")
        if self._all_needed:
            return usable
        # In a table of inputs for several tasks, a row leaves the columns of the others empty.
        return {name: example for name, example in usable.items() if not _is_blank(example)} or usable


def _picker(parser: InputParser, chosen: Mapping[str, Key]) -> Picker:
    """The choice for `text` also serves a first column that takes a text under another key, such as `words`."""
    inputs = {column.key: column for column in parser.columns}
    trained = [inputs.get(column.key, column) for column in parser.reader.columns()]
    columns = [replace(column, chosen=chosen.get(column.key)) for column in trained]
    if columns and "text" in chosen and columns[0].chosen is None and "text" in (columns[0].option, *columns[0].names):
        columns[0] = replace(columns[0], chosen=chosen["text"])
    return Picker(columns, hints_from(trained, columns), targets=False)


def _after(steps: Sequence[BoundOp], record: Record) -> Record:
    for step in steps:
        record = step.write(record, step.call(record), record.where)
    return record


def _example(parser: InputParser, route: _Route | None, record: Record, notes: Notes) -> Example | None:
    if route is None:
        return None
    record = _after(route.steps, record)
    values = values_of(record, route.keys)
    return parser.from_cells(values, record.values, record.where, notes)


def _is_blank(example: Example) -> bool:
    return all(
        value is None or (isinstance(value, str | list | tuple) and not value) for value in example.inputs.values()
    )


def _wanted(column: Column) -> str:
    if isinstance(column.chosen, str):
        return column.chosen
    return "text" if column.kind == "words" and column.option == "text" else column.key


def _shown(record: Record) -> str:
    return listing(f"{key!s:.60}" for key in record.columns)


def _flag(key: str) -> str:
    return f"--{key}" if key in ("id", "text") else f"--column {key}=NAME"
