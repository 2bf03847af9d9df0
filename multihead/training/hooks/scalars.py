"""What the hooks share that draw a run's curves."""

from collections.abc import Mapping

from multihead.training.hooks.base import Hook, Run
from multihead.training.progress import StepRecord


class ScalarHook(Hook):
    """Names the numbers, and hands them to `_log_scalars`."""

    _every_n_steps: int

    def on_train_begin(self, run: Run) -> None:
        self._losses: dict[str, float] = {}

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        # Each task's newest loss waits for the next entry, or a task whose turns fall between entries would have none.
        self._losses |= {f"loss/{name}": loss for name, loss in record.losses.items()}
        if record.step % self._every_n_steps == 0:
            self._log_scalars(record.step, self._losses | {"lr": record.lr, "grad_norm": record.grad_norm})
            self._losses = {}

    def on_evaluation(self, run: Run, step: int, scores: Mapping[str, Mapping[str, float]]) -> None:
        self._log_scalars(step, {f"dev/{name}/{key}": v for name, found in scores.items() for key, v in found.items()})

    def _log_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        raise NotImplementedError
