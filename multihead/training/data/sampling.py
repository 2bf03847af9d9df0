"""Which rows make up a step's batch, and how they are divided among processes and micro-batches."""

import functools
from collections.abc import Sequence

from multihead.core.seeds import derive_seed, permutation


class Sampler:
    """A data set's rows without end, reshuffled on each pass."""

    def __init__(self, size: int, seed: int, task: str) -> None:
        self._size = size
        self._order = functools.lru_cache(2)(lambda lap: permutation(size, derive_seed(seed, task, lap)))

    def take(self, start: int, count: int) -> list[tuple[int, int]]:
        """The pass and the row at each of `count` places."""
        places = (divmod(place, self._size) for place in range(start, start + count))
        return [(lap, int(self._order(lap)[index])) for lap, index in places]


def shard(sizes: Sequence[int], rank: int, ranks: int) -> list[int]:
    """The places of one process's examples, in order. The longest go first, each to whoever has the fewest tokens."""
    if ranks == 1:
        return list(range(len(sizes)))
    loads, own = [0] * ranks, []
    for place in sorted(range(len(sizes)), key=lambda place: -sizes[place]):
        lightest = loads.index(min(loads))
        loads[lightest] += sizes[place]
        if lightest == rank:
            own.append(place)
    return sorted(own)


def micro_batches(
    places: Sequence[int], sizes: Sequence[int], examples: int | None, tokens: int | None
) -> list[list[int]]:
    """Runs of at most so many examples and tokens. An example with more tokens than that goes alone."""
    pieces: list[list[int]] = []
    load = 0
    for place in places:
        if not pieces or len(pieces[-1]) == examples or (tokens and load + sizes[place] > tokens):
            pieces.append([])
            load = 0
        pieces[-1].append(place)
        load += sizes[place]
    return pieces
