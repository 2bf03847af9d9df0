"""Builds this process's share of each step's batch from the plan alone, ahead of the loop that trains on it."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from multihead.config.settings import RunSettings
from multihead.core.batch import LONG_EXAMPLE, Batch, pass_tokens
from multihead.distributed.world import World
from multihead.model.device_batch import DeviceBatch
from multihead.model.network import Network
from multihead.planning.plan import Draw, Plan, Step
from multihead.training.data import workers
from multihead.training.data.sampling import BatchSampler, Position, micro_batches, shard
from multihead.training.data.tasks import PreparedTasks

_AHEAD = 2


@dataclass(frozen=True)
class MicroBatch:
    """A part of a batch that goes through the network at once. `draw` is the number of its batch within the step."""

    batch: Batch
    tensors: DeviceBatch
    draw: int = 0


@dataclass(frozen=True)
class StepBatch:
    """What `get_one_batch` gives and `train_one_step` takes. `micro_batches` are this process's, and may be none."""

    step: Step
    micro_batches: tuple[MicroBatch, ...]
    _whole: Callable[[], Batch] = field(repr=False, compare=False)

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.step.tasks

    @functools.cached_property
    def batch(self) -> Batch:
        """All of the step's examples, however they are divided."""
        return self._whole()


class Feeder:
    def __init__(self, tasks: PreparedTasks, plan: Plan, network: Network, settings: RunSettings, world: World) -> None:
        self._tasks = tasks
        self._plan = plan
        self._network = network
        self._settings = settings
        self._world = world
        self._sampler = BatchSampler(tasks, settings.seed)
        # Each part draws its own dropout, so a run with the first defaults would not go on as it began.
        self._divides_long = settings.defaults != 1

    def batch(self, index: int) -> StepBatch:
        """The batch at a step: a pure function of the seed, the data and the step."""
        step = self._plan.step(index)
        draws, rows = self._share_of(step)
        return self._on_device(step, draws, lambda: workers.collate(self._sampler.collators, step.epoch, rows))

    @contextmanager
    def prefetching(self, steps: Iterable[int]) -> Iterator[Iterator[StepBatch]]:
        """The batches of these steps, built in a thread, or in `num_workers` processes, and put on the device."""
        collators, num_workers = self._sampler.collators, self._settings.num_workers

        def submit(step: Step) -> Future[StepBatch]:
            draws, rows = self._share_of(step)
            if pool is None:
                build = functools.partial(workers.collate, collators, step.epoch, rows)
            else:
                build = functools.partial(pool.submit(workers.collate_in_worker, step.epoch, rows).result)
            return thread.submit(self._on_device, step, draws, build)

        def batches() -> Iterator[StepBatch]:
            waiting: deque[Future[StepBatch]] = deque()
            with workers.explain_crash():
                for step in map(self._plan.step, steps):
                    waiting.append(submit(step))
                    if len(waiting) > _AHEAD * max(1, num_workers):
                        yield waiting.popleft().result()
                while waiting:
                    yield waiting.popleft().result()

        with ExitStack() as stack:
            if pool := workers.start(collators, num_workers) if num_workers else None:
                stack.callback(pool.shutdown, cancel_futures=True)
            thread = ThreadPoolExecutor(1, "multihead-feeder")
            stack.callback(thread.shutdown, cancel_futures=True)
            yield batches()

    def _on_device(self, step: Step, draws: Sequence[int], build: Callable[[], list[Batch]]) -> StepBatch:
        def whole() -> Batch:
            if len(parts) == self._world.size == 1:
                return parts[0].batch
            return self._sampler.whole_batch(step.draws, step.epoch)

        parts = tuple(
            MicroBatch(batch, self._network.to_device(batch, targets=True, pass_tokens=self._pass_tokens(batch)), draw)
            for draw, batch in zip(draws, build(), strict=True)
        )
        return StepBatch(step, parts, whole)

    def _pass_tokens(self, batch: Batch) -> int | None:
        return pass_tokens(batch, self._settings.micro_batch_tokens) if self._divides_long else None

    def _share_of(self, step: Step) -> tuple[list[int], list[workers.Rows]]:
        """For each of this process's micro-batches, the number of its draw, and its rows."""
        numbers, rows = [], []
        for number, draw in enumerate(step.draws):
            for positions in self._divide(draw, number, step.epoch):
                numbers.append(number)
                rows.append(self._sampler.rows(dict.fromkeys(draw.tasks, positions), step.epoch))
        return numbers, rows

    def _divide(self, draw: Draw, number: int, epoch: int) -> list[list[Position]]:
        positions, tasks = self._sampler.positions(draw, epoch), [self._tasks[name] for name in draw.tasks]
        rank, ranks, settings = self._world.rank, self._world.size, self._settings
        if any(task.head.couples_examples for task in tasks):
            return [positions] if number % ranks == rank else []
        rows = [row for _, row in positions]
        sizes = np.max([task.sizes(epoch, rows) for task in tasks], axis=0).tolist()
        tokens = settings.micro_batch_tokens
        if not tokens and self._divides_long and max(sizes) > LONG_EXAMPLE:
            tokens = LONG_EXAMPLE
        runs = micro_batches(shard(sizes, rank, ranks), sizes, settings.micro_batch_size, tokens)
        return [[positions[index] for index in run] for run in runs]
