"""Runs labelled examples through a model and scores its predictions."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multihead.core.batch import Batch
from multihead.core.errors import ConfigError, DataError, unknown, warn
from multihead.core.files import writing
from multihead.core.notes import Notes
from multihead.core.printable import printable_json
from multihead.core.records import Example
from multihead.core.seeds import derive_seed
from multihead.decoding.base import Judged, Prediction, errors_of, why_no_errors
from multihead.distributed.world import SINGLE_PROCESS, World
from multihead.inference.runtime import BATCH_SIZE, Runtime, in_batches
from multihead.model.task import Task, check_name
from multihead.readers.base import Reader, input_columns
from multihead.runs.overwriting import check_output, is_stream, whole_output
from multihead.text.cache import TokenCache

_OPENING, _MISTAKE_KEYS = b'{"task": ', ["task", "where", "example", "prediction", "error"]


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

    def scores(self, *, per_label: bool) -> dict[str, Any]:
        """The metrics as `evaluate` gives them to the user."""
        return self.metrics | ({"per_label": self.task.decoder.per_label(self.judged)} if per_label else {})

    def mistakes(self) -> list[dict[str, Any]] | None:
        """The examples that the model got wrong, the worst first, or None if the decoder cannot tell."""
        if (errors := errors_of(self.task.decoder, self.judged)) is None:
            return None
        return [
            {"where": example.where, "example": self.task.reader.describe(example), "prediction": answer, "error": size}
            for size, (example, answer) in sorted(zip(errors, self.judged, strict=True), key=lambda pair: -pair[0])
            if size > 0
        ]


def named_sets(name: str, given: Any, reader: Reader | None = None) -> dict[str, Any]:
    """One source stands under the task's name; a dict of them under `TASK/SET`.

    A dict that has a list under the name of one of `reader`'s inputs is one table, given by column.
    """
    if not isinstance(given, Mapping) or (reader is not None and _is_table(given, reader)):
        return {name: given}
    for key in given:
        check_name(key, "data set")
    return {f"{name}/{key}": value for key, value in given.items()}


def _is_table(given: Mapping[Any, Any], reader: Reader) -> bool:
    names = {name for column in input_columns(reader) for name in (column.key, column.chosen, *column.names)}
    lists = (given[name] for name in names & given.keys() if isinstance(given[name], list | tuple))
    return any(not any(isinstance(cell, Mapping) for cell in cells) for cells in lists)


def read_sets(tasks: Mapping[str, Task], given: Mapping[str, Any]) -> list[LabelledSet]:
    """Reads, for each task named, a reader or a path, or a dict of them by name."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"Give the data by task, as in {{{next(iter(tasks))!r}: reader}}.")
    sets, memory = [], TokenCache()
    for name, value in given.items():
        if name not in tasks:
            raise ConfigError(unknown("task", name, tasks))
        for key, source in named_sets(name, value, tasks[name].reader).items():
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

    The processes of `world` take the batches in turn, and each ends with all the results.
    """
    firsts = {labelled.task.name: labelled.name for labelled in reversed(sets)}.values() if tune else ()
    tuning = [labelled for labelled in sets if labelled.name in firsts]
    judged = _observe(runtime, tuning, batch_size, world)
    judged = {labelled.name: labelled.task.decoder.tune(judged[labelled.name]) for labelled in tuning}
    judged |= _observe(runtime, [labelled for labelled in sets if labelled.name not in firsts], batch_size, world)
    return {s.name: EvalResult(s.task, judged[s.name], s.task.decoder.metrics(judged[s.name])) for s in sets}


def _observe(runtime: Runtime, sets: Sequence[LabelledSet], batch_size: int, world: World) -> dict[str, Judged]:
    def observe(together: list[LabelledSet], rows: list[int]) -> dict[str, list[Prediction]]:
        seeds = [derive_seed("eval", row) for row in rows]
        parts = {s.task.name: s.task.collate([s.examples[row] for row in rows], "eval", seeds) for s in together}
        scores = runtime.scores(Batch.merge(parts))
        return {s.name: s.task.decoder.observe(scores[s.task.name], parts[s.task.name]) for s in together}

    passes = list(_passes(sets, batch_size))
    with world.synchronized():
        found = world.all_gather([observe(*batch) for batch in passes[world.rank :: world.size]])
    seen: dict[str, list[Prediction]] = {labelled.name: [] for labelled in sets}
    for index in range(len(passes)):
        for name, predictions in found[index % world.size][index // world.size].items():
            seen[name] += predictions
    pairs = {s.name: zip(s.examples, seen[s.name], strict=True) for s in sets}
    judged = {name: [pair for pair in found if pair[0].target is not None] for name, found in pairs.items()}
    return {s.name: s.task.decoder._against_each_other(judged[s.name]) for s in sets}


def _passes(sets: Sequence[LabelledSet], batch_size: int) -> Iterator[tuple[list[LabelledSet], list[int]]]:
    """Sets of one name and size are likely to come from one file, so their rows go through the encoder together."""
    alike: dict[tuple[str, int], list[LabelledSet]] = {}
    for labelled in sets:
        alike.setdefault(labelled.like, []).append(labelled)
    for together in alike.values():
        rows = enumerate(together[0].examples)
        for batch in in_batches(rows, batch_size, lambda row: row[1].inputs):
            yield together, [row for row, _ in batch]


def check_mistakes_file(path: str | os.PathLike[str]) -> Path:
    """The file to write. Only an earlier list of mistakes may be replaced, and so never the data that is scored."""
    target = check_output(path)
    with writing(target):
        if not is_stream(target) and target.is_file() and target.stat().st_size and not _holds_mistakes(target):
            raise ConfigError(f"{path} holds something other than mistakes. Choose another file for them.")
    return target


def _holds_mistakes(path: Path) -> bool:
    with path.open("rb") as file, suppress(ValueError):
        return file.read(len(_OPENING)) == _OPENING and list(json.loads(_OPENING + file.readline())) == _MISTAKE_KEYS
    return False


def write_mistakes(path: Path, results: Mapping[str, EvalResult]) -> None:
    lines = []
    for name, result in results.items():
        if (mistakes := result.mistakes()) is None:
            warn(f"{path} leaves out {name!r}. {why_no_errors(result.task.decoder)}")
        for mistake in mistakes or ():
            lines.append(printable_json({"task": name, **mistake}) + "\n")
    with whole_output(path) as place:
        place.write_text("".join(lines), encoding="utf-8")
