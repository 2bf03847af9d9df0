"""Batches of several shapes that show the form of each head's scores, and hold an export to its Paddle model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np

from multihead.core.batch import Batch, TaskBatch, Tokens
from multihead.core.errors import CheckpointError
from multihead.core.records import INPUT_KEYS, Example
from multihead.inference.inputs import as_row
from multihead.inference.onnx_graph import Form, HeadPorts, port
from multihead.inference.runtime import Runtime
from multihead.model.task import Task
from multihead.text.truncation import fit

TOLERANCE = 1e-3

_WORDS = "Is the [MASK] from Oslo late again, or will it leave [MASK] 7:30 with everyone on board?".split()  # noqa: SIM905
_WORD_COUNTS = ((5,), (3, 140, 13), (21, 0, 9, 34, 1, 15, 4))


class Probes:
    """`fields` are the reader's arrays that each head takes. `data` gives a task's own examples, if there are any."""

    def __init__(
        self,
        network: Runtime,
        tasks: Mapping[str, Task],
        fields: Mapping[str, Sequence[str]],
        data: Callable[[Task], Sequence[Example]],
    ) -> None:
        own = {name: _read(task, data) if fields[name] else list(_plain(task)) for name, task in tasks.items()}
        self._batches = [Batch.merge(dict(zip(own, parts, strict=True))) for parts in zip(*own.values(), strict=True)]
        self._scores = [network.scores(batch) for batch in self._batches]
        self._states = network.states(self._batches[-1].tokens, -1)
        self.ports = {
            name: HeadPorts(fields[name], {key: self._form(name, key) for key in self._scores[0][name]})
            for name in tasks
        }

    def check(self, export: Runtime, tolerance: float = TOLERANCE) -> float:
        """The largest difference, as a share of its score where that is over 1. One past the limit raises."""
        try:
            gaps = [(_gap(ours, theirs), name) for name, ours, theirs in self._pairs(export)]
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise CheckpointError(f"The exported graph does not run: {error!s:.500}\n{_REMEDY}") from error
        gap, name = max(gaps)
        if not gap < tolerance:
            raise CheckpointError(f"The export's {name} differs from the Paddle model's by {gap:.2g}.\n{_REMEDY}")
        return gap

    def _pairs(self, export: Runtime) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        first = self._batches[0]
        alone = [(Batch.merge({name: task}), self._scores[0]) for name, task in first.tasks.items()]
        for batch, right in (*zip(self._batches, self._scores, strict=True), *alone):
            for name, scores in export.scores(batch).items():
                yield from ((port(name, key), right[name][key], array) for key, array in scores.items())
        yield "last layer", self._states, export.states(self._batches[-1].tokens, -1)

    def _form(self, name: str, key: str) -> Form:
        arrays = [scores[name][key] for scores in self._scores]
        lengths = [batch.tasks[name].tokens.lengths for batch in self._batches]
        sizes: dict[Form, list[Any]] = {"tokens": list(map(sum, lengths)), "sequences": list(map(len, lengths))}
        for form, rows in sizes.items():
            if all(array.shape == (count, *arrays[0].shape[1:]) for array, count in zip(arrays, rows, strict=True)):
                return form
        return "constant" if all(np.array_equal(array, arrays[0]) for array in arrays) else "other"


_REMEDY = (
    "Nothing was written. A head or backbone of your own must keep to Paddle's ops that paddle2onnx converts "
    "exactly. Mend it, or export the other tasks with --tasks."
)


def _text(count: int) -> str:
    return " ".join(islice(cycle(_WORDS), count))


def _plain(task: Task) -> Iterator[TaskBatch]:
    """A head that takes only tokens can be tried on any: single texts, and pairs for the sake of the segments."""
    reader = task.reader
    for counts in _WORD_COUNTS:
        pairs = reader.max_len > reader.tokenizer.overhead(True) + 1
        seconds = [_text(index + 2) if index % 2 and pairs else None for index in range(len(counts))]
        yield TaskBatch([], Tokens.pack(fit(reader.tokenizer, list(map(_text, counts)), seconds, reader.max_len)[0]))


def _read(task: Task, data: Callable[[Task], Sequence[Example]]) -> list[TaskBatch]:
    keys = {*INPUT_KEYS, *(column.key for column in task.reader.columns() if not column.target)} - {"words"}

    def made_up(count: int) -> Example:
        return as_row([task], dict.fromkeys(keys, _text(count)), "a trial input", all_needed=True).examples[task.name]

    try:
        return [task.collate(list(map(made_up, counts)), "predict", [0] * len(counts)) for counts in _WORD_COUNTS]
    except Exception as error:  # A user's own reader may need more than texts, and fail in ways of its own.
        if not (examples := data(task)):
            raise CheckpointError(
                f"The export of task {task.name!r} cannot be checked: its reader does not take plain texts "
                f"({type(error).__name__}: {error}).\nExport from the run's folder, with its data in place."
            ) from error
    some = cycle(examples)
    return [task.collate(list(islice(some, len(counts))), "predict", [0] * len(counts)) for counts in _WORD_COUNTS]


def _gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape or not np.array_equal(np.isfinite(ours), np.isfinite(theirs)):
        return float("inf")
    right, found = (array[np.isfinite(ours)].astype(np.float64) for array in (ours, theirs))
    return float((np.abs(right - found) / np.clip(np.abs(right), 1, None)).max(initial=0))
