"""Answers every task from one model."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from multihead.core.batch import TaskBatch
from multihead.core.errors import ConfigError, DataError, listing, unknown, warn
from multihead.core.machine import Launch
from multihead.core.notes import Notes
from multihead.core.options import Count, checked
from multihead.decoding.base import Prediction
from multihead.inference.evaluation import read_sets
from multihead.inference.inputs import is_one_input
from multihead.inference.model import InferenceModel, collate
from multihead.inference.runtime import BATCH_SIZE, PREDICT_BATCH_SIZE, Runtime, in_batches
from multihead.model.task import Task


@dataclass(frozen=True)
class _NamedBatch(TaskBatch):
    task: str = ""


class Predictor:
    """Comes from `mh.load` or `trainer.predictor()`. Many threads may call one at once."""

    def __init__(self, runtime: Runtime, tasks: Mapping[str, Task]) -> None:
        self._runtime = runtime
        self._tasks = dict(tasks)
        self._model = InferenceModel(runtime, self._tasks)

    def __repr__(self) -> str:
        return f"Predictor({', '.join(f'{name}: {task.head_type}' for name, task in self._tasks.items())})"

    @property
    def tasks(self) -> list[str]:
        """The names of the model's tasks."""
        return list(self._tasks)

    @property
    def labels(self) -> dict[str, list[str]]:
        """Each task's labels, by the task's name."""
        return {name: list(task.reader.schema.labels) for name, task in self._tasks.items()}

    def sharded(self) -> "Predictor":
        """A predictor that divides its work among the processes of a launch, where a plain one works alone.

        Every process must call this, and then make the same calls on the same inputs, from one thread at a time.
        Each gets all the results.
        """
        if Launch.from_environ().size == 1:
            return self
        from multihead.distributed.collectives import get_world

        sharded = Predictor(self._runtime, self._tasks)
        sharded._model = replace(self._model, world=get_world())
        return sharded

    def predict(
        self,
        inputs: Any,
        *,
        tasks: Sequence[str] | None = None,
        top_k: int | None = None,
        batch_size: int = PREDICT_BATCH_SIZE,
    ) -> Any:
        """A dict `{task: prediction}` for each input, in order; for one input on its own, one dict.

        An input is a string, a list of words, or a dict with the keys that the tasks read, such as `text`, and any `id`
        to carry through. `inputs` may be a list, a DataFrame, a Dataset or a column of one. By default every task that
        can use an input answers, except the auxiliary ones.
        """
        answers = list(self._answers(inputs, tasks, top_k, batch_size, read_ahead=True))
        return answers[0] if is_one_input(inputs) else answers

    def stream(
        self,
        inputs: Iterable[Any],
        *,
        tasks: Sequence[str] | None = None,
        top_k: int | None = None,
        batch_size: int = PREDICT_BATCH_SIZE,
    ) -> Iterator[dict[str, Any]]:
        """Like `predict`, but holds only one batch at a time."""
        yield from self._answers(inputs, tasks, top_k, batch_size, read_ahead=False)

    def evaluate(
        self,
        readers: Mapping[str, Any],
        *,
        per_label: bool = False,
        mistakes: str | os.PathLike[str] | None = None,
        batch_size: int = BATCH_SIZE,
    ) -> dict[str, dict[str, Any]]:
        """Each task's metrics on a reader or a path, or under `TASK/SET` on each of a dict of them.

        `per_label` adds the scores by label. `mistakes` is a JSONL file to write the wrong examples to.
        """
        batch_size = checked("batch_size", batch_size, Count)
        sets = read_sets(self._tasks, readers)
        results = self._model.evaluate(sets, mistakes=mistakes, batch_size=batch_size)
        return {name: result.scores(per_label=per_label) for name, result in results.items()}

    def embed(self, texts: Any, *, layer: int = -1, pooling: Literal["mean", "first"] | None = None) -> Any:
        """The encoder's own vectors after a layer, where 0 is the embeddings.

        `texts` may come in any form that `predict` takes. Each gets an array [tokens, width], special tokens included.
        With `pooling`, the result is one array [texts, width].
        """
        pooling = checked("pooling", pooling, Literal["mean", "first"] | None)
        layer, single = checked("layer", layer, int), is_one_input(texts)
        vectors = [vector for vector, _ in self._model.embed([texts] if single else texts, layer, pooling)]
        if (unread := self._runtime.unread_layers) and layer % unread.stop in unread:
            warn(
                f"No task reads the shared layers above {unread.start - 1}, so these vectors come through layers that "
                f"were not trained with the tasks. For trained ones, call embed(layer={unread.start - 1}) on the run."
            )
        if single:
            return vectors[0]
        return vectors if pooling is None else np.array(vectors, np.float32)

    def merge_inference_readers(
        self, readers: Mapping[str, Any] | Sequence[Any], *, batch_size: int = BATCH_SIZE
    ) -> Callable[[str], Iterator[TaskBatch]]:
        """Takes a reader for each task, as a dict or as a list in the tasks' order. They need no labels.

        Returns a function from a task's name to its batches, for `predict_one_batch`.
        """
        if not isinstance(readers, Mapping):
            usual = [task.name for task in self._model.choose(None)]
            names = usual if len(readers) < len(self._tasks) else self.tasks
            if len(readers) != len(names):
                raise ConfigError(f"Got {len(readers)} readers for the tasks {listing(names)}. Give a dict by task.")
            readers = dict(zip(names, readers, strict=True))
        merged = {task.name: task.reader_for(readers[task.name]) for task in self._model.choose(list(readers))}
        batch_size = checked("batch_size", batch_size, Count)

        def batches(name: str) -> Iterator[TaskBatch]:
            if name not in merged:
                raise ConfigError(unknown("merged task", name, merged))
            task, notes = self._tasks[name], Notes()
            examples = merged[name].stream("predict", notes, like=task.reader)
            for some in in_batches(examples, batch_size, lambda example: example.inputs):
                yield _NamedBatch(**vars(collate(task, some, notes)), task=name)
            notes.report()

        return batches

    def predict_one_batch(self, name: str, batch: TaskBatch, *, top_k: int | None = None) -> list[Prediction]:
        """One task's predictions for a batch from `merge_inference_readers`."""
        (task,) = self._model.choose([name])
        if not isinstance(batch, TaskBatch):
            raise DataError("predict_one_batch takes a batch from merge_inference_readers. For texts, use predict.")
        maker = self._tasks.get(batch.task, task) if isinstance(batch, _NamedBatch) else task
        if type(maker.reader) is not type(task.reader):
            raise DataError(
                f"This batch was made for task {maker.name!r}, which reads otherwise. Use batches({name!r})."
            )
        return self._model.predict_batch(task, batch, checked("top_k", top_k, Count | None))

    def _answers(
        self, inputs: Any, tasks: Sequence[str] | None, top_k: int | None, batch_size: int, *, read_ahead: bool
    ) -> Iterator[dict[str, Any]]:
        top_k, batch_size = checked("top_k", top_k, Count | None), checked("batch_size", batch_size, Count)
        given = [inputs] if is_one_input(inputs) else inputs
        found = self._model.predict(given, tasks, top_k=top_k, batch_size=batch_size, read_ahead=read_ahead)
        return (answer for _, answer in found)


def model_of(predictor: Predictor) -> InferenceModel:
    """The model behind a predictor that the user hands to the package."""
    return InferenceModel(predictor._runtime, predictor._tasks)
