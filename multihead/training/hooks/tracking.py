"""Sends a run's settings, curves and scores to an experiment tracker: MLflow, or Weights & Biases."""

import json
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from multihead.config.yaml_text import read_config
from multihead.core.errors import ConfigError, missing_extra, warn
from multihead.core.options import Count
from multihead.runs.layout import CONFIG
from multihead.training.hooks.base import Run
from multihead.training.hooks.scalars import ScalarHook


class _Tracker(ScalarHook):
    """Checkpoints keep the tracker's id for the run, so that a resume goes on with the same one."""

    def __init__(self, package: str, every_n_steps: int) -> None:
        if find_spec(package) is None:
            raise missing_extra(type(self).__name__, package, package)
        self._every_n_steps = every_n_steps
        self._run_id: str | None = None

    def on_train_begin(self, run: Run) -> None:
        """Takes up the checkpoint's run if the tracker still has it, and else starts one."""
        super().on_train_begin(run)
        name, config = (run.folder.name, read_config(run.folder / CONFIG)) if run.folder else (None, {})
        config.pop("hooks", None)  # an address there may hold a password
        self._handled, self._has_warned = sys.exception(), False
        if run.first_step and self._run_id:
            with self._tolerating("take up the earlier run, and starts a new one"):
                self._open(name, config, self._run_id)
                return
        try:
            self._run_id, self._has_warned = self._open(name, config, None), False
        except Exception as error:  # each library, and each of its stores, fails in ways of its own
            raise ConfigError(
                f"{type(self).__name__} could not start a run: {error!s:.300}\n"
                "Mend its options, or drop the hook. Then train again, with --resume."
            ) from None

    def on_train_end(self, run: Run) -> None:
        """Closes the tracker's run, and says whether an error or an interruption ended it."""
        failed = sys.exception() is not self._handled
        with self._tolerating("close its run"):
            self._close(failed=failed)

    def state_dict(self) -> dict[str, Any]:
        """The tracker's id for the run."""
        return {"run_id": self._run_id}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes back the id, on a resume."""
        self._run_id = state["run_id"]

    def _open(self, name: str | None, config: Mapping[str, Any], run_id: str | None) -> str:
        raise NotImplementedError

    def _send(self, step: int, scalars: Mapping[str, float]) -> None:
        raise NotImplementedError

    def _close(self, *, failed: bool) -> None:
        raise NotImplementedError

    def _log_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        with self._tolerating(f"log step {step}"):
            self._send(step, scalars)

    @contextmanager
    def _tolerating(self, action: str) -> Iterator[None]:
        """A tracker's trouble is not worth a run, and is told once."""
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                warn(f"{type(self).__name__} could not {action} ({error!s:.200}). Training goes on.")
            self._has_warned = True


class MLflowHook(_Tracker):
    """Logs the config as parameters, and `loss/TASK`, `lr`, `grad_norm` and `dev/SET/METRIC` as metrics.

    With no `tracking_uri`, MLflow's own setting applies. `name` is the run's, and by default that of its folder.
    """

    def __init__(
        self,
        *,
        experiment: str = "multihead",
        name: str | None = None,
        tracking_uri: str | None = None,
        every_n_steps: Count = 10,
    ) -> None:
        super().__init__("mlflow", every_n_steps)
        self._experiment, self._name, self._uri = experiment, name, tracking_uri

    def _open(self, name: str | None, config: Mapping[str, Any], run_id: str | None) -> str:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = client = MlflowClient(self._uri)
        if run_id:
            client.update_run(run_id, status="RUNNING")
            return run_id
        known = client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else client.create_experiment(self._experiment)
        run_id = client.create_run(experiment, run_name=self._name or name).info.run_id
        client.log_batch(run_id, params=[Param(_mlflow_key(key), value) for key, value in _flat(config)])
        return str(run_id)

    def _send(self, step: int, scalars: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        metrics = [Metric(_mlflow_key(key), value, now, step) for key, value in scalars.items()]
        self._client.log_batch(str(self._run_id), metrics=metrics)

    def _close(self, *, failed: bool) -> None:
        self._client.set_terminated(str(self._run_id), "FAILED" if failed else "FINISHED")


class WandbHook(_Tracker):
    """Logs the config, and `loss/TASK`, `lr`, `grad_norm` and `dev/SET/METRIC` against `step`, to Weights & Biases.

    `name` is the run's, and by default that of its folder. All else goes by the `WANDB_` variables.
    """

    def __init__(self, *, project: str | None = None, name: str | None = None, every_n_steps: Count = 10) -> None:
        super().__init__("wandb", every_n_steps)
        self._project, self._name = project, name

    def _open(self, name: str | None, config: Mapping[str, Any], run_id: str | None) -> str:
        import wandb

        resuming: dict[str, Any] = {"id": run_id, "resume": "allow"} if run_id else {}
        settings = json.loads(json.dumps(config))  # a schedule's keys are numbers
        self._run = wandb.init(
            project=self._project, name=self._name or name, config=settings, reinit="create_new", **resuming
        )
        # Its own count of steps cannot go back, as a run's does when it resumes from a checkpoint.
        self._run.define_metric("*", step_metric="step")
        return str(self._run.id)

    def _send(self, step: int, scalars: Mapping[str, float]) -> None:
        self._run.log({"step": step, **scalars})

    def _close(self, *, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


def _flat(config: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", f"{value!s:.500}"


def _mlflow_key(key: str) -> str:
    return re.sub(r"[^\w./ -]", "_", key)
