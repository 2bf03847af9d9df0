"""A task as a finished model knows it, whichever runtime computes its scores."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from multihead.core.batch import Mode, TaskBatch, flat
from multihead.core.errors import ConfigError, SpecError, listing, unknown, warn
from multihead.core.notes import Notes
from multihead.core.records import Example, TaughtExample, digest
from multihead.core.spec import SOFT_TARGETS, check_arrays
from multihead.decoding.base import Decoder, view_of
from multihead.readers.base import Reader
from multihead.text.cache import TokenCache
from multihead.text.tokenizer import Tokenizer

_SURVEY_ROWS = 512
_MANY_UNKNOWN = 0.05
# These options of a head suit one encoder, and another may call for others.
_OF_THE_ENCODER = ("pooling", "pooler_activation", "layer", "init")


class _UnknownPieces:
    """Counts the pieces of a data set's texts, and those of them that the vocabulary lacks."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._unk_id, self._frame_ids = tokenizer.unk_id, list(tokenizer.special_ids - {tokenizer.unk_id})
        self._unknown, self._total, self._first = 0, 0, ""

    def count(self, batch: TaskBatch) -> None:
        ids = batch.tokens.token_ids
        places = np.flatnonzero(ids == self._unk_id)
        if len(places) and not self._unknown:
            self._first = batch.examples[np.searchsorted(np.cumsum(batch.sizes), places[0], side="right")].where
        self._unknown += len(places)
        self._total += int(np.isin(ids, self._frame_ids, invert=True).sum())

    def note(self, task: str, notes: Notes) -> None:
        if self._unknown > _MANY_UNKNOWN * self._total:
            notes.add(
                f"Task {task!r}: {self._unknown / self._total:.0%} of the pieces are unknown to the backbone's "
                "tokenizer, so the model cannot read them. Choose a backbone that fits the texts' language and case",
                f"the first: {self._first}",
            )


@dataclass(frozen=True)
class Task:
    """`reader` is bound. `head_of` names the task that owns the head: this one, unless it reuses another's."""

    name: str
    reader: Reader
    decoder: Decoder
    head_type: str
    head_of: str
    auxiliary: bool = False

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        """The reader's batch, held to its specs. Taught examples are read as inputs to predict, plus soft targets."""
        if mode != "predict" and examples and isinstance(examples[0], TaughtExample):
            batch = self.collate([Example(e.inputs, where=e.where) for e in examples], "predict", seeds)
            soft = self.reader.soft_fields(batch, [example.target for example in examples])
            if SOFT_TARGETS not in soft:
                raise SpecError(f"{type(self.reader).__name__}.soft_fields must give an array named {SOFT_TARGETS!r}.")
            return replace(batch, examples=examples, fields={**batch.fields, **soft})
        batch = self.reader.collate(examples, mode, seeds)
        giver = f"{type(self.reader).__name__} (task {self.name!r})"
        check_arrays(batch.arrays, self.reader.outputs_attr, giver, targets=mode != "predict")
        return batch

    def using(self, tokenizer: Tokenizer) -> "Task":
        """This task with a faster equal of its tokenizer."""
        reader = copy.copy(self.reader)
        reader.tokenizer = tokenizer
        return replace(self, reader=reader)

    def survey(
        self, examples: Sequence[Example], mode: Mode, notes: Notes, memory: TokenCache, texts: str | None = None
    ) -> tuple["Task", np.ndarray]:
        """Batches every example once, so that what would stop a run stops it now.

        Gives a task that has their pieces at hand, and the tokens of each. `texts` is their digest, if it is known.
        """
        sizes, texts = [], texts or digest(map(self.reader.text_of, examples))
        unknown = _UnknownPieces(self.reader.tokenizer)
        with memory.recording(self.reader.tokenizer, texts, len(examples)) as tokenizer:
            task = self.using(tokenizer)
            for start in range(0, len(examples), _SURVEY_ROWS):
                some = examples[start : start + _SURVEY_ROWS]
                batch = task.collate(some, mode, range(len(some)))
                sizes.append(batch.sizes)
                unknown.count(batch)
                if len(batch.cut):
                    what = f"{self.reader._texts_that_are_cut()} ({self.reader.max_len} tokens) are cut to fit"
                    notes.add(f"Task {self.name!r}: {what}", some[batch.cut[0]].where, len(batch.cut))
        unknown.note(self.name, notes)
        return task, flat(sizes)

    def reader_options_for_student(self, max_len: int | None) -> dict[str, Any]:
        """What a student with no labelled data takes from its teacher. `max_len` is its run's, which comes first."""
        skipped = ("source", "dev_fraction", *(["max_len"] if max_len else []))
        return {key: value for key, value in self.reader.get_config().items() if key not in skipped}

    def head_options_for_student(self) -> dict[str, Any]:
        return {key: value for key, value in self.decoder.options.items() if key not in _OF_THE_ENCODER}

    def reader_for(self, given: object) -> Reader:
        """A reader for more of this task's data: the user's own, or this task's on a path or on records."""
        if not isinstance(given, Reader):
            return self.reader.with_source(given)
        expected = type(self.reader)
        if not (isinstance(given, expected) or issubclass(expected, type(given))):
            raise ConfigError(f"Task {self.name!r} got a {type(given).__name__}. Give it a {expected.__name__}.")
        config, labels = given.get_config(), self.reader.get_config().get("labels")
        if labels is not None and "labels" in config and config["labels"] is None:
            return type(given)(**config | {"labels": labels})
        return given


def teaching_task(tasks: Mapping[str, Task], chosen: str | None, student: str) -> Task:
    """The task of a model that teaches: the one that is `chosen`, or else the student's namesake, or the only one."""
    if chosen is not None and chosen not in tasks:
        raise ConfigError(f"The teacher of task {student!r}: {unknown('task', chosen, tasks)}")
    if chosen is None and student not in tasks and len(tasks) > 1:
        raise ConfigError(
            f"The teacher of task {student!r} has several tasks: {listing(tasks)}. "
            "Choose one, as in teacher: {model: RUN, task: NAME}."
        )
    return tasks.get(chosen or student) or next(iter(tasks.values()))


def warn_of_missing_sources(tasks: Mapping[str, Task]) -> None:
    """A task may build on another's answer. One that is all alone, as a teacher is, was not meant to."""
    views = {name: view_of(task.decoder) for name, task in tasks.items()}
    for name, task in tasks.items() if len(tasks) > 1 else ():
        if lack := task.reader._missing_source(views):
            warn(f"Task {name!r}: {lack}. The tasks are: {listing(tasks)}.")


def check_name(name: str, what: str = "task") -> None:
    if not isinstance(name, str) or not name.strip() or "/" in name or "," in name or (name, what) == ("id", "task"):
        raise ConfigError(
            f"A {what} cannot be named {name!r}. Choose a text with no '/' or ',', "
            "and leave 'id' to carry an input's id through."
        )
