"""A task as training knows it: first as the user defined it, and then with its data."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from multihead.backbones.base import Backbone
from multihead.config.settings import TaskSettings, finished_teacher
from multihead.core.errors import ConfigError
from multihead.core.notes import Notes
from multihead.core.scheduler import Scheduler
from multihead.heads.base import Head
from multihead.model.task import Task, check_name
from multihead.text.cache import TokenCache
from multihead.text.tokenizer import memoized
from multihead.training.data.sets import TrainingSet

# Of a set on disk, so many examples are checked before the run, and so many texts' pieces are kept during it.
_SURVEYED, _RECENT_TEXTS = 20_000, 4096


class TaskDefinition(TaskSettings):
    """A named head on a backbone. A task that reuses a head, or has a saved one or a teacher's to go by, needs none."""

    def __init__(self, name: str, backbone: Any, head: Any = None, **options: Any) -> None:
        super().__init__(**options)
        check_name(name)
        if not isinstance(backbone, Backbone):
            raise ConfigError(f"Task {name!r} got {backbone!r:.60} as its backbone. Give it backbones.load(name).")
        has_pattern = self.reuse_head_with or backbone.saved_in or finished_teacher(self)
        if not (isinstance(head, Head) or (head is None and has_pattern)):
            raise ConfigError(f"Task {name!r} got {head!r:.60} as its head. Give it one, such as heads.Classify().")
        self.name = name
        self.backbone = backbone
        self.head: Any = head


@dataclass(frozen=True, kw_only=True)
class PreparedTask(Task):
    """A task with all that it trains with. The readers in `data` are bound, and `reader` is that of the first epoch.

    `batch_size` is the task's own, or else the run's.
    """

    head: Head
    settings: TaskSettings
    data: Scheduler[TrainingSet]
    batch_size: Scheduler[int]

    def sizes(self, epoch: int, rows: Sequence[int]) -> np.ndarray:
        """The tokens of each of these examples."""
        return self.data.at(epoch).sizes_of(rows)

    def for_model(self, **changes: Any) -> Task:
        """The task as a finished model knows it, without its data."""
        return Task(**{field.name: getattr(self, field.name) for field in fields(Task)} | changes)


PreparedTasks = Mapping[str, PreparedTask]


def by_head(tasks: PreparedTasks) -> dict[str, PreparedTasks]:
    """The tasks that share each head, under the name of the first."""
    owners = dict.fromkeys(task.head_of for task in tasks.values())
    return {owner: {name: task for name, task in tasks.items() if task.head_of == owner} for owner in owners}


def tokenize(tasks: PreparedTasks) -> dict[str, PreparedTask]:
    """The tasks with each example's size, and with readers that have the pieces of their texts at hand."""
    cache, notes = TokenCache(), Notes()
    # Tasks on the same texts ask for each one's pieces within a few steps of one another.
    remembering = functools.cache(lambda tokenizer: memoized(tokenizer, _RECENT_TEXTS))

    def tokenize_set(task: PreparedTask, data: TrainingSet) -> TrainingSet:
        if not data.pool:
            return data
        bound = task.for_model(reader=data.reader)
        if data.is_on_disk:
            bound.survey(data.pool[:: -(-len(data.pool) // _SURVEYED)], "train", notes, TokenCache())
            surveyed, sizes = bound.using(remembering(data.reader.tokenizer)), data.sizes
        else:
            surveyed, sizes = bound.survey(data.pool, "train", notes, cache, data.summary.texts)
        notes.report()
        return replace(data, reader=surveyed.reader, sizes=sizes)

    return {
        name: replace(task, data=task.data.map(functools.partial(tokenize_set, task))) for name, task in tasks.items()
    }
