"""Finds the model that a path means, and the run that a model belongs to."""

from pathlib import Path

from multihead.core.errors import CheckpointError, ConfigError, listing
from multihead.core.saved import MANIFEST, MODEL, model_in
from multihead.runs.layout import CHECKPOINTS, CONFIG, checkpoints_in
from multihead.runs.state import CheckpointState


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
