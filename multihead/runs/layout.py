"""A run's folder: the names of its files, a checkpoint's state, and which model a path means.

The names of a model's own files are in `core.saved`.
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from multihead.core.errors import CheckpointError, ConfigError, listing
from multihead.core.saved import MANIFEST, MODEL, DamagedError, checksum, model_in, read_versioned
from multihead.runs.fingerprints import filled_in

CONFIG, METRICS, SCORES, REPORT = "config.yaml", "metrics.jsonl", "scores.json", "report.html"
DEV_ROWS = "dev_rows.json"
CHECKPOINTS, PROFILE, TENSORBOARD, LOCK = "checkpoints", "profile", "tensorboard", ".lock"
# What a checkpoint has besides the files of a model.
STATE, OPTIMIZER = "state.json", "optimizer.safetensors"
RUN_FILES = (MODEL, CHECKPOINTS, METRICS, REPORT, SCORES, PROFILE, TENSORBOARD, DEV_ROWS, CONFIG)


def checkpoint_at(run: Path, step: int) -> Path:
    return run / CHECKPOINTS / f"step-{step}"


def checkpoints_in(run: Path) -> dict[int, Path]:
    """The run's checkpoints by step, the oldest first."""
    found = {
        int(match[1]): path
        for path in (run / CHECKPOINTS).glob("step-*")
        if (match := re.fullmatch(r"step-(\d+)", path.name))
    }
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class CheckpointState:
    """`files` has each file's checksum, and `parts` the state dict of each resumable part of the loop.

    `identity` is what a run must share with this one to resume it, by dotted key.
    """

    format_version: int
    step: int
    files: dict[str, str]
    identity: dict[str, Any]
    parts: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return TypeAdapter(cls).validate_python(read_versioned(folder / STATE))
        except ValidationError as error:
            keys = dict.fromkeys(fault["loc"][0] for fault in error.errors())
            raise DamagedError(f"{folder / STATE} lacks these keys, or has them damaged: {listing(keys)}.") from None

    @classmethod
    def latest(cls, run: Path) -> Self | None:
        """That of a run's newest checkpoint, if it has one."""
        saved = checkpoints_in(run)
        return cls.read(saved[max(saved)]) if saved else None

    @classmethod
    def read_verified(cls, folder: Path) -> Self:
        """Raises a DamagedError unless every file of the checkpoint is as it was written."""
        state = cls.read(folder)
        for name, expected in state.files.items():
            try:
                intact = checksum(folder / name) == expected
            except FileNotFoundError:
                intact = False
            except OSError as error:
                raise CheckpointError(
                    f"Cannot read {folder / name}: {error.strerror}. Check its permissions."
                ) from None
            if not intact:
                raise DamagedError(f"{folder / name} is missing, cut short or changed.")
        return state

    def write(self, folder: Path) -> None:
        (folder / STATE).write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    @property
    def best_step(self) -> int | None:
        best = self.parts["validation"]["best"]
        return None if best is None else int(best["step"])

    @property
    def evaluations_without_gain(self) -> int:
        return int(self.parts["validation"]["stale"])


def find_model(path: Path, checkpoint: str | int | None = None) -> Path | None:
    """The folder with the `model.json` that is meant, or None if the path is nothing of ours."""
    saved = checkpoints_in(path)
    if checkpoint is None:
        folder = model_in(path)
        if folder is None and (saved or (path / CONFIG).exists() or (path / MODEL).is_dir()):
            remedy = "Finish it with --resume" + (", or ask for the checkpoint `latest`" if saved else "")
            raise CheckpointError(f"The run in {path} has no finished model ({MODEL}/{MANIFEST}). {remedy}.")
        return folder
    if not saved:
        raise CheckpointError(f"{path} has no checkpoints. Give a run's folder, or leave the checkpoint out.")
    step = str(checkpoint).removeprefix("step-")
    if checkpoint == "latest":
        step = str(max(saved))
    elif checkpoint == "best":
        best = CheckpointState.read(saved[max(saved)]).best_step
        if best is None:
            raise CheckpointError(f"The run in {path} has no dev scores, and so no best checkpoint. Ask for `latest`.")
        step = str(best)
    if not step.isdecimal() or int(step) not in saved:
        raise CheckpointError(f"{path} has no checkpoint {checkpoint!r}. Choose from: latest, best, {listing(saved)}.")
    return saved[int(step)]


def find_start_model(path: Path) -> Path:
    """The folder of the model that `start_from` means."""
    if (folder := model_in(path)) is not None:
        return folder.resolve()
    if (saved := checkpoints_in(path)) or (path / CONFIG).exists():
        other = f", or start from a checkpoint, such as {saved[max(saved)]}" if saved else ""
        raise CheckpointError(f"start_from: the run in {path} has no finished model. Finish it with --resume{other}.")
    raise CheckpointError(
        f"start_from: there is no run in {path}. Give a run's folder or its model/. "
        "A pretrained encoder goes under `backbone`."
    )


def check_apart(output: Path, origin: Path | None) -> None:
    """Refuses an output that would write over the model that the run starts from, which a resume reads again."""
    if origin is None:
        return
    output, origin = output.resolve(), origin.resolve()
    if output.is_relative_to(origin) or any(origin.is_relative_to(output / name) for name in (MODEL, CHECKPOINTS)):
        raise ConfigError(
            f"The run starts from the model in {origin}, so it cannot be saved in {output}. Choose another output."
        )


def find_config(path: Path) -> Path | None:
    """The `config.yaml` of the run that the path is, or whose model or checkpoint it is."""
    path = path.absolute()
    run = path.parent if path.name == MODEL else path.parents[1] if path.parent.name == CHECKPOINTS else path
    return next((folder / CONFIG for folder in (path, run) if (folder / CONFIG).is_file()), None)


def defaults_of(run: Path) -> Any:
    """The edition of the defaults that a run began with, if one of its checkpoints can tell."""
    for folder in reversed(checkpoints_in(run).values()):
        with suppress(DamagedError):
            return filled_in(CheckpointState.read(folder).identity)["defaults"]
    return None
