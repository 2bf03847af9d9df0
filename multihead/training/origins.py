"""The saved model that a run starts from: where it is, what tells it from another, and that it stays unharmed."""

from pathlib import Path

from multihead.core.errors import CheckpointError, ConfigError
from multihead.core.saved import MANIFEST, MODEL, WEIGHTS, checksum, model_in
from multihead.inference.locating import CHECKPOINTS, CONFIG, checkpoints_in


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
