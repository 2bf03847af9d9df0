"""What a caller may pass as one input to `predict`, and what the tasks make of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multihead.core.errors import DataError, listing
from multihead.core.records import INPUT_KEYS, Example
from multihead.model.task import Task


@dataclass(frozen=True, slots=True)
class Row:
    """One input, as an example for each task that answers it."""

    examples: Mapping[str, Example]
    id: Any = None

    @property
    def where(self) -> str:
        return next(iter(self.examples.values())).where

    def inputs(self) -> dict[str, Any]:
        """All that the tasks read. Where they differ, the first has its way."""
        merged: dict[str, Any] = {}
        for example in self.examples.values():
            merged = {**merged, **example.inputs, **merged}
        return merged


def as_row(tasks: Sequence[Task], value: Any, where: str, *, all_needed: bool) -> Row:
    """An input that none of the tasks can use is an error; with `all_needed`, so is one that any of them cannot."""
    given = as_input(value, where.capitalize())
    taken = {task.name: task.reader.take(task.reader.prepare(_as_trained(task, given, where))) for task in tasks}
    unable = [task for task in tasks if taken[task.name] is None]
    if unable and (all_needed or len(unable) == len(tasks)):
        needs = "; ".join(
            f"{task.name!r} reads {listing(c.key for c in task.reader.columns() if not c.target)}" for task in unable
        )
        raise DataError(f"{where.capitalize()} has only: {listing(given)}. Add what the task needs: {needs}.")
    return Row({name: Example(own, where=where) for name, own in taken.items() if own is not None}, given.get("id"))


def _as_trained(task: Task, given: Mapping[str, Any], where: str) -> Mapping[str, Any]:
    """The input, with what it lacks taken from the columns that the task was trained on."""
    columns = (c for c in task.reader.columns() if not c.target and c.key not in given and c.chosen in given)
    found = {c.key: given[c.chosen] for c in columns if isinstance(c.chosen, str) and c.chosen not in INPUT_KEYS}
    for key, other in (("words", "text"), ("text", "words")):  # either column may hold a string or a list
        if key in found and isinstance(found[key], str) == (key == "words"):
            found[other] = found.pop(key)
    return as_input(found | dict(given), where.capitalize()) if found else given


def as_input(value: Any, where: str) -> dict[str, Any]:
    """A string is a `text`; a dict is checked for the types of the keys that the built-in tasks read."""
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, Mapping):
        raise DataError(
            f"{where} is a {type(value).__name__}. An input is a string, or a dict with some of: "
            f"{', '.join(INPUT_KEYS)}."
        )
    # A table marks an empty cell with NaN.
    given = {key: "" if isinstance(item, float) and item != item else item for key, item in value.items()}
    given = {key: item for key, item in given.items() if item is not None}
    for key in INPUT_KEYS:
        item = given.get(key)
        if key == "words" and item is not None:
            if not isinstance(item, list | tuple | np.ndarray) or not all(isinstance(word, str) for word in item):
                raise DataError(f"{where}: `words` is {item!r:.60}. Give a list of strings, or use `text`.")
            given[key] = list(map(str, item))
        elif item is not None and not isinstance(item, str):
            raise DataError(f"{where}: `{key}` is {item!r:.60}. Give a string.")
    return given
