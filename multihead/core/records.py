"""The user's data before tokenizing: as it lay in the file, and as a task understood it."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Record:
    """One row, sentence or question.

    `values` holds it by column name; a column with no name has its index as its key. `columns` gives
    the keys in the file's order, for look-up by index, and leaves out keys that are only aliases.
    """

    values: Mapping[Any, Any]
    columns: tuple[Any, ...]
    where: str


@dataclass(frozen=True, slots=True)
class Example:
    """What a task makes of a record: its `inputs`, which `collate` reads, and the right answer.

    `target` is None where the record has no label. `where` is the place to name in a message.
    """

    inputs: Mapping[str, Any]
    target: Any = None
    where: str = ""
    id: Any = None

    @property
    def record(self) -> str:
        """The place of its record, which is the same for all the examples that an op expanded that into."""
        return re.sub(r"(, part \d+)+$", "", self.where) if ", part " in self.where else self.where


@dataclass(frozen=True, slots=True)
class TaughtExample(Example):
    """An unlabelled text. Its `target` is a teacher's soft target, as `Decoder.soft_targets` gave it."""


@dataclass(frozen=True)
class Schema:
    """What a task's training data settles. It is saved with the model, so `facts` must fit in JSON."""

    labels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)


def digest(items: Iterable[object]) -> str:
    """Tells sequences of plain values apart. Checkpoints hold these, so it must never change."""
    total = hashlib.blake2b(digest_size=8)
    for item in items:
        total.update(repr(item).encode())
    return total.hexdigest()
