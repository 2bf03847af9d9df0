"""Batches of several shapes that show the form of each head's scores, and hold an export to its Paddle model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice, product
from typing import Any, get_args

import numpy as np

from multihead.core.batch import Batch, TaskBatch, Tokens
from multihead.core.errors import CheckpointError
from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.core.spec import WINDOW_OFFSETS
from multihead.inference.inputs import as_row
from multihead.inference.model import collate
from multihead.inference.onnx_graph import Form, HeadPorts, port
from multihead.inference.runtime import Runtime
from multihead.model.task import Task
from multihead.readers.cells.kinds import sample_of
from multihead.readers.columns import Kind
from multihead.readers.inputs import TEXT_FORMS, InputParser
from multihead.text.truncation import fit

TOLERANCE = 1e-3

_WORDS = "Is the [MASK] from Oslo late again, or will it leave [MASK] 7:30 with everyone on board?".split()  # noqa: SIM905
_WORD_COUNTS = ((5,), (3, 140, 13), (21, 0, 9, 34, 1, 15, 4))
_MOST_GUESSES = 1000
# Short enough that the longest of the texts takes several windows.
_WINDOW_LENGTH = 64


class Probes:
    """`fields` are the reader's arrays that each head takes. `data` gives a task's own examples, if there are any."""

    def __init__(
        self,
        network: Runtime,
        tasks: Mapping[str, Task],
        fields: Mapping[str, Sequence[str]],
        data: Callable[[Task], Sequence[Example]],
    ) -> None:
        by_task = [_batches_for(network, task, fields[name], data) for name, task in tasks.items()]
        self._batches = [Batch.merge(dict(zip(tasks, parts, strict=True))) for parts in zip(*by_task, strict=True)]
        self._scores = [network.scores(batch) for batch in self._batches]
        self._states = network.states(self._batches[-1].tokens, -1)
        self.ports = {
            name: HeadPorts(fields[name], {key: self._form(name, key) for key in self._scores[0][name]})
            for name in tasks
        }

    @property
    def tokens(self) -> list[Tokens]:
        """Texts and pairs, from empty to long."""
        return [batch.tokens for batch in self._batches]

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


def _made_up(task: Task) -> list[TaskBatch]:
    """Batches of inputs that fit the reader's columns. A column that declares no kind is tried as each in turn."""
    parser = InputParser(task.reader)
    guesses = [[column.kind] if column.kind else [*get_args(Kind), None] for column in parser.columns]

    def example(kinds: Sequence[str | None], count: int) -> Example:
        # An empty text has no span.
        text = _text(count if set(kinds) <= set(TEXT_FORMS) else max(count, 1))
        values = {c.key: sample_of(kind, text) if kind else 1 for c, kind in zip(parser.columns, kinds, strict=True)}
        given = {"text": text, **values}
        return as_row({task.name: parser}, given, "a trial input", all_needed=True).examples[task.name]

    errors = []
    for kinds in islice(product(*guesses), _MOST_GUESSES):
        try:
            return [collate(task, [example(kinds, count) for count in counts], Notes()) for counts in _WORD_COUNTS]
        except Exception as error:  # A user's own reader refuses an input in ways of its own.
            errors.append(error)
    raise errors[0]


def _read(task: Task, data: Callable[[Task], Sequence[Example]]) -> list[TaskBatch]:
    try:
        return _made_up(task)
    except Exception as error:
        if not (examples := data(task)):
            raise CheckpointError(
                f"The export of task {task.name!r} cannot be checked: its reader does not take made-up inputs "
                f"({type(error).__name__}: {error}).\nExport from the run's folder, with its data in place."
            ) from error
    endless = cycle(examples)
    return [collate(task, list(islice(endless, len(counts))), Notes()) for counts in _WORD_COUNTS]


def _batches_for(
    network: Runtime, task: Task, fields: Sequence[str], data: Callable[[Task], Sequence[Example]]
) -> list[TaskBatch]:
    if not fields:
        # Even a head with no fields may count on its reader's layout, such as four sequences to an example.
        with suppress(Exception):
            batches = list(_plain(task))
            for batch in batches:
                network.scores(Batch.merge({task.name: batch}))
            return batches
    if WINDOW_OFFSETS in fields and (reader := task.reader).max_len > _WINDOW_LENGTH:
        task = replace(task, reader=reader.bind(reader.tokenizer, reader.schema, _WINDOW_LENGTH))
    return _read(task, data)


def _gap(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape or not np.array_equal(np.isfinite(ours), np.isfinite(theirs)):
        return float("inf")
    right, found = (array[np.isfinite(ours)].astype(np.float64) for array in (ours, theirs))
    return float((np.abs(right - found) / np.clip(np.abs(right), 1, None)).max(initial=0))
