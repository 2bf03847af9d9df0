"""One op at work on records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from multihead.core.errors import DataError, listing
from multihead.core.notes import Notes
from multihead.core.records import Record
from multihead.core.seeds import derive_seed
from multihead.readers.columns import value_of
from multihead.readers.ops.base import Expand, Filter, Op


@dataclass(frozen=True)
class Step:
    """An op with the keys that it reads and writes in one file's records."""

    op: Op
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]

    def call(self, record: Record, **extras: Any) -> Any:
        # Lists are copied, so that an op which changes one in place cannot spoil the later passes.
        values = [list(one) if isinstance(one := value_of(record, key), list) else one for key in self.inputs]
        try:
            given = self.op.apply(*values, **extras)
            if isinstance(self.op, Filter):
                return bool(given)
            return list(given) if isinstance(self.op, Expand) and not isinstance(given, str) else given
        except Exception as error:
            raise DataError(
                f"{record.where}: the op {self.op.name} failed ({type(error).__name__}: {error}). "
                f"It was given {listing(f'{value!r:.60}' for value in values)}. Mend the op or the record."
            ) from error

    def write(self, record: Record, given: Any, where: str) -> Record:
        if len(self.outputs) == 1:
            given = (given,)
        elif not isinstance(given, tuple | list) or len(given) != len(self.outputs):
            raise DataError(
                f"{record.where}: the op {self.op.name} gave {given!r:.60} for the outputs {listing(self.outputs)}. "
                "Return a tuple with a value for each, or set `outputs`."
            )
        values = dict(record.values)
        for key, value in zip(self.outputs, given, strict=True):
            values |= dict.fromkeys(aliases(record, key), value)
        added = tuple(key for key in self.outputs if key not in record.values)
        return Record(values, record.columns + added, where)

    def run(self, records: Iterable[Record], notes: Notes) -> Iterator[Record]:
        for record in records:
            given = self.call(record)
            if not self.op.changes_count:
                yield self.write(record, given, record.where)
            elif isinstance(given, str):
                raise DataError(f"{record.where}: the op {self.op.name} gave a string. Return a list of results.")
            elif not given:
                notes.add(f"The op {self.op.name} dropped records", record.where)
            elif isinstance(self.op, Filter):
                yield record
            else:
                yield from (self.write(record, one, f"{record.where}, part {n}") for n, one in enumerate(given, 1))


def aliases(record: Record, key: Any) -> list[Any]:
    """All the keys of one column: in CoNLL, `words` is the very list that column 0 is."""
    value = record.values.get(key)
    same = [other for other, one in record.values.items() if one is value] if isinstance(value, list) else []
    return same if any(other not in record.columns for other in same) and key in same else [key]


def vary(steps: Sequence[Step], record: Record, seed: int) -> Record:
    """The record after the steps that follow on from a chain's first every-pass op."""
    for number, step in enumerate(steps):
        extras = {"rng": Random(derive_seed(seed, "op", number))} if step.op.every_pass else {}
        record = step.write(record, step.call(record, **extras), record.where)
    return record
