"""A task as a finished model knows it, whichever runtime computes its scores."""

from collections.abc import Sequence
from dataclasses import dataclass

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import ConfigError
from multihead.core.records import Example
from multihead.core.spec import check_arrays
from multihead.decoding.base import Decoder
from multihead.readers.base import Reader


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
        """The reader's batch, held to its specs."""
        batch = self.reader.collate(examples, mode, seeds)
        giver = f"{type(self.reader).__name__} (task {self.name!r})"
        check_arrays(batch.arrays, self.reader.outputs_attr, giver, targets=mode != "predict")
        return batch

    def reader_for(self, given: object) -> Reader:
        """A reader for more of this task's data: the user's own, or this task's on a path or on records."""
        if not isinstance(given, Reader):
            return self.reader.with_source(given)
        own = type(self.reader)
        if not (isinstance(given, own) or issubclass(own, type(given))):
            raise ConfigError(f"Task {self.name!r} got a {type(given).__name__}. Give it a {own.__name__}.")
        config, labels = given.get_config(), self.reader.get_config().get("labels")
        if labels is not None and "labels" in config and config["labels"] is None:
            return type(given)(**config | {"labels": labels})
        return given


def check_name(name: str, what: str = "task") -> None:
    if not isinstance(name, str) or not name.strip() or "/" in name or "," in name or (name, what) == ("id", "task"):
        raise ConfigError(
            f"A {what} cannot be named {name!r}. Choose a text with no '/' or ',', "
            "and leave 'id' to carry an input's id through."
        )
