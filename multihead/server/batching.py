"""Answers many requests from one worker thread, in shared passes."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import NamedTuple

from multihead.core.errors import DataError, MultiheadError
from multihead.inference.model import InferenceModel
from multihead.inference.runtime import BATCH_CHARACTERS
from multihead.server import Limits
from multihead.server.messages import ModelRequest
from multihead.server.metrics import Metrics


class Answer(NamedTuple):
    """One input's. In JSON it takes a fraction of the memory that its objects do."""

    json: bytes
    note: str | None


Answers = list[Answer]


class NotJSONError(Exception):
    """An answer holds something that JSON cannot, such as NaN."""


@dataclass(eq=False)
class _Job:
    """`taken` counts the inputs that have been given to a pass, and `written` the bytes of their answers.

    `sizes` has the characters that each input counts for in a pass.
    """

    request: ModelRequest
    sizes: list[int]
    result: "asyncio.Future[Answers]"
    answers: Answers = field(default_factory=list)
    taken: int = 0
    written: int = 0


_Row = tuple[_Job, int]


class Batcher:
    """Lives on the event loop, and hands only the model's work to `worker`.

    Nothing waits for company: a pass starts once the worker is free, with whatever is queued by then.
    """

    def __init__(self, model: InferenceModel, worker: Executor, limits: Limits, metrics: Metrics) -> None:
        self._model, self._worker, self._limits, self._metrics = model, worker, limits, metrics
        metrics.queue.set_function(self.__len__)
        self._queue: dict[_Job, None] = {}  # an ordered set
        self._running: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._queue)

    def submit(self, request: ModelRequest) -> "asyncio.Future[Answers]":
        """The answers, or the error of the first bad input. Cancelling drops the inputs that are yet to run."""
        job = _Job(request, request.costs(self._model), asyncio.get_running_loop().create_future())
        if not request.inputs:
            job.result.set_result([])
            return job.result
        self._queue[job] = None
        job.result.add_done_callback(lambda _: self._queue.pop(job, None))
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._drain())
        return job.result

    async def _drain(self) -> None:
        while rows := self._next_pass():
            await self._run(rows)
            # Those who were served go behind those who came meanwhile.
            for job, _ in rows:
                self._queue.pop(job, None)
                if not job.result.done():
                    self._queue[job] = None

    def _next_pass(self) -> list[_Row]:
        """One input in turn from each request that has the options of the first in line, until the pass is full."""
        waiting = [job for job in self._queue if not job.result.done()]
        if not waiting:
            return []
        turns = deque(job for job in waiting if job.request.options == waiting[0].request.options)
        rows, room = list[_Row](), BATCH_CHARACTERS
        while turns and len(rows) < self._limits.batch_size:
            job = turns.popleft()
            size = job.sizes[job.taken]
            if rows and size > room:
                continue
            rows.append((job, job.taken))
            room -= size
            job.taken += 1
            if job.taken < len(job.request.inputs):
                turns.append(job)
        return rows

    async def _run(self, rows: Sequence[_Row]) -> None:
        """A pass that fails is halved until the input to blame stands alone."""
        rows = [(job, index) for job, index in rows if not job.result.done()]
        if not rows:
            return
        request, inputs = rows[0][0].request, [job.request.inputs[index] for job, index in rows]
        answers = (Answer(_in_json(answer), note) for answer, note in request.answer(self._model, inputs))
        work = asyncio.get_running_loop().run_in_executor(self._worker, list, answers)
        with self._metrics.pass_seconds.time():
            await asyncio.wait([work])
        self._metrics.pass_inputs.observe(len(rows))
        error = work.exception()
        if error is None:
            for (job, _), answer in zip(rows, work.result(), strict=True):
                self._add(job, answer)
        elif len(rows) > 1:
            await self._run(rows[: len(rows) // 2])
            await self._run(rows[len(rows) // 2 :])
        elif not rows[0][0].result.done():
            rows[0][0].result.set_exception(_blamed(error, rows[0][1]))

    def _add(self, job: _Job, answer: Answer) -> None:
        if job.result.done():
            return
        job.answers.append(answer)
        job.written += len(answer.json)
        self._metrics.cut_inputs.inc(answer.note is not None)
        if job.written > (limit := self._limits.max_response_bytes):
            cause = f"The answers pass the limit of {limit:,} bytes at input {len(job.answers) - 1}."
            remedy = "Send fewer inputs, lower top_k, or raise --max-response-bytes."
            job.result.set_exception(DataError(f"{cause} {remedy}"))
        elif len(job.answers) == len(job.request.inputs):
            job.result.set_result(job.answers)


def _in_json(answer: object) -> bytes:
    try:
        return json.dumps(answer, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise NotJSONError(error) from error


def _blamed(error: BaseException, index: int) -> Exception:
    """The error of an input that ran alone, as input 0, under its number in its own request."""
    if isinstance(error, MultiheadError):
        message, found = re.subn(r"\b([Ii]nput) 0\b", rf"\1 {index}", str(error), count=1)
        return DataError(message if found else f"Input {index}: {message}")
    failure = RuntimeError(f"the model failed on input {index} with {type(error).__name__}")
    failure.__cause__ = error
    return failure
