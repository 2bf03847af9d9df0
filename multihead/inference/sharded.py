"""A predictor whose calls all the processes of a launch make together, each doing a part and getting the whole."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from multihead.core.batch import TaskBatch
from multihead.core.notes import Notes
from multihead.decoding.base import Prediction
from multihead.distributed.world import World
from multihead.inference.inputs import Row
from multihead.inference.predictor import Predictor, answerer
from multihead.inference.runtime import Runtime
from multihead.model.task import Task

Answers = list[dict[str, Any]]


class ShardedPredictor(Predictor):
    """One thread at a time may call it."""

    def __init__(self, runtime: Runtime, tasks: Mapping[str, Task], world: World) -> None:
        super().__init__(runtime, tasks)
        self._world = world

    def _answer_all(self, batches: Iterable[Sequence[Row]], top_k: int | None, notes: Notes) -> Iterator[Answers]:
        answer = answerer(self).answer
        found = answer_in_turn(self._world, lambda rows, own: answer(rows, top_k, own), batches, notes)
        return (answers for _, answers in found)

    def _decode(self, task: Task, batch: TaskBatch, top_k: int | None) -> list[Prediction]:
        decode, size = super()._decode, max(1, -(-len(batch.examples) // self._world.size))
        parts = [batch.examples[start : start + size] for start in range(0, len(batch.examples), size)]
        found = self._world.map(
            lambda some: decode(task, task.collate(some, "predict", [0] * len(some)), top_k),
            parts,
            lambda some: _mark(example.inputs for example in some),
        )
        return [prediction for _, own in found for prediction in own]


def answer_in_turn(
    world: World, answer: Callable[[Sequence[Row], Notes], Answers], batches: Iterable[Sequence[Row]], notes: Notes
) -> Iterator[tuple[Sequence[Row], Answers]]:
    """Each batch with its answers, in order. What any process notes ends up in the `notes` of all."""

    def work(rows: Sequence[Row]) -> tuple[Answers, Notes]:
        own = Notes()
        return answer(rows, own), own

    for rows, (answers, own) in world.map(work, batches, lambda rows: _mark(map(Row.inputs, rows))):
        notes.merge(own)
        yield rows, answers


def _mark(inputs: Iterable[Mapping[str, Any]]) -> int:
    return zlib.crc32(ascii(list(inputs)).encode())
