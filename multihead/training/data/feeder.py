"""Builds this process's share of each step's batch from the plan alone, ahead of the loop that trains on it."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from multihead.core.batch import Batch
from multihead.core.scheduler import Scheduler
from multihead.core.seeds import derive_seed
from multihead.model.network import DeviceBatch
from multihead.planning.plan import Draw, Step
from multihead.training.data import workers
from multihead.training.data.sampling import Sampler, micro_batches, shard
from multihead.training.setup.stages import Course

_AHEAD = 2

# An example's pass, and its row in the data.
Place = tuple[int, int]


@dataclass(frozen=True)
class Piece:
    """A micro-batch, and its tensors on the device. `draw` is the number of its batch within the step."""

    batch: Batch
    placed: DeviceBatch
    draw: int = 0


@dataclass(frozen=True)
class StepBatch:
    """What `get_one_batch` gives and `train_one_step` takes. `pieces` are this process's, and may be none."""

    step: Step
    pieces: tuple[Piece, ...]
    _whole: Callable[[], Batch] = field(repr=False, compare=False)

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.step.tasks

    @functools.cached_property
    def batch(self) -> Batch:
        """All of the step's examples, however they are divided."""
        return self._whole()


class Feeder:
    def __init__(self, course: Course) -> None:
        self._course = course
        self._tasks = {
            name: Scheduler({at: replace(task, reader=one.reader) for at, one in course.data[name].values.items()})
            for name, task in course.tasks.items()
        }
        self._stream = functools.cache(lambda task, size: Sampler(size, course.settings.seed, task))

    def batch(self, index: int) -> StepBatch:
        """The batch at a step: a pure function of the seed, the data and the step."""
        step = self._course.plan.step(index)
        draws, rows = self._pieces(step)
        return self._placed(step, draws, functools.partial(workers.assemble, self._tasks, step.epoch, rows))

    def whole(self, draws: Sequence[Draw], epoch: int) -> Batch:
        """All the examples of these draws, as one batch."""
        places: dict[str, list[Place]] = {}
        for draw in draws:
            for name in draw.tasks:
                places.setdefault(name, []).extend(self._places(draw, epoch))
        return workers.assemble(self._tasks, epoch, [self._rows(places, epoch)])[0]

    @contextmanager
    def prefetching(self, steps: Iterable[int], num_workers: int = 0) -> Iterator[Iterator[StepBatch]]:
        """The batches of these steps, built in a thread, or in that many processes, and put on the device."""

        def submit(step: Step) -> Future[StepBatch]:
            draws, rows = self._pieces(step)
            if pool is None:
                build = functools.partial(workers.assemble, self._tasks, step.epoch, rows)
            else:
                build = functools.partial(pool.submit(workers.assemble_in_worker, step.epoch, rows).result)
            return thread.submit(self._placed, step, draws, build)

        def batches() -> Iterator[StepBatch]:
            waiting: deque[Future[StepBatch]] = deque()
            with workers.explaining():
                for step in map(self._course.plan.step, steps):
                    waiting.append(submit(step))
                    if len(waiting) > _AHEAD * max(1, num_workers):
                        yield waiting.popleft().result()
                while waiting:
                    yield waiting.popleft().result()

        with ExitStack() as stack:
            if pool := workers.start(self._tasks, num_workers) if num_workers else None:
                stack.callback(pool.shutdown, cancel_futures=True)
            thread = ThreadPoolExecutor(1, "multihead-feeder")
            stack.callback(thread.shutdown, cancel_futures=True)
            yield batches()

    def _placed(self, step: Step, draws: Sequence[int], build: Callable[[], list[Batch]]) -> StepBatch:
        def whole() -> Batch:
            if len(pieces) == self._course.world.size == 1:
                return pieces[0].batch
            return self.whole(step.draws, step.epoch)

        pieces = tuple(
            Piece(batch, self._course.network.place(batch, targets=True), draw)
            for draw, batch in zip(draws, build(), strict=True)
        )
        return StepBatch(step, pieces, whole)

    def _pieces(self, step: Step) -> tuple[list[int], list[workers.Rows]]:
        """For each of this process's micro-batches, the number of its draw, and its rows."""
        course, draws, pieces = self._course, [], []
        for number, draw in enumerate(step.draws):
            places = self._places(draw, step.epoch)
            rows = [row for _, row in places]
            sizes = np.max([course.sizes[name].at(step.epoch)[rows] for name in draw.tasks], axis=0).tolist()
            own = shard(sizes, course.world.rank, course.world.size)
            for piece in micro_batches(
                own, sizes, course.settings.micro_batch_size, course.settings.micro_batch_tokens
            ):
                draws.append(number)
                some = [places[index] for index in piece]
                pieces.append(self._rows(dict.fromkeys(draw.tasks, some), step.epoch))
        return draws, pieces

    def _places(self, draw: Draw, epoch: int) -> Sequence[Place]:
        lead = draw.tasks[0]
        size = len(self._course.data[lead].at(epoch).examples)
        return self._stream(lead, size).take(draw.start, draw.size)

    def _rows(self, places: Mapping[str, Sequence[Place]], epoch: int) -> workers.Rows:
        """Each task's examples, and a seed for each that is new on every pass."""
        rows, seed = {}, self._course.settings.seed
        for name, own in places.items():
            examples = self._course.data[name].at(epoch).examples
            rows[name] = [examples[row] for _, row in own], [derive_seed(seed, name, *place) for place in own]
        return rows
