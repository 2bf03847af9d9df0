"""A teacher's soft targets: the file that holds them, and the task that trains on them."""

import io
import sqlite3
import threading
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from multihead.core.errors import CheckpointError
from multihead.core.records import Example, TaughtExample
from multihead.core.saved import DamagedError
from multihead.planning.budgets import DataSummary
from multihead.training.data.sets import TrainingSet
from multihead.training.data.tasks import PreparedTask
from multihead.training.data.unlabelled import TextPool

# The name of a task's part on unlabelled text, if it has labelled data too.
TAUGHT_SUFFIX = "/unlabelled"


def pack(target: np.ndarray) -> bytes:
    """Most probabilities are next to nothing, and compress well. The format has a checksum."""
    np.save(buffer := io.BytesIO(), target, allow_pickle=False)
    return zlib.compress(buffer.getvalue(), 1)


class TargetWriter:
    """Fills a file of soft targets, which has another name until it is whole. Each `append` survives a kill."""

    def __init__(self, path: Path) -> None:
        self._path, self._partial = path, path.with_suffix(".partial")

    def count(self) -> int:
        """The targets so far."""
        with self._opened() as file:
            return int(file.execute("SELECT coalesce(max(rowid), 0) FROM targets").fetchone()[0])

    def append(self, packed: Sequence[bytes]) -> None:
        with self._opened() as file:
            file.executemany("INSERT INTO targets VALUES (?)", [(target,) for target in packed])

    def finish(self) -> None:
        self._partial.replace(self._path)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._partial)) as file, file:
                file.execute("CREATE TABLE IF NOT EXISTS targets (target BLOB)")
                yield file
        except sqlite3.DatabaseError as error:
            raise CheckpointError(
                f"Could not write {self._partial} ({error}). Check the free disk space. If the file is damaged, "
                "remove it, and the teacher labels the texts again."
            ) from None


class TaughtExamples(Sequence[Example]):
    """A pool's texts. Once a file of their soft targets has been opened, each comes with its target."""

    def __init__(self, pool: TextPool) -> None:
        self.pool = pool
        self._targets: tuple[Path, sqlite3.Connection] | None = None
        self._lock = threading.Lock()

    def open(self, path: Path) -> None:
        if not path.is_file():
            raise CheckpointError(f"{path} is missing. With teachers, every machine must see the same output folder.")
        address = f"{path.absolute().as_uri()}?immutable=1"
        self._targets = path, sqlite3.connect(address, uri=True, check_same_thread=False)

    def __len__(self) -> int:
        return len(self.pool)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[at] for at in range(len(self))[row]]
        assert self._targets is not None, "the teacher has not labelled the texts yet"
        example, (path, file) = self.pool[row], self._targets
        try:
            with self._lock:
                [(packed,)] = file.execute("SELECT target FROM targets WHERE rowid = ?", [range(len(self))[row] + 1])
            return TaughtExample(example.inputs, np.load(io.BytesIO(zlib.decompress(packed))), example.where)
        except (sqlite3.DatabaseError, zlib.error, TypeError, ValueError) as error:
            raise DamagedError(
                f"{path} is damaged ({error}). Remove it and resume: the teacher then labels the texts again."
            ) from None


@dataclass(frozen=True)
class TaughtSet(TrainingSet):
    examples: TaughtExamples

    @cached_property
    def summary(self) -> DataSummary:
        return DataSummary(len(self.examples), f"unlabelled {self.examples.pool.texts}")


@dataclass(frozen=True, kw_only=True)
class TaughtTask(PreparedTask):
    """The part of the task `student` that trains on its teacher's soft targets."""

    student: str
    examples: TaughtExamples

    def sizes(self, epoch: int, rows: Sequence[int]) -> np.ndarray:
        """There may be millions of texts, so each is tokenized only when it is drawn."""
        return self.collate([self.examples.pool[row] for row in rows], "predict", [0] * len(rows)).sizes
