"""Prints the losses, the learning rate and the gradient's norm."""

from collections.abc import Mapping
from typing import Any

from multihead.core.options import Count
from multihead.training.hooks.base import Hook, Run
from multihead.training.hooks.loggers import say
from multihead.training.record import StepRecord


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
