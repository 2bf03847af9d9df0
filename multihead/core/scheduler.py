"""A value that changes from one epoch to another."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from multihead.core.errors import ConfigError
from multihead.core.options import checked

Value = TypeVar("Value")


class Scheduler(Generic[Value]):
    """`Scheduler({0: a, 2: b})` is `a` in the first two epochs and `b` from then on. Epochs count from 0."""

    def __init__(self, values: Mapping[int, Value]) -> None:
        if not is_schedule(values) or min(values) != 0:
            raise ConfigError(
                f"A schedule maps epochs to values and starts at epoch 0, as in {{0: 1.0, 2: 0.5}}; got {values!r:.80}."
            )
        self.values = dict(sorted(values.items()))

    def __repr__(self) -> str:
        return f"Scheduler({self.values!r})"

    def at(self, epoch: int) -> Value:
        """The value in an epoch, which counts from 0."""
        return self.values[max(start for start in self.values if start <= epoch)]

    def map(self, change: Callable[[Value], Any]) -> "Scheduler[Any]":
        """A scheduler for the same epochs, with `change` applied to each value."""
        return Scheduler({epoch: change(value) for epoch, value in self.values.items()})


def is_schedule(value: object) -> bool:
    """Whether the value is a schedule as YAML writes one: a mapping whose keys are all epochs."""
    return isinstance(value, Mapping) and bool(value) and all(type(key) is int for key in value)


def as_schedule(value: Any) -> Scheduler[Any]:
    """A value that never changes becomes a schedule with one entry."""
    return value if isinstance(value, Scheduler) else Scheduler(value if is_schedule(value) else {0: value})


def checked_schedule(name: str, value: Any, annotation: Any) -> Scheduler[Any]:
    return as_schedule(value).map(lambda one: checked(name, one, annotation))
