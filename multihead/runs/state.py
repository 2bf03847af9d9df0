"""`state.json`: how far a checkpoint's run had come, and the checksums of the files beside it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from multihead.core.errors import CheckpointError, listing
from multihead.core.saved import DamagedError, checksum, read_versioned
from multihead.runs.layout import STATE, checkpoints_in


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
