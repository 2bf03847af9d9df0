"""Fits texts into sequences of at most `max_len` tokens: by cutting them, or by overlapping windows."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import numpy as np

from multihead.core.batch import Framed, Tokens, flat, offsets_of
from multihead.core.errors import ConfigError
from multihead.text.tokenizer import Tokenizer, frame_all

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
    sequences, cut = [], []
    for index, (first, second) in enumerate(_token_ids(tokenizer, firsts, seconds)):
        room = room_for(tokenizer, max_len, pair=second is not None)
        if second is None:
            size = len(first)
            sequences.append(tokenizer.frame(first[:room]))
        else:
            size, kept = len(first) + len(second), _room_of_first(len(first), len(second), room)
            sequences.append(tokenizer.frame(first[:kept], second[: room - kept]))
        if size > room:
            cut.append(index)
    return sequences, cut


def fit_singles(tokenizer: Tokenizer, texts: Sequence[str], max_len: int) -> tuple[Tokens, list[int]]:
    """What `fit` gives for texts with no second, packed. It frames them all at once, which is quicker."""
    ids, room = [pieces.ids for pieces in tokenizer.pieces(texts)], room_for(tokenizer, max_len)
    sizes = np.array(list(map(len, ids)), np.int64)
    tokens, _ = frame_all(tokenizer, flat(ids), offsets_of(sizes)[:-1], np.minimum(sizes, room))
    return tokens, np.flatnonzero(sizes > room).tolist()


def fit_in_windows(
    tokenizer: Tokenizer, firsts: Sequence[str], seconds: Sequence[str | None] | None, max_len: int, limit: int
) -> tuple[list[list[Framed]], list[int]]:
    """Up to `limit` sequences per text or pair, and the indexes of those that still lost text.

    The first sequence is the one that `fit` gives. The others move on through the text, each repeating a quarter of
    the one before. In a pair they move through the longer text, and the other stays as it is.
    """
    documents: list[list[Framed]] = []
    cut = []
    for index, (first, second) in enumerate(_token_ids(tokenizer, firsts, seconds)):
        room = room_for(tokenizer, max_len, pair=second is not None)
        texts, rooms, longer = [first], [room], 0
        if second is not None:
            kept = _room_of_first(len(first), len(second), room)
            texts, rooms, longer = [first, second], [kept, room - kept], int(len(second) >= len(first))
        parts, width = [text[:size] for text, size in zip(texts, rooms, strict=True)], rooms[longer]
        spans = windows(min(len(texts[longer]), limit * width), width, width // 4)[:limit]
        documents.append([])
        for start, end in spans:
            parts[longer] = texts[longer][start:end]
            documents[-1].append(tokenizer.frame(*parts))
        if spans[-1][0] + sum(map(len, parts)) < sum(map(len, texts)):
            cut.append(index)
    return documents, cut


def _token_ids(
    tokenizer: Tokenizer, firsts: Sequence[str], seconds: Sequence[str | None] | None
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    seconds = [None] * len(firsts) if seconds is None else seconds
    partners = iter(tokenizer.pieces(text for text in seconds if text is not None))
    for first, text in zip(tokenizer.pieces(firsts), seconds, strict=True):
        yield first.ids, None if text is None else next(partners).ids


def _room_of_first(first: int, second: int, room: int) -> int:
    """How much the first text of a pair keeps, given their lengths."""
    half = (room + (first > second)) // 2  # the longer text gets the odd place
    return min(first, max(half, room - second))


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
