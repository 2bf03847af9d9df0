"""A checkpoint is a model's folder, plus the optimizer's tensors and `state.json`, which vouches for the rest."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from multihead.core.errors import CheckpointError, ConfigError, warn
from multihead.core.files import atomic_dir, atomic_remove, writing
from multihead.core.saved import MANIFEST, WEIGHTS, DamagedError, checksum, read_versioned
from multihead.model.store import read_tensors, write_model, write_tensors
from multihead.runs.layout import CHECKPOINTS, MODEL, STATE, checkpoints_in
from multihead.training.step import Stepper

OPTIMIZER = "optimizer.safetensors"
# What a checkpoint was trained with, if the release that wrote it did not have the option.
_BEFORE_FORMAT_2 = {"mixing": None, "balancing": "none", "batches_per_step": None, "lora": None, "start_from": None}


class Checkpoints:
    """`identity` is what a run must share with the one that it resumes, by key."""

    def __init__(self, run: Path, stepper: Stepper, identity: Mapping[str, Any]) -> None:
        self._run = run
        self._stepper = stepper
        self._identity = json.loads(json.dumps(identity))
        # A release passes over the settings that it does not know, and so would resume without them.
        self._version = 2 if any(identity.get(key, old) != old for key, old in _BEFORE_FORMAT_2.items()) else 1

    def save(self, parts: Mapping[str, Any], *, best: int | None) -> Path:
        """Saves the present step with the states of the loop's other parts, and only then removes older ones."""
        stepper, course = self._stepper, self._stepper.course
        target = self._run / CHECKPOINTS / f"step-{stepper.done}"
        with atomic_dir(target) as folder, stepper.optimizer.averaged():
            version = write_model(folder, course.network, course.model_tasks, merged=False)
            write_tensors(folder / OPTIMIZER, stepper.optimizer.tensors())
            state = {
                "format_version": max(version, self._version),
                "step": stepper.done,
                "files": {file.name: checksum(file) for file in sorted(folder.iterdir())},
                "identity": self._identity,
                "parts": {
                    "optimizer": stepper.optimizer.state_dict(),
                    "loss_scale": stepper.loss_scale.state_dict(),
                    "balancer": stepper.balancer.state_dict(),
                    **parts,
                },
            }
            (folder / STATE).write_text(json.dumps(state, indent=1) + "\n", encoding="utf-8")
        self.prune(best)
        return target

    def prune(self, best: int | None) -> None:
        for step, old in list(checkpoints_in(self._run).items())[: -self._stepper.course.settings.checkpoint.keep]:
            if step != best:
                with writing(old):
                    atomic_remove(old)

    def resume(self) -> dict[str, Any] | None:
        """Restores the newest whole checkpoint and returns its parts' states, or None if there is none."""
        damaged: dict[Path, DamagedError] = {}
        state = None
        for folder in reversed(checkpoints_in(self._run).values()):
            try:
                state = _verified(folder)
            except DamagedError as error:
                damaged[folder] = error
                continue
            self._check_identity(state["identity"])
            self._restore(folder, state)
            break
        if damaged and state is None and (self._run / MODEL).exists():
            raise CheckpointError(
                f"{self._run} has a finished model, and no whole checkpoint to resume. {next(iter(damaged.values()))}\n"
                "To train it anew, use --overwrite or another folder."
            )
        for folder, fault in damaged.items():
            aside = folder.with_name(f"damaged-{folder.name}")
            with writing(aside):
                if aside.exists():
                    atomic_remove(aside)
                folder.rename(aside)
            start = f"step {state['step']}" if state else "the top"
            warn(f"The checkpoint {folder.name} is not whole, so training resumes from {start}. {fault}")
        return state and dict(state["parts"])

    def load_model(self, step: int) -> None:
        """Sets the weights and the decoders to those of a checkpoint."""
        folder = self._run / CHECKPOINTS / f"step-{step}"
        _verified(folder)
        self._read_model(folder)

    def share(self, *, optimizer: bool) -> None:
        """Gives the other processes what the leader has read, so that they need not see the run's folder."""
        stepper, course = self._stepper, self._stepper.course
        decoders = {name: task.decoder.state for name, task in course.tasks.items()}
        states = stepper.optimizer.state_dict(), stepper.loss_scale.state_dict(), stepper.balancer.state_dict()
        decoders, done, updates, loss_scale, balancer = course.world.all_gather((decoders, stepper.done, *states))[0]
        if not course.world.is_main:
            for name, state in decoders.items():
                course.tasks[name].decoder.state = state
            if optimizer:
                stepper.done = done
                stepper.optimizer.load_state_dict(updates)
                stepper.loss_scale.load_state_dict(loss_scale)
                stepper.balancer.load_state_dict(balancer)
        moments = stepper.optimizer.tensors() if optimizer else {}
        course.world.broadcast_from_main([*course.network.weights().values(), *moments.values()])

    def _restore(self, folder: Path, state: Mapping[str, Any]) -> None:
        optimizer = self._stepper.optimizer
        self._read_model(folder)
        optimizer.load_state_dict(state["parts"]["optimizer"])
        read_tensors(folder / OPTIMIZER, optimizer.tensors())
        optimizer.swap_averages()  # the model's file holds the averages, where they are kept
        self._stepper.loss_scale.load_state_dict(state["parts"].get("loss_scale", {}))
        self._stepper.balancer.load_state_dict(state["parts"].get("balancer", {}))
        self._stepper.done = state["step"]

    def _read_model(self, folder: Path) -> None:
        course = self._stepper.course
        read_tensors(folder / WEIGHTS, course.network.weights())
        for name, entry in read_versioned(folder / MANIFEST)["tasks"].items():
            course.model_tasks[name].decoder.state = entry["decoder"]["state"]

    def _check_identity(self, saved: Mapping[str, Any]) -> None:
        # A key that only one side has is a setting that a later release added, or follows from one that differs.
        saved = filled_in(saved)
        changed = [key for key, value in saved.items() if self._identity.get(key, value) != value]
        if changed:
            lines = "".join(
                f"\n  {key}: {json.dumps(saved[key])} in the checkpoint, {json.dumps(self._identity[key])} now"
                for key in changed
            )
            raise ConfigError(
                f"Cannot resume {self._run}: the data or the settings have changed.{lines}\n"
                "Put them back, or train into another folder."
            )


def filled_in(identity: Mapping[str, Any]) -> dict[str, Any]:
    """A saved identity, with the options that its release did not have at the values that it trained with."""
    shared = {f"tasks.{name}.private_layers": 0 for name in identity.get("tasks", ())}
    return _BEFORE_FORMAT_2 | shared | dict(identity)


def _verified(folder: Path) -> dict[str, Any]:
    state = read_versioned(folder / STATE)
    if not {"step", "files", "identity", "parts"} <= state.keys():
        raise DamagedError(f"{folder / STATE} lacks some of its keys.")
    for name, expected in state["files"].items():
        try:
            whole = checksum(folder / name) == expected
        except FileNotFoundError:
            whole = False
        except OSError as error:
            raise CheckpointError(f"Cannot read {folder / name}: {error.strerror}. Check its permissions.") from None
        if not whole:
            raise DamagedError(f"{folder / name} is missing, cut short or changed.")
    return state
