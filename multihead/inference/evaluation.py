"""Runs labelled examples through a model and scores the outcome."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multihead.core.batch import Batch
from multihead.core.errors import ConfigError, DataError, unknown, warn
from multihead.core.files import atomic_write
from multihead.core.notes import Notes
from multihead.core.records import INPUT_KEYS, Example
from multihead.core.seeds import derive_seed
from multihead.decoding.base import Judged, Prediction, errors_of, why_no_errors
from multihead.distributed.world import SINGLE_PROCESS, World
from multihead.inference.runtime import BATCH_SIZE, Runtime, in_batches
from multihead.model.task import Task, check_name
from multihead.text.cache import TokenCache

_OPENING = b'{"task": '


@dataclass(frozen=True)
class LabelledSet:
    """`name` is the task's, or `TASK/SET` for one of several sets. `like` pairs it with other tasks' sets."""

    name: str
    task: Task
    examples: Sequence[Example]

    @property
    def like(self) -> tuple[str, int]:
        return self.name.partition("/")[2], len(self.examples)


@dataclass(frozen=True)
class EvalResult:
    """A task's labelled examples beside its predictions, and their metrics."""

    task: Task
    judged: Judged
    metrics: dict[str, float]

    def mistakes(self) -> list[dict[str, Any]] | None:
        """The examples that the model got wrong, the worst first, or None if the decoder cannot tell."""
        if (errors := errors_of(self.task.decoder, self.judged)) is None:
            return None
        return [
            {"where": example.where, "example": self.task.reader.describe(example), "prediction": answer, "error": size}
            for size, (example, answer) in sorted(zip(errors, self.judged, strict=True), key=lambda pair: -pair[0])
            if size > 0
        ]


def named_sets(name: str, given: Any) -> dict[str, Any]:
    """One reader stands under the task's name; a dict of them under `TASK/SET`."""
    if not isinstance(given, Mapping) or _is_columns(given):
        return {name: given}
    for key in given:
        check_name(key, "data set")
    return {f"{name}/{key}": value for key, value in given.items()}


def _is_columns(given: Mapping[Any, Any]) -> bool:
    """Whether a dict is one table, as lists by column, and not several sets by name."""
    return any(key in INPUT_KEYS and isinstance(column, list | tuple) for key, column in given.items())


def read_sets(tasks: Mapping[str, Task], given: Mapping[str, Any]) -> list[LabelledSet]:
    """Reads, for each task named, a reader or a path, or a dict of them by name."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"Give the data by task, as in {{{next(iter(tasks))!r}: reader}}.")
    sets, memory = [], TokenCache()
    for name, value in given.items():
        if name not in tasks:
            raise ConfigError(unknown("task", name, tasks))
        for key, source in named_sets(name, value).items():
            examples = tasks[name].reader_for(source).read("eval", like=tasks[name].reader)
            sets.append(checked_set(key, tasks[name], examples, memory))
    return sets


def checked_set(name: str, task: Task, examples: Sequence[Example], memory: TokenCache | None = None) -> LabelledSet:
    """Sets that are given one `memory` tokenize the texts that they share only once."""
    if all(example.target is None for example in examples):
        raise DataError(f"None of the {len(examples)} examples for {name!r} has a label, so it cannot be scored.")
    notes = Notes()
    task.reader.check(examples, notes)
    task, _ = task.survey(examples, "eval", notes, memory or TokenCache())
    notes.report()
    return LabelledSet(name, task, examples)


def evaluate(
    runtime: Runtime,
    sets: Sequence[LabelledSet],
    *,
    batch_size: int = BATCH_SIZE,
    tune: bool = False,
    world: World = SINGLE_PROCESS,
) -> dict[str, EvalResult]:
    """Scores each set. With `tune`, a task's decoder is fitted to the first of its sets before the others are run.

    The processes of `world` take the batches in turn, and each ends with all the outcomes.
    """
    firsts = {one.task.name: one.name for one in reversed(sets)}.values() if tune else ()
    judged = _observe(runtime, [one for one in sets if one.name in firsts], batch_size, world)
    judged = {one.name: one.task.decoder.tune(judged[one.name]) for one in sets if one.name in firsts}
    judged |= _observe(runtime, [one for one in sets if one.name not in firsts], batch_size, world)
    return {
        one.name: EvalResult(one.task, judged[one.name], one.task.decoder.metrics(judged[one.name])) for one in sets
    }


def _observe(runtime: Runtime, sets: Sequence[LabelledSet], batch_size: int, world: World) -> dict[str, Judged]:
    def observe(together: list[LabelledSet], rows: list[int]) -> dict[str, list[Prediction]]:
        seeds = [derive_seed("eval", row) for row in rows]
        parts = {s.task.name: s.task.collate([s.examples[row] for row in rows], "eval", seeds) for s in together}
        scores = runtime.scores(Batch.merge(parts))
        return {s.name: s.task.decoder.observe(scores[s.task.name], parts[s.task.name]) for s in together}

    passes = list(_passes(sets, batch_size))
    with world.synchronized():
        found = world.all_gather([observe(*one) for one in passes[world.rank :: world.size]])
    seen: dict[str, list[Prediction]] = {one.name: [] for one in sets}
    for index in range(len(passes)):
        for name, predictions in found[index % world.size][index // world.size].items():
            seen[name] += predictions
    return {
        one.name: [pair for pair in zip(one.examples, seen[one.name], strict=True) if pair[0].target is not None]
        for one in sets
    }


def _passes(sets: Sequence[LabelledSet], batch_size: int) -> Iterator[tuple[list[LabelledSet], list[int]]]:
    """Sets of one name and size are likely to come from one file, so their rows go through the encoder together."""
    alike: dict[tuple[str, int], list[LabelledSet]] = {}
    for one in sets:
        alike.setdefault(one.like, []).append(one)
    for together in alike.values():
        rows = enumerate(together[0].examples)
        for batch in in_batches(rows, batch_size, lambda row: row[1].inputs):
            yield together, [row for row, _ in batch]


def check_mistakes_file(path: Path) -> None:
    """Only an earlier list of mistakes may be replaced, and so never the data that is being scored."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if not (file.read(len(_OPENING)) == _OPENING and b'"prediction": ' in file.readline()):
                raise ConfigError(f"{path} holds something other than mistakes. Choose another file for them.")


def write_mistakes(path: Path, outcomes: Mapping[str, EvalResult]) -> None:
    lines = []
    for name, outcome in outcomes.items():
        if (mistakes := outcome.mistakes()) is None:
            warn(f"{path} leaves out {name!r}. {why_no_errors(outcome.task.decoder)}")
        for mistake in mistakes or ():
            lines.append(json.dumps({"task": name, **mistake}, ensure_ascii=False, default=str) + "\n")
    atomic_write(path, "".join(lines))
