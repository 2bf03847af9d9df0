"""Builds each step's batch from the plan alone, ahead of the loop that trains on it."""

import functools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from multihead.core.batch import Batch
from multihead.core.scheduler import Scheduler
from multihead.core.seeds import derive
from multihead.model.task import Task
from multihead.training import workers
from multihead.training.data import TrainingSet
from multihead.training.plan import Plan, Step
from multihead.training.shuffle import Stream

_AHEAD = 2


@dataclass(frozen=True)
class StepBatch:
    """What `get_one_batch` gives and `train_one_step` takes."""

    step: Step
    batch: Batch

    @property
    def tasks(self) -> tuple[str, ...]:
        return self.step.tasks


class Feeder:
    def __init__(
        self, plan: Plan, tasks: Mapping[str, Task], data: Mapping[str, Scheduler[TrainingSet]], seed: int
    ) -> None:
        self._plan = plan
        self._data = data
        self._seed = seed
        self._tasks = {
            name: Scheduler({at: replace(task, reader=one.reader) for at, one in data[name].values.items()})
            for name, task in tasks.items()
        }
        self._stream = functools.cache(lambda task, size: Stream(size, seed, task))

    def batch(self, index: int) -> StepBatch:
        """The batch at a step: a pure function of the seed, the data and the step."""
        step = self._plan.step(index)
        return StepBatch(step, workers.assemble(self._tasks, step.epoch, self._rows(step)))

    @contextmanager
    def prefetching(self, steps: Iterable[int], num_workers: int = 0) -> Iterator[Iterator[StepBatch]]:
        """The batches of these steps, built in a thread, or in that many processes."""
        pool: Executor
        if num_workers:
            pool, assemble = workers.start(self._tasks, num_workers), workers.assemble_in_worker
        else:
            pool, assemble = ThreadPoolExecutor(1, "multihead-feeder"), functools.partial(workers.assemble, self._tasks)

        def batches() -> Iterator[StepBatch]:
            waiting: deque[tuple[Step, Future[Batch]]] = deque()
            with workers.explaining():
                for step in map(self._plan.step, steps):
                    waiting.append((step, pool.submit(assemble, step.epoch, self._rows(step))))
                    if len(waiting) > _AHEAD * max(1, num_workers):
                        due, future = waiting.popleft()
                        yield StepBatch(due, future.result())
                yield from (StepBatch(due, future.result()) for due, future in waiting)

        try:
            yield batches()
        finally:
            pool.shutdown(cancel_futures=True)

    def _rows(self, step: Step) -> workers.Rows:
        """Each task's examples at a step, and a seed for each that is new on every pass."""
        lead = step.tasks[0]
        size = len(self._data[lead].at(step.epoch).examples)
        places: Sequence[tuple[int, int]] = self._stream(lead, size).take(step.start, step.size)
        rows = {}
        for name in step.tasks:
            examples = self._data[name].at(step.epoch).examples
            rows[name] = [examples[row] for _, row in places], [derive(self._seed, name, *place) for place in places]
        return rows
