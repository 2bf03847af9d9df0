"""What is known of a step once it is done."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any


@dataclass(frozen=True)
class Span:
    """A part of a step: "data", "forward", "backward" or "update", and "reduce" among several processes.

    Times are `time.perf_counter()`'s.
    """

    name: str
    start: float
    end: float


class Clock:
    def __init__(self) -> None:
        self.spans: list[Span] = []

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.spans.append(Span(name, start, time.perf_counter()))


@dataclass(frozen=True)
class StepRecord:
    """Read-only. `step` is the number of steps done, and `epoch` counts from 0.

    `losses` has each task's mean loss before its weight, and leaves out a task with no label in the batch.
    `examples` counts an example that a group shares once. `learned_weights` are those that balancing put on the losses.
    """

    step: int
    epoch: int
    tasks: tuple[str, ...]
    losses: Mapping[str, float]
    lr: float
    grad_norm: float
    examples: int
    tokens: int
    spans: tuple[Span, ...] = field(default=(), repr=False, compare=False)
    learned_weights: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "losses", MappingProxyType(dict(self.losses)))
        object.__setattr__(self, "learned_weights", MappingProxyType(dict(self.learned_weights)))

    def to_dict(self) -> dict[str, Any]:
        """A line of `metrics.jsonl`. It has no times, so that equal runs write equal files."""
        numbers = {name: getattr(self, name) for name in ("lr", "grad_norm", "examples", "tokens")}
        learned = {"learned_weights": dict(self.learned_weights)} if self.learned_weights else {}
        place = {"step": self.step, "epoch": self.epoch, "tasks": list(self.tasks)}
        return place | {"losses": dict(self.losses)} | numbers | learned
