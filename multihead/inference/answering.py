"""The work behind a predictor, on inputs that were checked already. The commands and the exporter use it too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from multihead.core.batch import Batch, TaskBatch
from multihead.core.errors import ConfigError, listing, unknown
from multihead.core.files import expand_path
from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.distributed.world import World
from multihead.inference.evaluation import LabelledSet, check_mistakes_file, evaluate, write_mistakes
from multihead.inference.inputs import Row
from multihead.inference.runtime import BATCH_SIZE, Runtime
from multihead.model.task import Task
from multihead.text.tokenizer import memoized

CUT = "Texts longer than max_len were cut to fit"


@dataclass(frozen=True)
class Answerer:
    """The processes of `world` share the work of `score`. Each does its own `answer`."""

    runtime: Runtime
    tasks: Mapping[str, Task]
    world: World

    def choose(self, names: Sequence[str] | None) -> list[Task]:
        """The tasks of these names, or with None those that answer by default."""
        if names is None:
            return [task for task in self.tasks.values() if not task.auxiliary] or list(self.tasks.values())
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
        if not names:
            raise ConfigError(f"No task was named. Choose from: {listing(self.tasks)}.")
        for name in names:
            if name not in self.tasks:
                raise ConfigError(unknown("task", name, self.tasks))
        return [self.tasks[name] for name in names]

    def answer(self, rows: Sequence[Row], top_k: int | None, notes: Notes) -> list[dict[str, Any]]:
        """Each row's predictions by task, after its id. All the rows go through the encoder together."""
        tasks = [self.tasks[name] for name in dict.fromkeys(name for row in rows for name in row.examples)]
        if len(tasks) > 1:
            shared = {tokenizer: memoized(tokenizer) for tokenizer in {task.reader.tokenizer for task in tasks}}
            tasks = [task.using(shared[task.reader.tokenizer]) for task in tasks]
        parts = {
            task.name: collate(task, [row.examples[task.name] for row in rows if task.name in row.examples], notes)
            for task in tasks
        }
        scores = self.runtime.scores(Batch.merge(parts))
        answers = {
            name: iter(self.tasks[name].decoder.decode(scores[name], part, top_k=top_k)) for name, part in parts.items()
        }
        return [
            ({} if row.id is None else {"id": row.id}) | {name: next(answers[name]) for name in row.examples}
            for row in rows
        ]

    def score(
        self, sets: Sequence[LabelledSet], *, per_label: bool, mistakes: Any, size: int = BATCH_SIZE
    ) -> dict[str, dict[str, Any]]:
        if mistakes is not None:
            self.world.run_on_main(lambda: check_mistakes_file(expand_path(mistakes)))
        outcomes = evaluate(self.runtime, sets, batch_size=size, world=self.world)
        if mistakes is not None:
            self.world.run_on_main(lambda: write_mistakes(expand_path(mistakes), outcomes))
        return {
            name: one.metrics | ({"per_label": one.task.decoder.per_label(one.judged)} if per_label else {})
            for name, one in outcomes.items()
        }


def collate(task: Task, examples: Sequence[Example], notes: Notes) -> TaskBatch:
    batch = task.collate(examples, "predict", [0] * len(examples))
    if len(batch.cut):
        notes.add(f"{CUT} for task {task.name!r}", examples[batch.cut[0]].where, len(batch.cut))
    return batch
