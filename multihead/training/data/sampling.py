"""Which examples make up a step's batch, and how they are divided among processes and into micro-batches.

It is all a pure function of the seed, the data and the step.
"""

import functools
from collections.abc import Mapping, Sequence

from multihead.core.batch import Batch
from multihead.core.scheduler import Scheduler
from multihead.core.seeds import derive_seed, permutation
from multihead.planning.plan import Draw
from multihead.training.data.tasks import PreparedTasks
from multihead.training.data.workers import Rows, collate

# An example's pass over the data, and its row there.
Position = tuple[int, int]


class Sampler:
    """A data set's rows without end, reshuffled on each pass."""

    def __init__(self, size: int, seed: int, task: str) -> None:
        self._size = size
        self._order = functools.lru_cache(2)(lambda lap: permutation(size, derive_seed(seed, task, lap)))

    def take(self, start: int, count: int) -> list[Position]:
        places = (divmod(place, self._size) for place in range(start, start + count))
        return [(lap, int(self._order(lap)[index])) for lap, index in places]


class BatchSampler:
    """Finds the examples of the plan's draws. `collators` has each task with the reader of each epoch."""

    def __init__(self, tasks: PreparedTasks, seed: int) -> None:
        self._tasks = tasks
        self._seed = seed
        self._sampler = functools.cache(lambda task, size: Sampler(size, seed, task))
        self.collators = {
            name: Scheduler({epoch: task.for_model(reader=data.reader) for epoch, data in task.data.values.items()})
            for name, task in tasks.items()
        }

    def positions(self, draw: Draw, epoch: int) -> list[Position]:
        """The tasks of a draw have the same texts, and all follow the first one's order."""
        first = self._tasks[draw.tasks[0]]
        return self._sampler(first.name, len(first.data.at(epoch).pool)).take(draw.start, draw.size)

    def rows(self, positions: Mapping[str, Sequence[Position]], epoch: int) -> Rows:
        """Each task's examples, and a seed for each that is new on every pass."""
        rows = {}
        for name, chosen in positions.items():
            examples = self._tasks[name].data.at(epoch).pool
            rows[name] = [examples[row] for _, row in chosen], [derive_seed(self._seed, name, *at) for at in chosen]
        return rows

    def whole_batch(self, draws: Sequence[Draw], epoch: int) -> Batch:
        """All the examples of these draws, as one batch."""
        positions: dict[str, list[Position]] = {}
        for draw in draws:
            for name in draw.tasks:
                positions.setdefault(name, []).extend(self.positions(draw, epoch))
        return collate(self.collators, epoch, [self.rows(positions, epoch)])[0]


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
