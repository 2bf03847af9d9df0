"""Writes a run's curves for TensorBoard."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

from multihead.core.errors import missing_extra
from multihead.core.options import Count
from multihead.runs.layout import TENSORBOARD
from multihead.training.hooks.base import Run
from multihead.training.hooks.scalars import ScalarHook

if TYPE_CHECKING:
    from multihead.training.hooks.events import EventLog


class TensorBoardHook(ScalarHook):
    """Writes `loss/TASK`, `lr`, `grad_norm` and `dev/SET/METRIC` into the run's `tensorboard/`."""

    def __init__(self, *, every_n_steps: Count = 1) -> None:
        if find_spec("tensorboardX") is None:
            raise missing_extra("TensorBoardHook", "tensorboardX", "tensorboard")
        self._every_n_steps = every_n_steps
        self._log: EventLog | None = None

    def on_train_begin(self, run: Run) -> None:
        from multihead.training.hooks.events import EventLog

        super().on_train_begin(run)
        self._log = None if run.folder is None else EventLog(run.folder / TENSORBOARD, run.first_step)

    def _log_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        if self._log:
            self._log.add(step, scalars)
