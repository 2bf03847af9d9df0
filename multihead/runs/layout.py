"""The names of everything in a run's folder. Those of a model's own files are in `core.saved`."""

import re
from pathlib import Path

from multihead.core.saved import MODEL

CONFIG, METRICS, SCORES, REPORT = "config.yaml", "metrics.jsonl", "scores.json", "report.html"
CHECKPOINTS, PROFILE, TENSORBOARD, LOCK = "checkpoints", "profile", "tensorboard", ".lock"
# What a checkpoint has besides the files of a model.
STATE, OPTIMIZER = "state.json", "optimizer.safetensors"
RUN_FILES = (MODEL, CHECKPOINTS, METRICS, REPORT, SCORES, PROFILE, TENSORBOARD, CONFIG)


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
