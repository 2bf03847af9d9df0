"""Follows a run as it goes: each step's record, the progress that a person sees, and their request to stop."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from types import FrameType, MappingProxyType
from typing import Any

from rich.console import RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from multihead.core.printable import printable_line
from multihead.planning.plan import Plan
from multihead.report.terminal import console

_BAR_SECONDS, _LINE_SECONDS = 0.1, 20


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


class Display:
    """A bar on a terminal, and elsewhere a line now and then, on standard error."""

    def __init__(self, plan: Plan, *, on: bool) -> None:
        self.console = console(stderr=True, quiet=not on)
        self._plan = plan
        columns = BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
        live = on and (self.console.is_terminal or self.console.is_jupyter)
        self._bar = (
            Progress(*columns, console=self.console, redirect_stdout=False, redirect_stderr=False) if live else None
        )
        self._losses: dict[str, float] = {}
        self._steps = self._examples = 0
        self._began = self._printed = 0.0

    def say(self, what: RenderableType) -> None:
        self.console.print(what, soft_wrap=isinstance(what, str))

    def alert(self, what: str) -> None:
        """Says it even when progress is off."""
        console(stderr=True).print(what, soft_wrap=True)

    @contextmanager
    def running(self, done: int) -> Iterator[None]:
        self._began = self._printed = time.monotonic()
        if self._bar:
            self._bar.add_task("", total=self._plan.total_steps, completed=done)
        with self._bar or nullcontext():
            yield

    def step(self, record: StepRecord) -> None:
        now, total = time.monotonic(), self._plan.total_steps
        self._steps, self._examples = self._steps + 1, self._examples + record.examples
        for name, loss in record.losses.items():
            self._losses[name] = 0.9 * self._losses.get(name, loss) + 0.1 * loss
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=record.step)
        if now - self._printed < (_BAR_SECONDS if self._bar else _LINE_SECONDS) and record.step < total:
            return
        self._printed, seconds = now, max(now - self._began, 1e-9)
        left = timedelta(seconds=round((total - record.step) * seconds / self._steps))
        losses = ", ".join(f"{name} {loss:.3f}" for name, loss in self._losses.items())
        text = f"{self._examples / seconds:.0f} examples/s, {left} left, loss: {losses}"
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=printable_line(text))
        else:
            self.say(f"step {record.step}/{total}: {text}")

    def scores(self, record: StepRecord, scores: Mapping[str, Mapping[str, float]]) -> None:
        mains = (
            f"{name} {key} {value:.4f}" for name, metrics in scores.items() for key, value in list(metrics.items())[:1]
        )
        self.say(
            f"dev at step {record.step} (epoch {record.epoch + 1} of {len(self._plan.epoch_ends)}): {', '.join(mains)}"
        )


class Interrupts:
    """Holds Ctrl-C and SIGTERM back until the step is done and saved."""

    def __init__(self) -> None:
        self.caught: int | None = None

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Python gives signals to the main thread alone. The host's handlers come back afterwards."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._catch) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _catch(self, number: int, _frame: FrameType | None) -> None:
        if self.caught == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C means now
        self.caught = self.caught or number


def exit_for(caught: int) -> BaseException:
    """What the signal would have done."""
    return KeyboardInterrupt() if caught == signal.SIGINT else SystemExit(128 + signal.SIGTERM)
