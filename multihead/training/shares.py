"""Divides a step's examples among the processes, and each one's share into micro-batches."""

from collections.abc import Sequence


def share_of(sizes: Sequence[int], rank: int, ranks: int) -> list[int]:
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


def pieces_of(places: Sequence[int], sizes: Sequence[int], examples: int | None, tokens: int | None) -> list[list[int]]:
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
