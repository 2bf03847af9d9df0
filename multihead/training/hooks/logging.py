"""The hooks that measure training as it goes: its speed, its losses, and where its time went."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol

from multihead.core.errors import ConfigError
from multihead.core.files import atomic_write
from multihead.core.options import Count, Positive, Whole
from multihead.core.printable import printable_line
from multihead.runs.layout import PROFILE, TRACE
from multihead.training.hooks.base import Hook, Run
from multihead.training.progress import Span, StepRecord


class MetricLogger(Protocol):
    def log_metric(self, name: str, value: float, *, global_step: int) -> None: ...


class StderrLogger:
    def log_metric(self, name: str, value: float, *, global_step: int) -> None:
        say(f"step {global_step}: {name} {value:.1f}")


def checked_logger(given: Any) -> MetricLogger:
    if given is None:
        return StderrLogger()
    if isinstance(given, type) or not callable(getattr(given, "log_metric", None)):
        raise ConfigError(
            f"metric_logger is {given!r:.60}. Give an object with a method log_metric(name, value, global_step=...)."
        )
    return given


def say(line: str) -> None:
    """On a terminal the line takes the progress bar's place, and the bar is drawn anew below it."""
    erase = "\r\x1b[2K" if sys.stderr.isatty() else ""
    sys.stderr.write(f"{erase}{printable_line(line)}\n")
    sys.stderr.flush()


@dataclass(frozen=True)
class _Work:
    examples: int = 0
    seconds: float = 0.0

    def __add__(self, other: "_Work") -> "_Work":
        return _Work(self.examples + other.examples, self.seconds + other.seconds)

    @property
    def rate(self) -> float:
        return self.examples / max(self.seconds, 1e-9)


class ExamplesPerSecondHook(Hook):
    """Sends `average_examples_per_sec`, over the run, and `current_examples_per_sec`, since the last report.

    Evaluations and checkpoints are left out of the time. So are the first `warm_steps` after a start or a resume.
    """

    def __init__(
        self,
        *,
        every_n_steps: Count | None = None,
        every_n_secs: Positive | None = None,
        warm_steps: Whole = 0,
        metric_logger: Any = None,
    ) -> None:
        if (every_n_steps is None) == (every_n_secs is None):
            got = "neither" if every_n_steps is None else "both"
            raise ConfigError(
                f"ExamplesPerSecondHook takes exactly one of every_n_steps and every_n_secs; it got {got}."
            )
        self._every_n_steps = every_n_steps
        self._every_n_secs = every_n_secs
        self._warm_steps = warm_steps
        self._logger = checked_logger(metric_logger)
        self._total = self._recent = _Work()
        self._mark = 0.0

    @classmethod
    def defaults_for(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"every_n_steps": 100} if options.get("every_n_secs") is None else {}

    def on_train_begin(self, run: Run) -> None:
        if run.first_step == 0:
            self._total = self._recent = _Work()
        self._lap()

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        work = _Work(record.examples, self._lap())
        if record.step - run.first_step <= self._warm_steps:
            return
        self._total += work
        self._recent += work
        if self._due(record.step):
            self._logger.log_metric("average_examples_per_sec", self._total.rate, global_step=record.step)
            self._logger.log_metric("current_examples_per_sec", self._recent.rate, global_step=record.step)
            self._recent = _Work()

    def on_evaluation(self, run: Run, step: int, scores: Mapping[str, Mapping[str, float]]) -> None:
        self._lap()

    def on_checkpoint(self, run: Run, step: int, folder: Path) -> None:
        self._lap()

    def state_dict(self) -> dict[str, Any]:
        return {"total": asdict(self._total), "recent": asdict(self._recent)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._total, self._recent = _Work(**state["total"]), _Work(**state["recent"])

    def _due(self, step: int) -> bool:
        if self._every_n_steps is not None:
            return step % self._every_n_steps == 0
        return self._every_n_secs is not None and self._recent.seconds >= self._every_n_secs

    def _lap(self) -> float:
        """The seconds since the last event."""
        before, self._mark = self._mark, perf_counter()
        return self._mark - before


class LoggingTensorHook(Hook):
    """Writes a line to standard error every so many steps, and at the plan's last.

    A step trains only some of the tasks, so a task's loss is its mean since the line before.
    """

    def __init__(self, *, every_n_steps: Count = 100) -> None:
        self._every_n_steps = every_n_steps
        self._sums: dict[str, tuple[float, int]] = {}

    def on_train_begin(self, run: Run) -> None:
        if run.first_step == 0:
            self._sums = {}

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        for name, loss in record.losses.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + loss, count + 1
        if record.step % self._every_n_steps and record.step != run.plan.total_steps:
            return
        means = {name: total / count for name, (total, count) in self._sums.items()}
        losses = "".join(f"loss/{name} {means[name]:.4f}, " for name in run.plan.tasks if name in means)
        say(f"step {record.step}: {losses}lr {record.lr:.3g}, grad_norm {record.grad_norm:.4g}")
        self._sums = {}

    def state_dict(self) -> dict[str, Any]:
        return {"sums": dict(self._sums)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sums = {name: (total, count) for name, (total, count) in state["sums"].items()}


class ProfilerHook(Hook):
    """Traces `num_steps` steps into `profile/trace.json`, after the first `warm_steps` of a start or a resume.

    The file is in Chrome's trace format. A resume's trace replaces the one before, so the folder's size is bounded.
    """

    def __init__(self, *, warm_steps: Whole = 0, num_steps: Count = 200) -> None:
        self._warm_steps = warm_steps
        self._num_steps = num_steps
        self._spans: list[tuple[Span, dict[str, Any]]] = []
        self._mark = 0.0

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        place = record.step - run.first_step - self._warm_steps
        if run.folder is None or not record.spans or not 0 < place <= self._num_steps:
            return
        about = {"step": record.step, "tasks": list(record.tasks), "examples": record.examples, "tokens": record.tokens}
        self._spans.append((Span("step", record.spans[0].start, record.spans[-1].end), about))
        self._spans += [(span, {"step": record.step}) for span in record.spans]
        self._mark = perf_counter()
        if place == self._num_steps:
            self._write(run)

    def on_evaluation(self, run: Run, step: int, scores: Mapping[str, Mapping[str, float]]) -> None:
        self._close_gap("evaluation", step)

    def on_checkpoint(self, run: Run, step: int, folder: Path) -> None:
        self._close_gap("checkpoint", step)

    def on_train_end(self, run: Run) -> None:
        self._write(run)

    def _close_gap(self, name: str, step: int) -> None:
        """Gives a name to the time since the last event, while a trace is under way."""
        if self._spans:
            start, self._mark = self._mark, perf_counter()
            self._spans.append((Span(name, start, self._mark), {"step": step}))

    def _write(self, run: Run) -> None:
        spans, self._spans = self._spans, []
        if run.folder is None or not spans:
            return
        events = []
        for span, about in spans:
            # Both ends are rounded alike, or a part could stick out of its step and no longer nest in it.
            start, end = (round((time - spans[0][0].start) * 1e6) for time in (span.start, span.end))
            events.append(
                {"name": span.name, "ph": "X", "ts": start, "dur": end - start, "pid": 0, "tid": 0, "args": about}
            )
        trace = {"traceEvents": events, "displayTimeUnit": "ms"}
        atomic_write(run.folder / PROFILE / TRACE, json.dumps(trace) + "\n")
