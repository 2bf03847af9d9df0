"""The pieces of many texts in flat arrays, where each is found by a hash of its text."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from multihead.core.batch import offsets_of, ranges

_HASH = np.dtype("S16")
_LONG = np.dtype("<i8")


def hashes(texts: Iterable[str]) -> np.ndarray:
    digests = [hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest() for text in texts]
    return np.frombuffer(b"".join(digests), _HASH)


@dataclass(frozen=True)
class PieceTable:
    """The text whose hash is `keys[i]` has `sizes[i]` of the `rows` from `starts[i]` on. `keys` is sorted.

    `rows` are those of `tokenizer.split`, in the narrowest type that holds them.
    """

    keys: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, rows: np.ndarray, sizes: np.ndarray) -> "PieceTable":
        order = np.argsort(keys)
        narrow = rows.astype(np.min_scalar_type(rows.max(initial=0)))
        return cls(keys[order], offsets_of(sizes)[order], sizes[order], narrow)

    @classmethod
    def empty(cls) -> "PieceTable":
        return cls.of(hashes([]), np.zeros((0, 4), np.int64), np.zeros(0, np.int64))

    @classmethod
    def joined(cls, tables: Sequence["PieceTable"]) -> "PieceTable":
        shifts = offsets_of([len(table.rows) for table in tables])
        keys, first = np.unique(np.concatenate([table.keys for table in tables]), return_index=True)
        starts = np.concatenate([table.starts + shift for table, shift in zip(tables, shifts, strict=False)])[first]
        sizes = np.concatenate([table.sizes for table in tables])[first]
        return cls(keys, starts, sizes, np.concatenate([table.rows for table in tables]))

    @classmethod
    def from_bytes(cls, content: memoryview) -> "PieceTable":
        """A table that lies in `content`, with no copy made."""
        count, width = np.frombuffer(content, _LONG, 2).tolist()
        numbers = np.frombuffer(content, _LONG, 2 + 2 * count)
        keys = np.frombuffer(content, _HASH, count, numbers.nbytes)
        rows = np.frombuffer(content[numbers.nbytes + keys.nbytes :], f"<u{width}")
        return cls(keys, numbers[2 : 2 + count], numbers[2 + count :], rows.reshape(-1, 4))

    def to_bytes(self) -> list[memoryview]:
        """What `from_bytes` takes, in parts."""
        width = self.rows.itemsize
        numbers = (np.asarray(part, _LONG) for part in ([len(self.keys), width], self.starts, self.sizes))
        return [part.data for part in (*numbers, self.keys, np.asarray(self.rows, f"<u{width}").ravel())]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's index, or -1."""
        if not len(self.keys):
            return np.full(len(keys), -1)
        places = np.searchsorted(self.keys, keys) % len(self.keys)
        return np.where(self.keys[places] == keys, places, -1)

    def take(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What `tokenizer.split` gives for the texts at these indexes."""
        sizes = self.sizes[places]
        return self.rows.take(ranges(self.starts[places], sizes), axis=0), sizes
