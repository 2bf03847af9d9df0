"""Training sets that are too large for memory, and ways of going over a set that leave such a one on disk."""

import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, starmap
from typing import Any, TypeVar

from multihead.core.errors import DataError
from multihead.core.records import Example

Value = TypeVar("Value")

MOST_IN_MEMORY = 100_000
# So many are stored together. More would be quicker to go through in order, and slower to draw at random.
_BLOCK = 16


class ExampleFile(Sequence[Example]):
    """Examples in a temporary file, which the system removes however the process ends. Any thread may read it."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock, self._bounds, self._size = threading.Lock(), array("q", [0]), 0
        rows = ((type(example), example.inputs, example.target, example.where, example.id) for example in examples)
        while block := list(islice(rows, _BLOCK)):
            self._append(pickle.dumps(block))
            self._size += len(block)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            rows = range(self._size)[row]
            return list(islice(self, rows.stop)) if (rows.start, rows.step) == (0, 1) else [self[at] for at in rows]
        block, place = divmod(range(self._size)[row], _BLOCK)
        return _example(*self._block(block)[place])

    def __iter__(self) -> Iterator[Example]:
        return starmap(_example, chain.from_iterable(map(self._block, range(len(self._bounds) - 1))))

    def _append(self, block: bytes) -> None:
        try:
            self._bounds.append(self._bounds[-1] + self._file.write(block))
            self._file.flush()
        except OSError as error:
            raise DataError(
                f"So many examples are kept in a temporary file, which cannot be written ({error.strerror}). "
                "Set TMPDIR to a folder with room."
            ) from None

    def _block(self, number: int) -> list[tuple[Any, ...]]:
        with self._lock:
            self._file.seek(start := self._bounds[number])
            return pickle.loads(self._file.read(self._bounds[number + 1] - start))


def _example(kind: type[Example], *fields: Any) -> Example:
    return kind(*fields)


def on_disk_if_many(examples: Iterable[Example]) -> Sequence[Example]:
    examples = iter(examples)
    first = list(islice(examples, MOST_IN_MEMORY + 1))
    return first if len(first) <= MOST_IN_MEMORY else ExampleFile(chain(first, examples))


def kept_like(others: Sequence[Example], examples: Iterable[Example]) -> Sequence[Example]:
    """The examples in a list, unless the `others` are on disk."""
    return on_disk_if_many(examples) if isinstance(others, ExampleFile) else list(examples)


def those_with(test: Callable[[Example], object], examples: Sequence[Example]) -> Sequence[Example]:
    """The examples that pass the test. If all do, no copy is made."""
    return examples if all(map(test, examples)) else kept_like(examples, filter(test, examples))


def labelled_among(examples: Sequence[Example]) -> Sequence[Example]:
    return those_with(lambda example: example.target is not None, examples)


class Lazily(Iterable[Value]):
    """Stands in for a list of something about each example: every loop over it calls `values` anew."""

    def __init__(self, values: Callable[[], Iterator[Value]]) -> None:
        self._values = values

    def __iter__(self) -> Iterator[Value]:
        return self._values()
