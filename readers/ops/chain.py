"""Checks a list of ops against a source's columns, and runs it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from multihead.core.errors import ConfigError, listing
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.readers.columns import HEAD, Column, Picker, find, union
from multihead.readers.ops.base import Key, Op
from multihead.readers.ops.step import Step, aliases


def check_order(ops: Sequence[Op]) -> None:
    varying = None
    for op in (op for op in ops if "train" in op.modes):
        if varying and op.changes_count:
            raise ConfigError(
                f"The op {varying.name} runs on every pass, but {op.name} comes after it and changes the number of "
                f"records, which is settled before training. Put {op.name} first."
            )
        varying = varying or (op if op.every_pass else None)


def plan(ops: Sequence[Op], shape: Record, picker: Picker, *, lenient: bool) -> list[Step]:
    """The steps for records that have the columns of `shape`. If `lenient`, an op that lacks an input is left out."""
    steps = []
    first_text = next((column.key for column in picker.columns if not column.target), "text")
    for op in ops:
        own = picker.locate(shape)
        wanted = op.inputs or (first_text,)
        inputs = tuple(_locate(key, shape, own, picker, bool(op.inputs)) for key in wanted)
        if None in inputs:
            if lenient:
                continue
            raise ConfigError(
                f"The op {op.name} reads {wanted[inputs.index(None)]!r}, but neither the source nor an op before it "
                f"gives that ({shape.where}). The columns are: {listing(shape.values)}. Choose its `inputs` there."
            )
        places = own | {key: place for key in op.outputs if (place := find(shape, key)) is not None}
        places |= dict(zip(wanted, inputs, strict=True))
        if op.every_pass and (new := [key for key in op.outputs if key not in places]):
            raise ConfigError(
                f"The op {op.name} runs on every pass, so it can only change a column that is there, and "
                f"{new[0]!r} is not. Set its `outputs` to one of: {listing(shape.values)}."
            )
        step = Step(op, inputs, tuple(places.get(key, key) for key in op.outputs) or inputs)
        steps.append(step)
        shape = _widened(shape, step)
    return steps


def _widened(shape: Record, step: Step) -> Record:
    added = dict.fromkeys(key for key in step.outputs if key not in shape.values)
    return Record({**shape.values, **added}, (*shape.columns, *added), shape.where)


def _locate(key: Key, shape: Record, own: Mapping[str, Any], picker: Picker, named: bool) -> Any:
    """A key that is not in this file may still be a name for one of the reader's columns that is."""
    column = picker.column_called(key)
    place = own.get(column.key) if column else None
    # An index belongs to the training file, as the reader's own choice of it does.
    if not named or (place is not None and isinstance(key, int)):
        return place
    return place if (found := find(shape, key)) is None else found


def run_once(
    ops: Sequence[Op], records: Iterator[Record], picker: Picker, notes: Notes, *, lenient: bool
) -> tuple[Iterator[Record], list[Step]]:
    """One file's records after the ops ahead of the first every-pass one, and the steps that are left."""
    head = list(islice(records, HEAD)) if ops else []
    steps = plan(ops, union(head), picker, lenient=lenient) if head else []
    records = chain(head, records)
    if steps and not lenient:
        _note_unread(steps, union(head), picker, notes)
    while steps and not steps[0].op.every_pass:
        records = steps.pop(0).run(records, notes)
    return records, steps


def _note_unread(steps: Sequence[Step], shape: Record, picker: Picker, notes: Notes) -> None:
    for step in steps:
        shape = _widened(shape, step)
    own = list(picker.locate(shape).values())
    for number, step in enumerate(steps, 1):
        read = {*own, *(key for later in steps[number:] for key in later.inputs)}
        written = {alias for key in step.outputs for alias in aliases(shape, key)}
        if not step.op.changes_count and read.isdisjoint(written):
            reason = f"it writes {listing(step.outputs)}, and the task reads {listing(own)}"
            notes.add(f"The op {step.op.name} has no effect: {reason}", shape.where)


def run_on_input(ops: Sequence[Op], given: Mapping[str, Any], columns: Sequence[Column]) -> Mapping[str, Any]:
    """Runs maps on an input to `predict`, whose keys are the tasks' own and not the training file's."""
    record = Record(given, tuple(given), "An input to predict")
    columns = [column for column in columns if not column.target]
    if columns:
        columns[0] = replace(columns[0], names=(*columns[0].names, "text", "words"))
    hints = {column.key: column.chosen for column in columns if column.chosen is not None}
    picker = Picker(columns, hints, targets=False)
    before = Picker([replace(column, chosen=None) for column in columns], {}, targets=False).locate(record)
    # With no columns to count, an index can only stand for the reader's own choice of it.
    steps = plan(ops, replace(record, columns=()), picker, lenient=True)
    for step in steps:
        record = step.write(record, step.call(record), record.where)
    written = {key for step in steps for key in step.outputs}
    after = picker.locate(replace(record, columns=()))
    return {**record.values, **{before.get(key, key): record.values[at] for key, at in after.items() if at in written}}
