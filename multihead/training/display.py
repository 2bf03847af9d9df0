"""What a person sees of a run: the plan, the progress and the scores."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from multihead.training.plan import Plan
from multihead.training.record import StepRecord
from multihead.training.remarks import remarks, roles

_BAR_SECONDS, _LINE_SECONDS = 0.1, 20


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """Users' text is never taken for markup, and a log file's lines are not folded at 80 columns."""
    made = Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = max(made.width, 160)
    return made


def table(first: str, *others: str, justify: Any = "right") -> Table:
    made = Table(first, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in others:
        made.add_column(name, justify=justify)
    return made


def show_plan(plan: Plan) -> RenderableType:
    rows = table("task", "examples", "labels", "steps per epoch", "expected steps", "passes")
    for name, task in plan.tasks.items():
        counts = (task.examples, len(task.labels) or "-", task.steps_per_epoch, task.steps, f"{task.passes:.1f}")
        rows.add_row(name + "".join(f" ({role})" for role in roles(plan, name)), *map(str, counts))
    lines = remarks(plan)
    for phase in plan.phases if len(plan.phases) > 1 else ():
        steps = ", ".join(f"{name} {count}" for name, count in phase.budgets.items())
        changes = ", ".join(f"{name} = {value}" for name, value in phase.changes.items())
        lines.append(f"Phase from epoch {phase.first_epoch} (step {phase.first_step}): {changes}. Steps: {steps}.")
    lines.append(f"Overall steps: {plan.total_steps}. Epochs: {len(plan.epoch_ends)}.")
    return Group(rows, Text("\n".join(lines)))


def show_scores(scores: Mapping[str, Mapping[str, Any]]) -> RenderableType:
    rows = table("task", "scores", justify="left")
    for name, metrics in scores.items():
        rows.add_row(name, "  ".join(f"{key} {value:.4f}" for key, value in metrics.items() if key != "per_label"))
    return rows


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
        mains = (f"{name} {key} {value:.4f}" for name, own in scores.items() for key, value in list(own.items())[:1])
        self.say(
            f"dev at step {record.step} (epoch {record.epoch + 1} of {len(self._plan.epoch_ends)}): {', '.join(mains)}"
        )
