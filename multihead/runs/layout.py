"""The names of a run's files, and how to find its model and its checkpoints."""

import re
from pathlib import Path

from multihead.core.errors import CheckpointError, ConfigError, listing
from multihead.core.saved import MANIFEST, MODEL, WEIGHTS, checksum, model_in, read_versioned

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


def find_origin(path: Path) -> Path:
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


def origin_digest(folder: Path) -> str:
    return f"weights {checksum(folder / WEIGHTS)}, tasks {checksum(folder / MANIFEST)}"


def check_apart(output: Path, origin: Path | None) -> None:
    """Refuses an output that would write over the model that the run starts from, which a resume reads again."""
    if origin is None:
        return
    output, origin = output.resolve(), origin.resolve()
    if output.is_relative_to(origin) or any(origin.is_relative_to(output / name) for name in (MODEL, CHECKPOINTS)):
        raise ConfigError(
            f"The run starts from the model in {origin}, so it cannot be saved in {output}. Choose another output."
        )


METRICS, REPORT, SCORES = "metrics.jsonl", "report.html", "scores.json"
