"""A checkpoint is a model's folder, plus the optimizer's tensors and `state.json`, which vouches for the rest."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from multihead.core.errors import CheckpointError, ConfigError, warn
from multihead.core.files import atomic_dir, move_files, remove_files, writing
from multihead.core.saved import FORMAT_VERSION, MANIFEST, WEIGHTS, DamagedError, checksum, read_versioned
from multihead.distributed.world import World
from multihead.model.network import Network
from multihead.model.store import read_tensors, write_model, write_tensors
from multihead.model.task import Task
from multihead.runs.fingerprints import Identity, filled_in, unchanged
from multihead.runs.folder import RunFolder
from multihead.runs.layout import CHECKPOINT_FILES, OPTIMIZER, STATE, CheckpointState, checkpoint_at, checkpoints_in
from multihead.training.optim.optimizer import Optimizer


class Stateful(Protocol):
    """A part of the loop that a resume restores. Its state must fit in JSON, and an older run's may be empty."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> None: ...


class Checkpoints:
    """Only the main process touches the `run`'s folder. `identity` is what a run must share with one that it resumes.

    `parts` has everything that is resumable besides the model and the optimizer.
    """

    def __init__(
        self,
        run: Path,
        world: World,
        network: Network,
        tasks: Mapping[str, Task],
        optimizer: Optimizer,
        parts: Mapping[str, Stateful],
        identity: Identity,
    ) -> None:
        self._run = run
        self._world = world
        self._network = network
        self._tasks = tasks
        self._optimizer = optimizer
        self._parts: dict[str, Stateful] = {"optimizer": optimizer, **parts}
        self._identity = dict(identity)

    def save(self, step: int) -> Path:
        target = checkpoint_at(self._run, step)
        with atomic_dir(target, seal=STATE) as folder, self._optimizer.averaged():
            write_model(folder, self._network, self._tasks, merged=False)
            write_tensors(folder / OPTIMIZER, self._optimizer.tensors())
            CheckpointState(
                format_version=FORMAT_VERSION,
                step=step,
                files={file.name: checksum(file) for file in sorted(folder.iterdir())},
                identity=self._identity,
                parts={name: part.state_dict() for name, part in self._parts.items()},
            ).write(folder)
        return target

    def prune(self, *, keep: int, best: int | None) -> None:
        """Removes all but the last `keep` checkpoints and the best one."""
        for step, old in list(checkpoints_in(self._run).items())[:-keep]:
            if step != best:
                with writing(old):
                    remove_files(old, CHECKPOINT_FILES)

    def find_resumable(self) -> tuple[Path, CheckpointState] | None:
        """The newest whole checkpoint, if there is one. Newer ones that are damaged are set aside."""
        damaged: dict[Path, DamagedError] = {}
        found = None
        for folder in reversed(checkpoints_in(self._run).values()):
            try:
                found = folder, CheckpointState.read_verified(folder)
            except DamagedError as error:
                damaged[folder] = error
            else:
                self._check_identity(found[1], folder)
                break
        if damaged and found is None and RunFolder(self._run).is_finished:
            raise CheckpointError(
                f"{self._run} has a finished model, and no whole checkpoint to resume. {next(iter(damaged.values()))}\n"
                "To train it anew, use --overwrite or another folder."
            )
        for folder, fault in damaged.items():
            aside = folder.with_name(f"damaged-{folder.name}")
            with writing(aside):
                remove_files(aside, CHECKPOINT_FILES)
                move_files(folder, CHECKPOINT_FILES, aside)
            start = f"step {found[1].step}" if found else "the top"
            warn(f"The checkpoint {folder.name} is not whole, so training resumes from {start}. {fault}")
        return found

    def restore(self, folder: Path, state: CheckpointState) -> None:
        """Every process must call this. It sets the model, the optimizer and every other part."""
        for name in state.parts | self._parts:
            try:
                self._parts[name].load_state_dict(state.parts.get(name, {}))
            except (KeyError, TypeError, ValueError) as error:
                raise DamagedError(
                    f"{folder / STATE}: the state of {name!r} cannot be restored ({error!r}). "
                    "Put back a copy of the file, or remove the checkpoint to resume from the one before."
                ) from error
        self._restore_model(folder)
        self._world.run_on_main(lambda: read_tensors(folder / OPTIMIZER, self._optimizer.tensors()))
        self._world.broadcast_from_main(self._optimizer.tensors().values())
        self._optimizer.swap_averages()  # the model's file holds the averages, where they are kept

    def restore_best(self, step: int) -> bool:
        """Every process must call this. It sets the model alone, and returns False if the checkpoint is lost."""
        folder = checkpoint_at(self._run, step)

        def is_whole() -> bool:
            try:
                CheckpointState.read_verified(folder)
            except DamagedError as error:
                warn(f"The best checkpoint is lost, so the last weights are kept in its place. {error}")
                return False
            return True

        if whole := self._world.run_on_main(is_whole):
            self._restore_model(folder)
            self._optimizer.restart_averages()
        return whole

    def _restore_model(self, folder: Path) -> None:
        def read() -> dict[str, Any]:
            read_tensors(folder / WEIGHTS, self._network.weights())
            return dict(read_versioned(folder / MANIFEST)["tasks"])

        for name, entry in self._world.run_on_main(read).items():
            self._tasks[name].decoder.state = entry["decoder"]["state"]
        self._world.broadcast_from_main(self._network.weights().values())

    def _check_identity(self, state: CheckpointState, folder: Path) -> None:
        # A key that only one side has is a setting that a later release added, or follows from one that differs.
        saved, now = filled_in(state.identity), filled_in(self._identity)
        if changed := [key for key, value in saved.items() if not unchanged(value, now.get(key, value))]:
            lines = "".join(
                f"\n  {key}: {json.dumps(saved[key])} in the checkpoint, {json.dumps(now[key])} now" for key in changed
            )
            remedy = "Put them back, or train into another folder."
            if state.format_version < FORMAT_VERSION and any(key.endswith((".train", ".dev")) for key in changed):
                remedy += (
                    "\nIf the files are as they were, the earlier release that began the run read them differently. "
                    "`multihead inspect` shows how they are read now. Train anew, or go on from the weights so far "
                    f"with `start_from: {folder}`, or finish the run with that release."
                )
            raise ConfigError(f"Cannot resume {self._run}: the data or the settings have changed.{lines}\n{remedy}")
