"""Shows a planned run's data: a summary of it, or the batches of training, evaluation and prediction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from multihead.cli.inspection.examples import no_such_split, read_split
from multihead.cli.inspection.summary import show_example, show_labels, show_sizes, visible
from multihead.config.file import SPLITS, ConfigFile
from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import ConfigError
from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.core.registry import READERS
from multihead.core.seeds import derive_seed
from multihead.inference.evaluation import LabelledSet
from multihead.inference.runtime import BATCH_SIZE, in_batches
from multihead.model.task import Task
from multihead.planning.plan import Draw, Plan
from multihead.report.terminal import table
from multihead.training.data.sampling import BatchSampler
from multihead.training.from_config import plan_config
from multihead.training.validation import dev_sets

_VALUES = 8

_USUAL_SPLITS = {"train": ("train",), "eval": ("dev", "test", "train"), "predict": ("test", "dev", "train")}


@dataclass(frozen=True)
class Shown:
    """One task's part of a batch. `place` says where the batch comes from: a step and an epoch, or a set."""

    task: Task
    batch: TaskBatch
    mode: Mode
    place: Mapping[str, Any]

    @property
    def pieces(self) -> list[list[str]]:
        return [self.task.reader.tokenizer.tokens(sequence.ids) for sequence in self.batch.tokens.sequences()]

    def to_dict(self) -> dict[str, Any]:
        arrays = {
            name: {"shape": list(array.shape), "dtype": str(array.dtype), "values": array.tolist()}
            for name, array in self.batch.arrays.items()
        }
        about = {"task": self.task.name, "mode": self.mode, **self.place}
        return about | {
            "rows": [example.where for example in self.batch.examples],
            "arrays": arrays,
            "tokens": self.pieces,
        }


def training_batches(sampler: BatchSampler, plan: Plan, tasks: Mapping[str, Task], epoch: int) -> Iterator[list[Shown]]:
    """The batches of an epoch that train any of these tasks."""
    steps = map(plan.step, range((0, *plan.epoch_ends)[epoch], plan.epoch_ends[epoch]))
    draws = [(step, draw) for step in steps for draw in step.draws if _is_labelled(plan, draw, tasks)]
    if not draws:
        raise ConfigError(f"Epoch {epoch} has no step of {', '.join(tasks)} on labelled data. See `multihead plan`.")
    for step, draw in draws:
        parts = sampler.whole_batch([draw], epoch).tasks
        place = {"step": step.index + 1, "epoch": epoch, "tasks": list(draw.tasks)}
        yield [Shown(tasks[name], part, "train", place) for name, part in parts.items() if name in tasks]


def _is_labelled(plan: Plan, draw: Draw, tasks: Mapping[str, Task]) -> bool:
    """A batch of unlabelled texts has no targets until the teachers have run."""
    return any(name in tasks and not plan.tasks[name].taught for name in draw.tasks)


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
        Text.assemble((visible(batch.examples[owner].where), "dim"), "\n  ", visible(" ".join(tokens), 1000))
        for owner, tokens in zip(owners, pieces[:sequences], strict=False)
    ]
    if len(pieces) > sequences:
        lines.append(Text(f"… and {len(pieces) - sequences} more sequences"))
    yield Text("\n").join(lines)


def _first_values(array: np.ndarray) -> str:
    values = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in array.ravel()[:_VALUES].tolist()]
    return " ".join(values) + (" …" if array.size > _VALUES else "")


class Inspector:
    """A config with its readers bound as in training, which the summary and the batches need."""

    def __init__(self, config_file: ConfigFile, tasks: list[str], epoch: int) -> None:
        self._config_file, self._run, self._epoch = config_file, plan_config(config_file), epoch
        self._tasks = {name: self._run.tasks[name] for name in tasks}
        if epoch >= (epochs := len(self._run.plan.epoch_ends)):
            raise ConfigError(f"--epoch is {epoch}, but epochs count from 0 and the run's last is {epochs - 1}.")

    def summary(self, split: str, examples: int, width: int) -> Iterator[RenderableType]:
        """Each task's sets side by side, and then some examples of one split."""
        found = {name: {key: self._sets(name, key, None) for key in SPLITS} for name in self._tasks}
        all_taught = split == "train" and not any(map(self._run.is_labelled, self._tasks))
        if not (all_taught or any(splits[split] for splits in found.values())):
            raise no_such_split(list(self._tasks), split)
        for name, splits in found.items():
            reader, notes = self._tasks[name].data.at(self._epoch).reader, Notes()
            sets = {key: data for by_name in splits.values() for key, data in by_name.items()}
            for key in list(sets)[1:]:
                reader.check(sets[key], notes)
            notes.report()
            yield Text(f"{visible(name)} ({READERS.name_of(type(reader))})", "bold")
            if not self._run.is_labelled(name):
                yield Text(f"It has no training data, and learns from {len(self._run.taught[name].examples):,} texts.")
            if not sets:
                continue
            yield show_sizes(reader, sets)
            yield from show_labels(reader, sets)
            for data in splits[split].values():
                yield from (show_example(reader, example, width) for example in _spread(data, examples))

    def batches(self, count: int, mode: Mode, split: str | None) -> Iterator[Shown]:
        """The first `count` of the epoch in training, and otherwise the first `count` of each set."""
        if mode == "train":
            if split not in (None, "train"):
                raise ConfigError(f"Nothing trains on the {split} split. Choose --mode eval or --mode predict.")
            sampler = BatchSampler(self._run.tasks, self._run.settings.seed)
            streams = [training_batches(sampler, self._run.plan, self._tasks, self._epoch)]
        else:
            streams = [stream for name in self._tasks for stream in self._scoring(name, mode, split)]
        if not streams:
            raise no_such_split(list(self._tasks), str(split))
        return (part for stream in streams for parts in islice(stream, count) for part in parts)

    def _scoring(self, name: str, mode: Mode, split: str | None) -> list[Iterator[list[Shown]]]:
        task = self._tasks[name]
        for tried in [split] if split else _USUAL_SPLITS[mode]:
            if sets := self._scored(name) if (tried, mode) == ("dev", "eval") else self._sets(name, tried, mode):
                return [scoring_batches(task, key, data, mode) for key, data in sets.items()]
        return []

    def _scored(self, name: str) -> dict[str, Sequence[Example]]:
        """A task's dev sets as training scores them, which `evaluation.max_steps` may make a sample."""
        return {"dev" + data.name.removeprefix(name): data.examples for data in self._dev if data.task.name == name}

    @cached_property
    def _dev(self) -> list[LabelledSet]:
        return dev_sets(self._run.tasks, self._config_file.readers("dev"), self._run.settings)

    def _sets(self, name: str, split: str, mode: Mode | None) -> dict[str, Sequence[Example]]:
        """A split's sets, under `SPLIT` or `SPLIT/SET`."""
        if split == "train" and mode is None and self._run.is_labelled(name):
            return {split: self._tasks[name].data.at(self._epoch).examples}
        sets = read_split(self._config_file, name, split, self._epoch, mode)
        return {split + key.removeprefix(name): data for key, data in sets.items()}


def _spread(examples: Sequence[Example], count: int) -> Sequence[Example]:
    """Evenly through the file, whose first rows may all have one label."""
    count = min(count, len(examples))
    return [examples[index * len(examples) // count] for index in range(count)]
