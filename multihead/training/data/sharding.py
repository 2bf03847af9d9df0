"""Divides a step's examples among the processes, and each one's share into micro-batches."""

from collections.abc import Sequence


def shard(sizes: Sequence[int], rank: int, ranks: int) -> list[int]:
    """The indices of one process's examples, in order. The longest go first, each to whoever has the fewest tokens."""
    if ranks == 1:
        return list(range(len(sizes)))
    loads, taken = [0] * ranks, []
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        lightest = loads.index(min(loads))
        loads[lightest] += sizes[index]
        if lightest == rank:
            taken.append(index)
    return sorted(taken)


def micro_batches(
    indices: Sequence[int], sizes: Sequence[int], max_examples: int | None, max_tokens: int | None
) -> list[list[int]]:
    """Runs of at most so many examples and tokens. An example with more tokens than that goes alone."""
    runs: list[list[int]] = []
    load = 0
    for index in indices:
        if not runs or len(runs[-1]) == max_examples or (max_tokens and load + sizes[index] > max_tokens):
            runs.append([])
            load = 0
        runs[-1].append(index)
        load += sizes[index]
    return runs
