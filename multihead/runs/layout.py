"""A run's folder: the names of its files, a checkpoint's state, and which model a path means.

The names of a model's own files are in `core.saved`.
"""

import json
import re
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from multihead.core.errors import CheckpointError, ConfigError, listing, warn
from multihead.core.saved import (
    MANIFEST,
    MODEL,
    MODEL_FILES,
    DamagedError,
    check_self_contained,
    checksum,
    model_in,
    read_versioned,
)
from multihead.runs.fingerprints import filled_in
from multihead.text.tokenizer import Tokenizer

CONFIG, METRICS, SCORES, REPORT = "config.yaml", "metrics.jsonl", "scores.json", "report.html"
DEV_ROWS = "dev_rows.json"
CHECKPOINTS, PROFILE, TENSORBOARD, LOCK = "checkpoints", "profile", "tensorboard", ".lock"
# The teachers that a run trains, and every teacher's soft targets. They outlast the run, for the next one to reuse.
TEACHERS = "teachers"
TRACE, EVENT_FILES = "trace.json", "events.out.tfevents.*.multihead"
# While a run is being replaced, all its files but its model wait in this folder.
PREVIOUS = ".previous"
STATE, OPTIMIZER = "state.json", "optimizer.safetensors"
CHECKPOINT_FILES = (STATE, OPTIMIZER, *MODEL_FILES)
RUN_FILES = (MODEL, CHECKPOINTS, METRICS, REPORT, SCORES, PROFILE, TENSORBOARD, DEV_ROWS, CONFIG, PREVIOUS)


def checkpoint_at(run: Path, step: int) -> Path:
    return run / CHECKPOINTS / f"step-{step}"


def checkpoint_folders(run: Path) -> list[Path]:
    """Those of damaged checkpoints too, but none that is left with only a user's files."""
    return [
        path
        for path in (run / CHECKPOINTS).glob("*step-*")
        if re.fullmatch(r"(damaged-)?step-\d+", path.name) and any((path / name).exists() for name in CHECKPOINT_FILES)
    ]


def checkpoints_in(run: Path) -> dict[int, Path]:
    """The run's checkpoints by step, the oldest first."""
    folders = (path for path in checkpoint_folders(run) if path.name.startswith("step-"))
    return dict(sorted((int(path.name.removeprefix("step-")), path) for path in folders))


class _Evaluation(BaseModel):
    step: int
    merit: float | None


class _Ranking(BaseModel):
    """The part `validation` of a checkpoint's state, which is read outside training too."""

    best: _Evaluation | None
    stale: int


@dataclass(frozen=True)
class CheckpointState:
    """`files` has each file's checksum, and `parts` the state dict of each resumable part of the loop.

    `identity` is what a run must share with this one to resume it, by dotted key.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    format_version: int
    step: int
    files: dict[str, str]
    identity: dict[str, Any]
    parts: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Formats 1 and 2 have no checksum of the state itself, so their keys are all that can be checked."""
        content = read_versioned(folder / STATE)
        if "checksum" in content and content.pop("checksum") != _checksum_of(content):
            raise DamagedError(f"{folder / STATE} has changed since it was written. Restore it from a copy.")
        try:
            state = TypeAdapter(cls).validate_python(content)
            _Ranking.model_validate(state.parts.get("validation", {}))
        except ValidationError as error:
            keys = listing(dict.fromkeys(fault["loc"][0] for fault in error.errors()))
            raise DamagedError(
                f"{folder / STATE} has keys that are missing, unknown or damaged: {keys}. Restore it from a copy."
            ) from None
        return state

    @classmethod
    def latest(cls, run: Path) -> Self | None:
        """That of a run's newest checkpoint, if it has one."""
        saved = checkpoints_in(run)
        return cls.read(saved[max(saved)]) if saved else None

    @classmethod
    def read_verified(cls, folder: Path) -> Self:
        """Raises a DamagedError unless every file of the checkpoint is as it was written."""
        check_self_contained(folder)
        state = cls.read(folder)
        if strays := [name for name in state.files if name not in CHECKPOINT_FILES]:
            raise DamagedError(f"{folder / STATE} names files that are no part of a checkpoint: {listing(strays, 5)}.")
        if folder.name != f"step-{state.step}":
            raise DamagedError(f"{folder / STATE} says that it is of step {state.step}.")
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
        content = asdict(self)
        content["checksum"] = _checksum_of(content)
        (folder / STATE).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

    @property
    def best_step(self) -> int | None:
        best = self.parts["validation"]["best"]
        return None if best is None else int(best["step"])

    @property
    def evaluations_without_gain(self) -> int:
        return int(self.parts["validation"]["stale"])


def _checksum_of(content: dict[str, Any]) -> str:
    """Of the values as they are read back, so that another indentation or order of keys changes nothing."""
    return f"{zlib.crc32(json.dumps(json.loads(json.dumps(content)), sort_keys=True).encode()):08x}"


def find_model(path: Path, checkpoint: str | int | None = None) -> Path | None:
    """The folder with the `model.json` that is meant, or None if the path is nothing of ours."""
    if checkpoint is not None:
        return model_path(path, checkpoint)
    saved, folder = checkpoints_in(path), model_in(path)
    if folder is None and (saved or (path / CONFIG).exists() or (path / MODEL).is_dir()):
        remedy = "Finish it with --resume" + (", or ask for the checkpoint `latest`" if saved else "")
        raise CheckpointError(f"The run in {path} has no finished model ({MODEL}/{MANIFEST}). {remedy}.")
    if folder is not None and folder.name == MODEL and (folder.parent / PREVIOUS).exists():
        warn(f"{folder} is still the earlier model: the run that overwrites it has not finished.")
    return folder


def model_path(path: Path, checkpoint: str | int | None) -> Path:
    """The folder of the run's checkpoint, if one is asked for, and otherwise the path as it is."""
    if checkpoint is None:
        return path
    saved = checkpoints_in(path)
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
    """The `config.yaml` of the run that made the model there. The path is a run, its model, or a checkpoint."""
    path = path.absolute()
    if path.parent.name == CHECKPOINTS:
        folders = [path, path.parents[1]]
    else:
        run = path.parent if path.name == MODEL else path
        folders = [run / PREVIOUS, path, run]
    return next((folder / CONFIG for folder in folders if (folder / CONFIG).is_file()), None)


def defaults_of(run: Path) -> Any:
    """The edition of the defaults that a run began with, if one of its checkpoints can tell."""
    for folder in reversed(checkpoints_in(run).values()):
        with suppress(DamagedError):
            return filled_in(CheckpointState.read(folder).identity)["defaults"]
    return None


def first_release_tokenizer(run: Path) -> Tokenizer | None:
    """That of a run which the first release may have begun. It read a backbone's files without their class."""
    if defaults_of(run) == 1:
        for folder in reversed(checkpoints_in(run).values()):
            with suppress(DamagedError):
                CheckpointState.read_verified(folder)
                return Tokenizer.from_folder(folder)
    return None
