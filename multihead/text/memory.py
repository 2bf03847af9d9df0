"""Tokenizes a data set once: for all the tasks that read it, for every pass, and through the disk for later runs.

A reader asks its tokenizer for pieces as ever, and gets them from a table. Since each text is looked up by its own
hash, no change to a reader, its options or its ops can bring stale pieces, and a new text is simply tokenized.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from multihead import __version__
from multihead.core.cache import Cache
from multihead.text.table import PieceTable, hashes
from multihead.text.tokenizer import Tokenizer, digest_of, split, through

# Raise it when `tokenizer.split` gives other rows than it did, or a table is laid out anew.
VERSION = 1
_FEW_TEXTS = 128
_PATIENCE_SECONDS = 30
_SECONDS_PER_EXAMPLE = 0.002


class TokenMemory:
    """The tables of some data sets. Those with the same texts and tokenizer share one."""

    def __init__(self) -> None:
        self._cache = Cache.of("tokens")
        self._entries: dict[str, _Entry] = {}

    @contextmanager
    def learning(self, tokenizer: Tokenizer, texts: str, examples: int) -> Iterator[Tokenizer]:
        """Gives a tokenizer that keeps all it is asked for within the block, where only one thread may use it.

        `texts` is a digest of the data set's texts.
        """
        recipe = repr((VERSION, __version__, digest_of(tokenizer), texts))
        key = hashlib.blake2b(recipe.encode(), digest_size=16).hexdigest()
        if key not in self._entries:
            self._entries[key] = _Entry(tokenizer, key, self._cache, examples)
        with self._entries[key].learning():
            yield through(tokenizer, self._entries[key].split)


class _Entry:
    def __init__(self, tokenizer: Tokenizer, key: str, cache: Cache | None, examples: int) -> None:
        self._tokenizer, self._key, self._cache = tokenizer, key, cache
        self._patience = _PATIENCE_SECONDS + _SECONDS_PER_EXAMPLE * examples
        self._table = self._stored() or PieceTable.empty()
        self._learned: list[PieceTable] | None = None
        self._turn = ExitStack()

    @contextmanager
    def learning(self) -> Iterator[None]:
        self._learned = []
        with self._turn:
            try:
                yield
                if self._learned:
                    self._table = PieceTable.joined([self._table, *self._learned])
                    if self._cache:
                        self._cache.write(self._key, self._table.to_bytes())
            finally:
                self._learned = None

    def split(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        keys = hashes(texts)
        if self._learned == []:
            self._wait_for(keys)
        places = self._table.find(keys)
        known = places >= 0
        if known.all():
            return self._table.take(places)
        lacking = np.flatnonzero(~known)
        lacking = lacking[np.unique(keys[lacking], return_index=True)[1]]
        new = PieceTable.of(keys[lacking], *split(self._tokenizer, [texts[index] for index in lacking.tolist()]))
        if self._learned is not None:
            _pile(self._learned, new)
        if known.any():
            new = PieceTable.joined([new, PieceTable.of(keys[known], *self._table.take(places[known]))])
        return new.take(new.find(keys))

    def _wait_for(self, keys: np.ndarray) -> None:
        """Another process may be at work on what is lacking. If none was, this one keeps the turn until it is done."""
        if self._cache and (self._table.find(keys) < 0).any():
            self._turn.enter_context(self._cache.turn(self._key, self._patience))
            if (stored := self._stored()) and len(stored.keys) > len(self._table.keys):
                self._table = stored
            if (self._table.find(keys) >= 0).all():
                self._turn.close()

    def _stored(self) -> PieceTable | None:
        content = self._cache and self._cache.read(self._key)
        return PieceTable.from_bytes(content) if content else None


def _pile(tables: list[PieceTable], new: PieceTable) -> None:
    """Small tables are joined as they come, or a reader that asks for one text at a time would fill the memory."""
    while tables and len(tables[-1].keys) <= len(new.keys) < _FEW_TEXTS:
        new = PieceTable.joined([tables.pop(), new])
    tables.append(new)
