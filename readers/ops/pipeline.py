"""Checks a list of ops against a source's columns, and runs it on records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from random import Random
from typing import Any

from multihead.core.errors import ConfigError, DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.core.seeds import derive_seed
from multihead.readers.columns import HEAD, Column, Picker, find, union, value_of
from multihead.readers.ops.base import Expand, Filter, Key, Op


@dataclass(frozen=True)
class BoundOp:
    """An op with the keys that it reads and writes in one file's records."""

    op: Op
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]

    def call(self, record: Record, **extras: Any) -> Any:
        # Lists are copied, so that an op which changes one in place cannot spoil the later passes.
        values = [list(value) if isinstance(value := value_of(record, key), list) else value for key in self.inputs]
        try:
            result = self.op.apply(*values, **extras)
            if isinstance(self.op, Filter):
                return bool(result)
            return list(result) if isinstance(self.op, Expand) and not isinstance(result, str) else result
        except Exception as error:
            raise DataError(
                f"{record.where}: the op {self.op.name} failed ({type(error).__name__}: {error}). "
                f"It was given {listing(f'{value!r:.60}' for value in values)}. Mend the op or the record."
            ) from error

    def write(self, record: Record, result: Any, where: str) -> Record:
        if len(self.outputs) == 1:
            result = (result,)
        elif not isinstance(result, tuple | list) or len(result) != len(self.outputs):
            raise DataError(
                f"{record.where}: the op {self.op.name} gave {result!r:.60} for the outputs {listing(self.outputs)}. "
                "Return a tuple with a value for each, or set `outputs`."
            )
        values = dict(record.values)
        for key, value in zip(self.outputs, result, strict=True):
            values |= dict.fromkeys(_aliases(record, key), value)
        added = tuple(key for key in self.outputs if key not in record.values)
        return Record(values, record.columns + added, where)

    def run(self, records: Iterable[Record], notes: Notes) -> Iterator[Record]:
        for record in records:
            result = self.call(record)
            if not self.op.changes_count:
                yield self.write(record, result, record.where)
            elif isinstance(result, str):
                raise DataError(f"{record.where}: the op {self.op.name} gave a string. Return a list of results.")
            elif not result:
                notes.add(f"The op {self.op.name} dropped records", record.where)
            elif isinstance(self.op, Filter):
                yield record
            else:
                yield from (self.write(record, part, f"{record.where}, part {n}") for n, part in enumerate(result, 1))


def check_order(ops: Sequence[Op]) -> None:
    varying = None
    for op in (op for op in ops if "train" in op.modes):
        if varying and op.changes_count:
            raise ConfigError(
                f"The op {varying.name} runs on every pass, but {op.name} comes after it and changes the number of "
                f"records, which is settled before training. Put {op.name} first."
            )
        varying = varying or (op if op.every_pass else None)


def bind_ops(ops: Sequence[Op], sample: Record, picker: Picker, *, lenient: bool) -> list[BoundOp]:
    """Binds ops to the columns that `sample` has. If `lenient`, an op that lacks an input is left out."""
    steps = []
    first_text = next((column.key for column in picker.columns if not column.target), "text")
    for op in ops:
        reader_keys = picker.locate(sample)
        wanted = op.inputs or (first_text,)
        inputs = tuple(_locate(key, sample, reader_keys, picker, bool(op.inputs)) for key in wanted)
        if None in inputs:
            if lenient:
                continue
            raise ConfigError(
                f"The op {op.name} reads {wanted[inputs.index(None)]!r}, but neither the source nor an op before it "
                f"gives that ({sample.where}). The columns are: {listing(sample.values)}. Choose its `inputs` there."
            )
        places = reader_keys | {key: place for key in op.outputs if (place := find(sample, key)) is not None}
        places |= dict(zip(wanted, inputs, strict=True))
        if op.every_pass and (new := [key for key in op.outputs if key not in places]):
            raise ConfigError(
                f"The op {op.name} runs on every pass, so it can only change a column that is there, and "
                f"{new[0]!r} is not. Set its `outputs` to one of: {listing(sample.values)}."
            )
        step = BoundOp(op, inputs, tuple(places.get(key, key) for key in op.outputs) or inputs)
        steps.append(step)
        sample = _with_outputs(sample, step)
    return steps


