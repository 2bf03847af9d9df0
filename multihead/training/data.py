"""A task's training data: read, split, and summed up for the plan."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from multihead.core.errors import DataError
from multihead.core.records import Example
from multihead.core.seeds import derive
from multihead.readers.base import Reader
from multihead.training.planner import Supply, exact
from multihead.training.shuffle import permutation


@dataclass(frozen=True)
class TrainingSet:
    """`held_out` is the part that `dev_fraction` set aside."""

    reader: Reader
    examples: Sequence[Example]
    held_out: Sequence[Example] = ()

    @classmethod
    def read(cls, task: str, reader: Reader, seed: int) -> "TrainingSet":
        examples = reader.read("train")
        if all(example.target is None for example in examples):
            raise DataError(
                f"None of the {len(examples)} training examples of task {task!r} has a label. Check `label`."
            )
        return cls(reader, *hold_out(task, reader, examples, seed))

    @cached_property
    def supply(self) -> Supply:
        source = self.reader.source
        file = os.path.realpath(source) if isinstance(source, str | os.PathLike) else None
        return Supply(len(self.examples), _digest(map(self.reader.text_of, self.examples)), file)


def hold_out(task: str, reader: Reader, examples: list[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Splits off the reader's `dev_fraction`, the same rows for every task on the same texts.

    A family of rows goes to one side whole, but for one that the exact count may have to split.
    """
    if not reader.dev_fraction:
        return examples, []
    count = max(1, round(exact(reader.dev_fraction) * len(examples)))
    if count >= len(examples):
        raise DataError(f"dev_fraction leaves task {task!r} none of its {len(examples)} examples. Lower it.")
    kin = defaultdict(list)
    for row, example in enumerate(examples):
        kin[reader.family_of(example)].append(row)
    families, held, too_large = list(kin.values()), set[int](), list[int]()
    for index in permutation(len(families), derive(seed, "dev")):
        if len(held) + len(families[index]) <= count:
            held.update(families[index])
        elif not too_large:
            too_large = families[index]
    held.update(too_large[: count - len(held)])
    return [e for row, e in enumerate(examples) if row not in held], [examples[row] for row in sorted(held)]


def fingerprint(examples: Sequence[Example]) -> str:
    """Tells data sets apart by their inputs and targets, wherever their files lie."""
    return f"{len(examples)} examples, digest {_digest((*e.inputs.values(), e.target) for e in examples)}"


def _digest(items: Iterable[object]) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for item in items:
        digest.update(repr(item).encode())
    return digest.hexdigest()
