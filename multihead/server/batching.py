"""Answers many requests from one worker thread, in shared passes."""

import asyncio
import re
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from multihead.core.errors import DataError, MultiheadError
from multihead.inference.predictor import Predictor
from multihead.inference.runtime import BATCH_CHARACTERS
from multihead.server.checking import Order

Answers = list[dict[str, Any]]


@dataclass(eq=False)
class _Job:
    """`taken` counts the inputs that have been given to a pass."""

    order: Order
    outcome: "asyncio.Future[Answers]"
    answers: Answers = field(default_factory=list)
    taken: int = 0


_Row = tuple[_Job, int]


class Batcher:
    """Lives on the event loop, and hands only the model's work to `worker`.

    Nothing waits for company: a pass starts once the worker is free, with whatever is queued by then.
    """

    def __init__(self, model: Predictor, worker: Executor, *, batch_size: int) -> None:
        self._model, self._worker, self._batch_size = model, worker, batch_size
        self._queue: dict[_Job, None] = {}  # an ordered set
        self._running: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self, order: Order) -> "asyncio.Future[Answers]":
        """The answers, or the error of the first bad input. Cancelling drops the inputs that are yet to run."""
        job = _Job(order, asyncio.get_running_loop().create_future())
        if not order.inputs:
            job.outcome.set_result([])
            return job.outcome
        self._queue[job] = None
        job.outcome.add_done_callback(lambda _: self._queue.pop(job, None))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._drain())
        return job.outcome

    async def _drain(self) -> None:
        while rows := self._next_pass():
            await self._run(rows)
            # Those who were served go behind those who came meanwhile.
            for job, _ in rows:
                self._queue.pop(job, None)
                if not job.outcome.done():
                    self._queue[job] = None

    def _next_pass(self) -> list[_Row]:
        """One input in turn from each request that has the options of the first in line, until the pass is full."""
        waiting = [job for job in self._queue if not job.outcome.done()]
        if not waiting:
            return []
        first = waiting[0].order
        turns = deque(job for job in waiting if (job.order.tasks, job.order.top_k) == (first.tasks, first.top_k))
        rows: list[_Row] = []
        # A search for the k best sequences of tags takes about k times as long.
        room = BATCH_CHARACTERS // (first.top_k or 1)
        while turns and len(rows) < self._batch_size:
            job = turns.popleft()
            size = job.order.sizes[job.taken]
            if rows and size > room:
                continue
            rows.append((job, job.taken))
            room -= size
            job.taken += 1
            if job.taken < len(job.order.inputs):
                turns.append(job)
        return rows

    async def _run(self, rows: Sequence[_Row]) -> None:
        """A pass that fails is halved until the input to blame stands alone."""
        rows = [(job, index) for job, index in rows if not job.outcome.done()]
        if not rows:
            return
        order, inputs = rows[0][0].order, [job.order.inputs[index] for job, index in rows]
        predict = partial(self._model.predict, inputs, tasks=order.tasks, top_k=order.top_k, batch_size=len(rows))
        work = asyncio.get_running_loop().run_in_executor(self._worker, predict)
        await asyncio.wait([work])
        error = work.exception()
        if error is None:
            for (job, _), answer in zip(rows, work.result(), strict=True):
                job.answers.append(answer)
                if len(job.answers) == len(job.order.inputs) and not job.outcome.done():
                    job.outcome.set_result(job.answers)
        elif len(rows) > 1:
            await self._run(rows[: len(rows) // 2])
            await self._run(rows[len(rows) // 2 :])
        elif not rows[0][0].outcome.done():
            rows[0][0].outcome.set_exception(_blamed(error, rows[0][1]))


def _blamed(error: BaseException, index: int) -> Exception:
    """The error of an input that ran alone, as input 0, under its number in its own request."""
    if isinstance(error, MultiheadError):
        message, found = re.subn(r"\b([Ii]nput) 0\b", rf"\1 {index}", str(error), count=1)
        return DataError(message if found else f"Input {index}: {message}")
    failure = RuntimeError(f"the model failed on input {index} with {type(error).__name__}")
    failure.__cause__ = error
    return failure
