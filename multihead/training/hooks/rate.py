"""Reports how fast training goes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from multihead.core.errors import ConfigError
from multihead.core.options import Count, Positive, Whole
from multihead.training.hooks.base import Hook, Run
from multihead.training.hooks.loggers import checked_logger
from multihead.training.record import StepRecord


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
