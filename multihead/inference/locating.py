"""Finds the model and the checkpoints in a run's folder."""

import re
from pathlib import Path

from multihead.core.errors import CheckpointError, listing
from multihead.core.saved import MANIFEST, MODEL, model_in, read_versioned

CHECKPOINTS, STATE, CONFIG = "checkpoints", "state.json", "config.yaml"


def checkpoints_in(run: Path) -> dict[int, Path]:
    """The run's checkpoints by step, the oldest first."""
    found = {
        int(match[1]): path
        for path in (run / CHECKPOINTS).glob("step-*")
        if (match := re.fullmatch(r"step-(\d+)", path.name))
    }
    return dict(sorted(found.items()))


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
        best = read_versioned(saved[max(saved)] / STATE)["parts"]["validation"]["best"]
        if best is None:
            raise CheckpointError(f"The run in {path} has no dev scores, and so no best checkpoint. Ask for `latest`.")
        step = str(best["step"])
    if not step.isdecimal() or int(step) not in saved:
        raise CheckpointError(f"{path} has no checkpoint {checkpoint!r}. Choose from: latest, best, {listing(saved)}.")
    return saved[int(step)]
