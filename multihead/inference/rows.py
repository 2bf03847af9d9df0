"""One reading of a file gives every task its examples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Example, Record
from multihead.inference.inputs import Row
from multihead.model.task import Task
from multihead.readers.columns import Column, Picker, find, hints_from, value_of
from multihead.readers.ops.pipeline import BoundOp, bind_ops

Key = str | int
FILE_OPTIONS = ("format", "encoding", "header", "delimiter", "quoting")


@dataclass(frozen=True)
class _Route:
    """How a task reads the records that have certain columns: its ops, and then the keys of its values."""

    steps: Sequence[BoundOp]
    keys: Mapping[str, Any]


class RowReader:
    """`chosen` gives columns by the input that they hold (`text`, `id` and so on), and must fit every record.

    Any other column is sought where the task's training file had it, and under its usual names. With `all_needed`,
    a record that one of the tasks cannot use is an error; otherwise only one that none can use.
    """

    def __init__(self, tasks: Sequence[Task], chosen: Mapping[str, Key], *, all_needed: bool) -> None:
        self._tasks, self._chosen, self._all_needed = tasks, chosen, all_needed
        self._pickers = {task.name: _picker(task.reader.columns(), chosen) for task in tasks}
        self._ops = {task.name: [op for op in task.reader.ops if "predict" in op.modes] for task in tasks}
        trained = [key for task in tasks if isinstance(key := task.reader.get_config().get("id"), str)]
        self._ids: list[Key] = [chosen["id"]] if "id" in chosen else [*trained, "id", "sent_id"]

    def file_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments for `read_records`. If the user gives no file option, those of training serve if they fit."""
        configs = (given, *(task.reader.get_config() for task in self._tasks))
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

    def rows(self, records: Iterable[Record], notes: Notes) -> Iterator[Row]:
        """Exactly one row for each record."""
        seen: tuple[Any, ...] | None = None
        for record in records:
            if record.columns != seen:
                self._require_chosen(record)
                seen, routes = record.columns, {task.name: self._route(task, record) for task in self._tasks}
                # CoNLL-U's `id` column numbers the words of a sentence.
                ids = [key for wanted in self._ids if (key := find(record, wanted)) is not None]
                ids = [key for key in ids if not isinstance(record.values[key], list)]
            found = {task.name: _example(task, routes[task.name], record, notes) for task in self._tasks}
            yield Row(self._usable(found, record), value_of(record, ids[0]) if ids else None)

    def _route(self, task: Task, record: Record) -> _Route | None:
        picker = self._pickers[task.name]
        steps = bind_ops(self._ops[task.name], record, picker, lenient=True)
        keys = picker.locate(_after(steps, record))
        inputs = [column for column in picker.columns if not column.target]
        if any(column.required and column.key not in keys for column in inputs):
            return None
        return _Route(steps, {column.key: keys[column.key] for column in inputs if column.key in keys})

    def _require_chosen(self, record: Record) -> None:
        for key, wanted in self._chosen.items():
            if find(record, wanted) is None:
                raise DataError(
                    f"{record.where}: no column {wanted!r}. The columns are: {_shown(record)}.\n"
                    f"Give {_flag(key)} one of those names, or an index from 0."
                )

    def _usable(self, found: Mapping[str, Example | None], record: Record) -> dict[str, Example]:
        usable = {name: example for name, example in found.items() if example is not None}
        if not usable or (self._all_needed and len(usable) < len(found)):
            lacking = {
                t.name: [c for c in t.reader.columns() if not c.target] for t in self._tasks if not found[t.name]
            }
            needs = "; ".join(f"{name!r} reads {listing(map(_wanted, own))}" for name, own in lacking.items())
            raise DataError(
                f"{record.where}: the columns are {_shown(record)}, but {needs}.\nChoose the columns with --text, "
                "--text-b, --question or --context: by name, or by index (from 0) if the file has no header."
            )
        if self._all_needed:
            return usable
        # In a table of inputs for several tasks, a row leaves the columns of the others empty.
        return {name: example for name, example in usable.items() if any(example.inputs.values())} or usable


def _picker(columns: Sequence[Column], chosen: Mapping[str, Key]) -> Picker:
    own = [replace(column, chosen=chosen.get(column.key)) for column in columns]
    if own and own[0].option == "text" and "text" in chosen:
        own[0] = replace(own[0], chosen=chosen["text"])
    return Picker(own, hints_from(columns, own), targets=False)


def _after(steps: Sequence[BoundOp], record: Record) -> Record:
    for step in steps:
        record = step.write(record, step.call(record), record.where)
    return record


def _example(task: Task, route: _Route | None, record: Record, notes: Notes) -> Example | None:
    if route is None:
        return None
    record = _after(route.steps, record)
    parsed = task.reader.parse({name: value_of(record, key) for name, key in route.keys.items()}, record.where, notes)
    if parsed is None:
        return None
    # Beside a column of words, the text is what their offsets count in.
    text = record.values.get("text")
    inputs = task.reader.take({"text": text, **parsed.inputs} if isinstance(text, str) else parsed.inputs)
    return None if inputs is None else Example(inputs, where=record.where)


def _wanted(column: Column) -> str:
    name = column.chosen if isinstance(column.chosen, str) else column.option or column.key
    return "text_b (for pairs)" if column.key == "text_b" and not isinstance(column.chosen, str) else name


def _shown(record: Record) -> str:
    return listing(f"{key!s:.60}" for key in record.columns)


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")
