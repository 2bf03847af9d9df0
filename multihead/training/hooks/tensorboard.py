"""Writes a run's curves for TensorBoard."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from multihead.core.errors import missing_extra
from multihead.core.options import Count
from multihead.runs.layout import TENSORBOARD
from multihead.training.hooks.base import Hook, Run
from multihead.training.progress import StepRecord

if TYPE_CHECKING:
    from multihead.training.hooks.events import EventLog


class TensorBoardHook(Hook):
    """Writes `loss/TASK`, `lr`, `grad_norm` and `dev/SET/METRIC` into the run's `tensorboard/`."""

    def __init__(self, *, every_n_steps: Count = 1) -> None:
        if find_spec("tensorboardX") is None:
            raise missing_extra("TensorBoardHook", "tensorboardX", "tensorboard")
        self._every_n_steps = every_n_steps
        self._log: EventLog | None = None
        self._losses: dict[str, float] = {}

    def on_train_begin(self, run: Run) -> None:
        from multihead.training.hooks.events import EventLog

        self._log = None if run.folder is None else EventLog(run.folder / TENSORBOARD, run.first_step)
        self._losses = {}

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        # Each task's newest loss waits for the next entry, or a task whose turns fall between entries would have none.
        self._losses |= {f"loss/{name}": loss for name, loss in record.losses.items()}
        if self._log and record.step % self._every_n_steps == 0:
            self._log.add(record.step, self._losses | {"lr": record.lr, "grad_norm": record.grad_norm})
            self._losses = {}

    def on_evaluation(self, run: Run, step: int, scores: Mapping[str, Mapping[str, float]]) -> None:
        if self._log:
            self._log.add(
                step, {f"dev/{name}/{key}": v for name, metrics in scores.items() for key, v in metrics.items()}
            )
