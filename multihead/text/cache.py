"""Tokenizes a data set once: for all the tasks that read it, for every pass, and through the disk for later runs.

A reader asks its tokenizer for pieces as ever, and gets them from a table. Since each text is looked up by its own
hash, no change to a reader, its options or its ops can bring stale pieces, and a new text is simply tokenized.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from multihead import __version__
from multihead.core.batch import offsets_of, ranges
from multihead.core.cache import Cache
from multihead.text.tokenizer import Tokenizer, digest_of, encode_all, with_lookup

# Raise it when `tokenizer.encode_all` gives other rows than it did, or a table is laid out anew.
VERSION = 1
_FEW_TEXTS = 128
_PATIENCE_SECONDS = 30
_SECONDS_PER_EXAMPLE = 0.002
_HASH = np.dtype("S16")
_LONG = np.dtype("<i8")


def _hashes(texts: Iterable[str]) -> np.ndarray:
    digests = [hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest() for text in texts]
    return np.frombuffer(b"".join(digests), _HASH)


@dataclass(frozen=True)
class PieceTable:
    """The text whose hash is `keys[i]` has `sizes[i]` of the `rows` from `starts[i]` on. `keys` is sorted.

    `rows` are those of `tokenizer.encode_all`, in the narrowest type that holds them.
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
        """What `tokenizer.encode_all` gives for the texts at these indexes."""
        sizes = self.sizes[places]
        return self.rows.take(ranges(self.starts[places], sizes), axis=0), sizes


class TokenCache:
    """The tables of some data sets. Those with the same texts and tokenizer share one."""

    def __init__(self) -> None:
        self._cache = Cache.of("tokens")
        self._entries: dict[str, _Entry] = {}

    @contextmanager
    def recording(self, tokenizer: Tokenizer, texts: str, examples: int) -> Iterator[Tokenizer]:
        """Gives a tokenizer that keeps all it is asked for within the block, where only one thread may use it.

        `texts` is a digest of the data set's texts.
        """
        identity = repr((VERSION, __version__, digest_of(tokenizer), texts))
        key = hashlib.blake2b(identity.encode(), digest_size=16).hexdigest()
        if key not in self._entries:
            self._entries[key] = _Entry(tokenizer, key, self._cache, examples)
        with self._entries[key].recording():
            yield with_lookup(tokenizer, self._entries[key].lookup)


class _Entry:
    def __init__(self, tokenizer: Tokenizer, key: str, cache: Cache | None, examples: int) -> None:
        self._tokenizer, self._key, self._cache = tokenizer, key, cache
        self._timeout = _PATIENCE_SECONDS + _SECONDS_PER_EXAMPLE * examples
        self._table = self._stored() or PieceTable.of(_hashes([]), *encode_all(tokenizer, []))
        self._recorded: list[PieceTable] | None = None
        self._lock = ExitStack()

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._recorded = []
        with self._lock:
            try:
                yield
                if self._recorded:
                    self._table = PieceTable.joined([self._table, *self._recorded])
                    if self._cache:
                        self._cache.write(self._key, self._table.to_bytes())
            finally:
                self._recorded = None

    def lookup(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        keys = _hashes(texts)
        if self._recorded == []:
            self._wait_for(keys)
        places = self._table.find(keys)
        known = places >= 0
        if known.all():
            return self._table.take(places)
        missing = np.flatnonzero(~known)
        missing = missing[np.unique(keys[missing], return_index=True)[1]]
        new = PieceTable.of(keys[missing], *encode_all(self._tokenizer, [texts[index] for index in missing.tolist()]))
        if self._recorded is not None:
            _append_merging(self._recorded, new)
        if known.any():
            new = PieceTable.joined([new, PieceTable.of(keys[known], *self._table.take(places[known]))])
        return new.take(new.find(keys))

    def _wait_for(self, keys: np.ndarray) -> None:
        """Another process may be at work on what is missing. If none was, this one keeps the lock until it is done."""
        if self._cache and (self._table.find(keys) < 0).any():
            self._lock.enter_context(self._cache.lock(self._key, self._timeout))
            if (stored := self._stored()) and len(stored.keys) > len(self._table.keys):
                self._table = stored
            if (self._table.find(keys) >= 0).all():
                self._lock.close()

    def _stored(self) -> PieceTable | None:
        content = self._cache and self._cache.read(self._key)
        return PieceTable.from_bytes(content) if content else None


def _append_merging(tables: list[PieceTable], new: PieceTable) -> None:
    """Small tables are joined as they come, or a reader that asks for one text at a time would fill the memory."""
    while tables and len(tables[-1].keys) <= len(new.keys) < _FEW_TEXTS:
        new = PieceTable.joined([tables.pop(), new])
    tables.append(new)