def apply_static_ops(
    ops: Sequence[Op], records: Iterator[Record], picker: Picker, notes: Notes, *, lenient: bool
) -> tuple[Iterator[Record], list[BoundOp]]:
    """Runs the ops ahead of the first every-pass one on a file's records, and returns the remaining ops too."""
    head = list(islice(records, HEAD)) if ops else []
    steps = bind_ops(ops, union(head), picker, lenient=lenient) if head else []
    records = chain(head, records)
    if steps and not lenient:
        _note_unused_outputs(steps, union(head), picker, notes)
    while steps and not steps[0].op.every_pass:
        records = steps.pop(0).run(records, notes)
    return records, steps


def augment_record(steps: Sequence[BoundOp], record: Record, seed: int) -> Record:
    """The record after the first every-pass op and all that follow it."""
    for number, step in enumerate(steps):
        extras = {"rng": Random(derive_seed(seed, "op", number))} if step.op.every_pass else {}
        record = step.write(record, step.call(record, **extras), record.where)
    return record


def apply_to_input(ops: Sequence[Op], given: Mapping[str, Any], columns: Sequence[Column]) -> Mapping[str, Any]:
    """Runs maps on an input to `predict`, whose keys are the tasks' own and not the training file's."""
    record = Record(given, tuple(given), "An input to predict")
    columns = [column for column in columns if not column.target]
    if columns:
        columns[0] = replace(columns[0], names=(*columns[0].names, "text", "words"))
    hints = {column.key: column.chosen for column in columns if column.chosen is not None}
    picker = Picker(columns, hints, targets=False)
    before = Picker([replace(column, chosen=None) for column in columns], {}, targets=False).locate(record)
    # With no columns to count, an index can only stand for the reader's own choice of it.
    steps = bind_ops(ops, replace(record, columns=()), picker, lenient=True)
    for step in steps:
        record = step.write(record, step.call(record), record.where)
    written = {key for step in steps for key in step.outputs}
    after = picker.locate(replace(record, columns=()))
    return {**record.values, **{before.get(key, key): record.values[at] for key, at in after.items() if at in written}}


def _aliases(record: Record, key: Any) -> list[Any]:
    """All the keys of one column: in CoNLL, `words` is the very list that column 0 is."""
    value = record.values.get(key)
    same = [other for other, cell in record.values.items() if cell is value] if isinstance(value, list) else []
    return same if any(other not in record.columns for other in same) and key in same else [key]


def _with_outputs(sample: Record, step: BoundOp) -> Record:
    added = dict.fromkeys(key for key in step.outputs if key not in sample.values)
    return Record({**sample.values, **added}, (*sample.columns, *added), sample.where)


def _locate(key: Key, sample: Record, reader_keys: Mapping[str, Any], picker: Picker, named: bool) -> Any:
    """A key that is not in this file may still be a name for one of the reader's columns that is."""
    column = picker.column_called(key)
    place = reader_keys.get(column.key) if column else None
    # An index belongs to the training file, as the reader's own choice of it does.
    if not named or (place is not None and isinstance(key, int)):
        return place
    return place if (found := find(sample, key)) is None else found


def _note_unused_outputs(steps: Sequence[BoundOp], sample: Record, picker: Picker, notes: Notes) -> None:
    for step in steps:
        sample = _with_outputs(sample, step)
    reader_keys = list(picker.locate(sample).values())
    for number, step in enumerate(steps, 1):
        read = {*reader_keys, *(key for later in steps[number:] for key in later.inputs)}
        written = {alias for key in step.outputs for alias in _aliases(sample, key)}
        if not step.op.changes_count and read.isdisjoint(written):
            reason = f"it writes {listing(step.outputs)}, and the task reads {listing(reader_keys)}"
            notes.add(f"The op {step.op.name} has no effect: {reason}", sample.where)
