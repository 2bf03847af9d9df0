"""A task's training data: read, split, and summed up for the plan."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from multihead.core.errors import DataError
from multihead.core.files import expand_path
from multihead.core.notes import Notes
from multihead.core.records import Example, digest
from multihead.core.scheduler import Scheduler
from multihead.core.seeds import derive_seed, permutation
from multihead.model.task import Task
from multihead.planning.budgets import Supply, exact
from multihead.readers.base import Reader
from multihead.text.cache import TokenCache


@dataclass(frozen=True)
class TrainingSet:
    """`held_out` is the part that `dev_fraction` set aside."""

    reader: Reader
    examples: Sequence[Example]
    held_out: Sequence[Example] = ()

    @classmethod
    def read(cls, task: str, reader: Reader, seed: int, first: "TrainingSet | None" = None) -> "TrainingSet":
        """Only a task's `first` set holds rows out. A later one on the same source goes without those same rows."""
        examples = reader.read("train")
        if all(example.target is None for example in examples):
            raise DataError(
                f"None of the {len(examples)} training examples of task {task!r} has a label. Check `label`."
            )
        if first is None:
            return cls(reader, *hold_out(task, reader, examples, seed))
        held = {example.record for example in first.held_out} if _origins(first.reader) & _origins(reader) else set()
        return cls(reader, _without(task, examples, held))

    @cached_property
    def supply(self) -> Supply:
        source = self.reader.source
        file = os.path.realpath(expand_path(source)) if isinstance(source, str | os.PathLike) else None
        return Supply(len(self.examples), digest(map(self.reader.text_of, self.examples)), file)


def read_phases(task: str, readers: Scheduler[Reader], seed: int) -> Scheduler[TrainingSet]:
    sets: dict[int, TrainingSet] = {}
    for epoch, reader in readers.values.items():
        sets[epoch] = TrainingSet.read(task, reader, seed, sets.get(0))
    return Scheduler(sets)


def surveyed(
    tasks: Mapping[str, Task], data: Mapping[str, Scheduler[TrainingSet]]
) -> tuple[dict[str, Scheduler[TrainingSet]], dict[str, Scheduler[np.ndarray]]]:
    """The data with readers that have its pieces at hand, and each example's tokens. The readers must be bound."""
    memory, notes = TokenCache(), Notes()

    def survey(task: Task, one: TrainingSet) -> tuple[TrainingSet, np.ndarray]:
        task, sizes = replace(task, reader=one.reader).survey(one.examples, "train", notes, memory, one.supply.texts)
        notes.report()
        return replace(one, reader=task.reader), sizes

    found = {name: data[name].map(partial(survey, task)) for name, task in tasks.items()}
    sets = {name: both.map(lambda pair: pair[0]) for name, both in found.items()}
    return sets, {name: both.map(lambda pair: pair[1]) for name, both in found.items()}


def hold_out(task: str, reader: Reader, examples: list[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Splits off the reader's `dev_fraction` of its records, the same ones for every task on the same texts.

    A family goes to one side whole, but for one that the exact count may have to split. So does all that ops made
    of one record.
    """
    if not reader.dev_fraction:
        return examples, []
    kin = defaultdict(list)
    for where, example in {example.record: example for example in examples}.items():
        kin[reader.family_of(example)].append(where)
    families, held, too_large = list(kin.values()), set[str](), list[str]()
    count = max(1, round(exact(reader.dev_fraction) * sum(map(len, families))))
    for index in permutation(len(families), derive_seed(seed, "dev")):
        if len(held) + len(families[index]) <= count:
            held.update(families[index])
        elif not too_large:
            too_large = families[index]
    held.update(too_large[: count - len(held)])
    scored = examples
    if any(("train" in op.modes) != ("eval" in op.modes) and not op.every_pass for op in reader.ops):
        scored = reader.link(list(reader.stream("eval", Notes())), Notes())
    return _without(task, examples, held), [example for example in scored if example.record in held]


def fingerprint(examples: Sequence[Example]) -> str:
    """Tells data sets apart by their inputs and targets, wherever their files lie."""
    return f"{len(examples)} examples, digest {digest((*e.inputs.values(), e.target) for e in examples)}"


def _without(task: str, examples: Sequence[Example], held: set[str]) -> list[Example]:
    kept = [example for example in examples if example.record not in held]
    if not kept:
        raise DataError(f"dev_fraction leaves task {task!r} none of its {len(examples)} examples. Lower it.")
    return kept


def _origins(reader: Reader) -> set[object]:
    return {os.path.realpath(path) for path in reader.paths} or {id(reader.source)}
