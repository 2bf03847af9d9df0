"""The batches that a run would get, in training, evaluation and prediction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from multihead.cli.inspection.layout import visible
from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import ConfigError
from multihead.core.records import Example
from multihead.core.seeds import derive_seed
from multihead.inference.runtime import BATCH_SIZE, in_batches
from multihead.model.task import Task
from multihead.planning.plan import Plan
from multihead.report.terminal import table
from multihead.training.data.sampling import BatchSampler

_VALUES = 8


@dataclass(frozen=True)
class Shown:
    """One task's part of a batch. `place` says where the batch comes from: a step and an epoch, or a set."""

    task: Task
    batch: TaskBatch
    mode: Mode
    place: Mapping[str, Any]

    @property
    def pieces(self) -> list[list[str]]:
        return [self.task.reader.tokenizer.tokens(one.ids) for one in self.batch.tokens.sequences()]

    def to_dict(self) -> dict[str, Any]:
        arrays = {
            name: {"shape": list(array.shape), "dtype": str(array.dtype), "values": array.tolist()}
            for name, array in self.batch.arrays.items()
        }
        about = {"task": self.task.name, "mode": self.mode, **self.place}
        return about | {"rows": [one.where for one in self.batch.examples], "arrays": arrays, "tokens": self.pieces}


def training_batches(sampler: BatchSampler, plan: Plan, tasks: Mapping[str, Task], epoch: int) -> Iterator[list[Shown]]:
    """The batches of an epoch that train any of these tasks."""
    steps = map(plan.step, range((0, *plan.epoch_ends)[epoch], plan.epoch_ends[epoch]))
    own = [(step, draw) for step in steps for draw in step.draws if any(name in tasks for name in draw.tasks)]
    if not own:
        raise ConfigError(f"Epoch {epoch} has no step of {', '.join(tasks)}. `multihead plan` shows the phases.")
    for step, draw in own:
        parts = sampler.whole_batch([draw], epoch).tasks
        place = {"step": step.index + 1, "epoch": epoch, "tasks": list(draw.tasks)}
        yield [Shown(tasks[name], part, "train", place) for name, part in parts.items() if name in tasks]


def scoring_batches(task: Task, name: str, examples: Sequence[Example], mode: Mode) -> Iterator[list[Shown]]:
    """A set's batches, in file order."""
    for some in in_batches(enumerate(examples), BATCH_SIZE, lambda row: row[1].inputs):
        seeds = [derive_seed("eval", row) if mode == "eval" else 0 for row, _ in some]
        yield [Shown(task, task.collate([example for _, example in some], mode, seeds), mode, {"set": name})]


def show_batch(shown: Shown, sequences: int) -> Iterator[RenderableType]:
    batch, place = shown.batch, shown.place
    where = f"step {place['step']} of epoch {place['epoch']}" if "step" in place else place["set"]
    mates = [name for name in place.get("tasks", ()) if name != shown.task.name]
    size = f"{len(batch.examples)} examples, {len(batch.tokens.token_ids):,} tokens"
    shared = f", in one pass with {' and '.join(mates)}" if mates else ""
    yield Text(visible(f"{shown.task.name}, {shown.mode} mode, {where}: {size}{shared}"), "bold")
    rows = table("array", "shape", "dtype", "values", justify="left")
    for name, array in batch.arrays.items():
        rows.add_row(name, str(list(array.shape)), str(array.dtype), _first_values(array))
    yield rows
    pieces = shown.pieces
    owners = range(len(pieces)) if batch.owners is None else batch.owners.tolist()
    lines = [
        Text.assemble((visible(batch.examples[owner].where), "dim"), "\n  ", visible(" ".join(own), 1000))
        for owner, own in zip(owners, pieces[:sequences], strict=False)
    ]
    if len(pieces) > sequences:
        lines.append(Text(f"… and {len(pieces) - sequences} more sequences"))
    yield Text("\n").join(lines)


def _first_values(array: np.ndarray) -> str:
    values = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in array.ravel()[:_VALUES].tolist()]
    return " ".join(values) + (" …" if array.size > _VALUES else "")
