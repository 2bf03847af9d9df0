"""Overlapping windows over items that do not fit in one sequence."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from multihead.core.batch import offsets_of

Window = tuple[int, int]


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
