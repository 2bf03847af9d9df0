"""What a person sees of a run: the plan, the progress and the scores."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from multihead.planning.plan import Plan
from multihead.report.terminal import console
from multihead.training.record import StepRecord

_BAR_SECONDS, _LINE_SECONDS = 0.1, 20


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
            self._bar.update(self._bar.task_ids[0], description=text)
        else:
            self.say(f"step {record.step}/{total}: {text}")

    def scores(self, record: StepRecord, scores: Mapping[str, Mapping[str, float]]) -> None:
        mains = (
            f"{name} {key} {value:.4f}" for name, metrics in scores.items() for key, value in list(metrics.items())[:1]
        )
        self.say(
            f"dev at step {record.step} (epoch {record.epoch + 1} of {len(self._plan.epoch_ends)}): {', '.join(mains)}"
        )
