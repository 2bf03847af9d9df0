"""A task's training data: read, split, and summed up for the plan."""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from multihead.core.errors import ConfigError, DataError
from multihead.core.example_file import ExampleFile, kept_like, those_with
from multihead.core.files import expand_path
from multihead.core.notes import Notes
from multihead.core.records import Example, digest
from multihead.core.scheduler import Scheduler, as_schedule
from multihead.planning.budgets import DataSummary
from multihead.readers.base import Reader, keeping_rejected, training_examples


@dataclass(frozen=True)
class Source:
    """A reader whose training examples are read once, however often a run on them is planned."""

    reader: Reader

    @cached_property
    def examples(self) -> Sequence[Example]:
        return training_examples(self.reader)

    @cached_property
    def as_first_release(self) -> "Source":
        """The examples as a run with the first defaults reads them. An iterator cannot be read a second time."""
        is_final = self.reader._keeps_rejected or isinstance(self.reader.source, Iterator)
        return self if is_final else Source(keeping_rejected(self.reader))

    def without_max_len(self) -> "Source":
        """The same examples, for a model that has its own `max_len`."""
        other, config = Source(copy.copy(self.reader)), self.reader.get_config()
        vars(other.reader)["_arguments"] = config | {"max_len": None} if "max_len" in config else config
        vars(other)["examples"] = self.examples
        return other


@dataclass(frozen=True)
class TrainingSet:
    """`held_out` is the part that `dev_fraction` set aside. `sizes` has the tokens of each of `pool`, once tokenized.

    `label_examples` are made of the labels' names. They are drawn with the others, and the plan does not count them.
    """

    reader: Reader
    examples: Sequence[Example]
    held_out: Sequence[Example] = ()
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    label_examples: Sequence[Example] = ()

    @classmethod
    def read(
        cls, task: str, source: Source, dev_rows: Sequence[int], first: "TrainingSet | None" = None
    ) -> "TrainingSet":
        """A task's `first` set holds the `dev_rows` out. A later one on the same source goes without those rows."""
        reader, examples = source.reader, source.examples
        if all(example.target is None for example in examples):
            raise DataError(
                f"None of the {len(examples)} training examples of task {task!r} has a label. Check `label`."
            )
        if first is None:
            return cls(reader, *_hold_out(task, source, dev_rows))
        held = {example.record for example in first.held_out} if _origins(first.reader) & _origins(reader) else set()
        return cls(reader, _without(task, examples, held))

    @cached_property
    def pool(self) -> Sequence[Example]:
        """All that batches are drawn from."""
        made = self.label_examples
        return kept_like(self.examples, chain(self.examples, made)) if made else self.examples

    @property
    def is_on_disk(self) -> bool:
        """If so, it has no `sizes`, and each example is tokenized as it is drawn."""
        return isinstance(self.examples, ExampleFile)

    def sizes_of(self, rows: Sequence[int]) -> np.ndarray:
        if not self.is_on_disk:
            return self.sizes[list(rows)]
        return self.reader.collate([self.pool[row] for row in rows], "train", range(len(rows))).sizes

    @cached_property
    def summary(self) -> DataSummary:
        source = self.reader.source
        file = os.path.realpath(expand_path(source)) if isinstance(source, str | os.PathLike) else None
        return DataSummary(len(self.examples), digest(map(self.reader.text_of, self.pool)), file)


def sources_of(task: str, given: Any) -> Scheduler[Source]:
    """A task's data by epoch, from a schedule of readers, from the schedules within a reader, or from both."""
    outer = as_schedule(given)
    for reader in outer.values.values():
        if not isinstance(reader, Reader):
            raise ConfigError(f"Task {task!r} got {reader!r:.60}. Give it a reader, as in ClassifyReader(path).")
    inner = outer.map(lambda reader: reader.phases())
    changes = {epoch for phases in inner.values.values() for epoch in phases.values if inner.at(epoch) is phases}
    return Scheduler({epoch: Source(inner.at(epoch).at(epoch)) for epoch in {*outer.values, *changes}})


def read_phases(task: str, sources: Scheduler[Source], dev_rows: Sequence[int]) -> Scheduler[TrainingSet]:
    sets: dict[int, TrainingSet] = {}
    for epoch, source in sources.values.items():
        sets[epoch] = TrainingSet.read(task, source, dev_rows, sets.get(0))
    return Scheduler(sets)


def _hold_out(task: str, source: Source, dev_rows: Sequence[int]) -> tuple[Sequence[Example], Sequence[Example]]:
    """The examples to train on, and those of the records `dev_rows` as evaluation reads them."""
    reader, scored = source.reader, source.examples
    if not dev_rows:
        return scored, []
    records, wanted = dict.fromkeys(example.record for example in scored), set(dev_rows)
    held = {record for row, record in enumerate(records) if row in wanted}
    if any(("train" in op.modes) != ("eval" in op.modes) and not op.every_pass for op in reader.ops):
        scored = reader.link(list(reader.stream("eval", Notes())), Notes())
    return _without(task, source.examples, held), [example for example in scored if example.record in held]


def _without(task: str, examples: Sequence[Example], held: set[str]) -> Sequence[Example]:
    kept = those_with(lambda example: example.record not in held, examples)
    if not kept:
        raise DataError(f"dev_fraction leaves task {task!r} none of its {len(examples)} examples. Lower it.")
    return kept


def _origins(reader: Reader) -> set[object]:
    return {os.path.realpath(path) for path in reader.paths} or {id(reader.source)}
