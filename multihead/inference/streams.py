"""Answers several parts of a batch at once, each in a stream with its share of the threads.

Tokenizing and decoding use one core. In one stream they would leave the others idle; in several, they run beside the
model's work on another part.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import numpy as np

from multihead.core.batch import Batch, offsets_of
from multihead.inference.inputs import Row
from multihead.inference.runtime import Runtime, Scorer, TaskScores, characters_in

Rows = Sequence[Row]
Result = TypeVar("Result")

# Python runs one stream at a time, so many more would only wait for one another.
_MOST_STREAMS = 4
# Each stream reads all the weights, which takes longer than it saves for a part of fewer characters than this.
_LEAST_CHARACTERS = 400
_MOST_IMBALANCE = 1.2


def in_streams(
    runtime: Runtime, work: Callable[[Rows, Scorer], Result], batches: Iterable[Rows], *, read_ahead: bool
) -> Iterator[tuple[Rows, list[Result]]]:
    """Each batch with the results of its parts, in order. A batch that is not worth dividing gets all the threads.

    With `read_ahead`, the next batch is taken and started before this one is given, so it must not wait for that.
    """
    threads = runtime.threads
    streams = max(count for count in range(1, _MOST_STREAMS + 1) if threads % count == 0)
    pool, turn, batches = ThreadPoolExecutor(streams, "multihead-stream"), threading.Lock(), iter(batches)
    started: list[tuple[Rows, list[Future[Result]]]] = []

    # The streams take turns at all but the scores. Sharing the interpreter evenly would keep them in step, with all
    # in Python at once and none in the model.
    def work_in_turn(part: Rows) -> Result:
        with turn:
            return work(part, score_out_of_turn)

    def score_out_of_turn(batch: Batch) -> TaskScores:
        turn.release()
        try:
            return runtime.scores(batch, threads // streams)
        finally:
            turn.acquire()

    def start(rows: Rows) -> list[Future[Result]]:
        try:
            return [pool.submit(work_in_turn, part) for part in _even_parts(rows, streams)]
        except RuntimeError:  # no thread can start, as once the main one has ended
            return []

    def finish(keep: int = 0) -> Iterator[tuple[Rows, list[Result]]]:
        while len(started) > keep:
            rows, futures = started.pop(0)
            yield rows, [future.result() for future in futures]

    try:
        while True:
            try:
                rows = next(batches)
            except StopIteration:
                break
            except Exception:
                yield from finish()  # what came before a bad input is not lost
                raise
            if streams > 1 and (futures := start(rows)):
                started.append((rows, futures))
                yield from finish(keep=int(read_ahead))
            else:
                yield from finish()
                yield rows, [work(rows, runtime.scores)]
        yield from finish()
    finally:
        pool.shutdown(cancel_futures=True)


def _even_parts(rows: Rows, count: int) -> list[Rows]:
    """Consecutive runs of the rows, or none if they would be short or uneven."""
    sizes = np.array([characters_in(row.inputs()) for row in rows])
    before, share = offsets_of(sizes), sizes.sum() / count
    bounds = [0, *np.searchsorted(before[:-1] + sizes / 2, share * np.arange(1, count)), len(rows)]
    if share < _LEAST_CHARACTERS or np.diff(before[bounds]).max() > _MOST_IMBALANCE * share:
        return []
    return [rows[start:end] for start, end in pairwise(bounds)]
