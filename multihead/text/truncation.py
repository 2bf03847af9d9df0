"""Fits texts into sequences of at most `max_len` tokens: by cutting them, or by overlapping windows."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from multihead.core.batch import Framed, offsets_of
from multihead.core.errors import ConfigError
from multihead.text.tokenizer import Tokenizer

Window = tuple[int, int]


def room_for(tokenizer: Tokenizer, max_len: int, *, pair: bool = False) -> int:
    """How many pieces of text a sequence holds beside its special tokens: at least one for each text."""
    overhead = tokenizer.overhead(pair)
    if max_len < (least := overhead + 1 + pair):
        raise ConfigError(f"max_len is {max_len}, but special tokens take {overhead}. Set it to {least} or more.")
    return max_len - overhead


def fit(
    tokenizer: Tokenizer, firsts: Sequence[str], seconds: Sequence[str | None] | None, max_len: int
) -> tuple[list[Framed], list[int]]:
    """One sequence of at most `max_len` tokens per text or pair, and the indexes of those that lost text.

    Texts lose their ends, the longer of a pair first. A second text of None leaves the first alone in its sequence.
    """
    seconds = [None] * len(firsts) if seconds is None else seconds
    partners = iter(tokenizer.pieces(text for text in seconds if text is not None))
    sequences, cut = [], []
    for index, (first, text) in enumerate(zip(tokenizer.pieces(firsts), seconds, strict=True)):
        room = room_for(tokenizer, max_len, pair=text is not None)
        if text is None:
            size = len(first)
            sequences.append(tokenizer.frame(first.ids[:room]))
        else:
            second = next(partners)
            size = len(first) + len(second)
            half = (room + (len(first) > len(second))) // 2  # the longer text gets the odd place
            kept = min(len(first), max(half, room - len(second)))
            sequences.append(tokenizer.frame(first.ids[:kept], second.ids[: room - kept]))
        if size > room:
            cut.append(index)
    return sequences, cut


def windows(count: int, room: int, overlap: int, sizes: Sequence[int] | np.ndarray | None = None) -> list[Window]:
    """The (start, end) of each window over `count` items, in order. No items give one empty window.

    A window holds at most `room` items, and shares at most `overlap` with the one before; it always holds a new
    item, however large `overlap` is. With `sizes`, item `i` counts as `sizes[i]`, which must be from 1 to `room`.
    """
    bounds = range(count + 1) if sizes is None else offsets_of(sizes).tolist()
    found, start = [], 0
    while True:
        end = min(count, max(start + 1, bisect_right(bounds, bounds[start] + room) - 1))
        found.append((start, end))
        if end == count:
            return found
        start = min(end, bisect_left(bounds, max(bounds[end] - overlap, bounds[end + 1] - room)))


def best_windows(spans: Sequence[Window]) -> np.ndarray:
    """For each item, the index of the window where its shorter side has the most context; the earliest on a tie."""
    best = np.zeros(spans[-1][1], np.int64)
    context = np.full(len(best), -1)
    for index, (start, end) in enumerate(spans):
        before = np.arange(end - start)
        here = np.minimum(before, before[::-1])
        better = start + np.flatnonzero(here > context[start:end])
        best[better], context[better] = index, here[better - start]
    return best
