"""Opens a saved model, and imports its runtime only then."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from multihead.backbones.checkpoints.sources import locate
from multihead.core import files
from multihead.core.errors import CheckpointError, warn
from multihead.core.options import checked
from multihead.core.plugins import import_plugins
from multihead.core.saved import GRAPH, read_manifest
from multihead.inference.model import InferenceModel
from multihead.inference.onnx_runtime import OnnxRuntime
from multihead.inference.predictor import Predictor
from multihead.model.manifest import rebuild_tasks, rebuilding
from multihead.model.task import Task
from multihead.runs.layout import find_model
from multihead.text.tokenizer import Tokenizer


def load(
    path: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
    plugins: Iterable[str | os.PathLike[str]] = (),
    fused: bool = True,
    precision: Literal["fp32", "bf16", "fp16"] = "fp32",
) -> Predictor:
    """A predictor from a run's folder, its `model/`, an export, or a fine-tuned Hugging Face model's folder.

    A name on the hub, "org/name" or "org/name@revision", may stand for any of those.
    `checkpoint` is "latest", "best" or a step of the run. `plugins` are the user's own modules that the model needs.
    `precision` is the encoder's on a GPU.
    """
    model = load_model(path, checkpoint=checkpoint, plugins=plugins, fused=fused, precision=precision)
    return Predictor(model.runtime, model.tasks)


def load_model(
    path: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
    plugins: Iterable[str | os.PathLike[str]] = (),
    fused: bool = True,
    precision: str = "fp32",
) -> InferenceModel:
    """What `load` opens, for the package's own use."""
    checked("precision", precision, Literal["fp32", "bf16", "fp16"])
    place = files.checked_path(checked("The model's path", path, str | Path))
    import_plugins(plugins)
    if (folder := find_model(place, checkpoint)) is None:
        _check_elsewhere(str(path), place)
        if (folder := locate(str(path), None).saved_model()) is None:
            return _load_foreign(str(path), fused, precision)
    manifest, tokenizer, tasks = _read_tasks(folder)
    if "onnx" in manifest:
        if precision != "fp32":
            warn(f"An export computes as it was exported, so precision {precision} has no effect.")
        return InferenceModel(OnnxRuntime(folder / GRAPH, manifest["onnx"]), tasks)

    from multihead.model.store import read_network

    network = read_network(folder, manifest, tokenizer, tasks, fused=fused)
    network.compute_in(precision, fused=fused)
    return InferenceModel(network, tasks)


def load_tasks(path: str | os.PathLike[str]) -> Mapping[str, Task]:
    """The tasks of what `load` opens. Those of a run or an export need neither its weights nor Paddle."""
    folder = find_model(files.checked_path(path))
    if folder is not None:
        return _read_tasks(folder)[2]

    from multihead.engine.devices import on_cpu

    with on_cpu():  # the run may not have chosen its card yet
        return load_model(path).tasks


def _read_tasks(folder: Path) -> tuple[dict[str, Any], Tokenizer, dict[str, Task]]:
    manifest, tokenizer = read_manifest(folder), Tokenizer.from_folder(folder)
    with rebuilding(folder, manifest):
        return manifest, tokenizer, rebuild_tasks(manifest, tokenizer)


def _check_elsewhere(name: str, place: Path) -> None:
    """Refuses what is neither a name on the hub nor the folder of another library's model."""
    hint = ""
    if place.exists():
        foreign = any((place / config).is_file() for config in ("config.json", "model_config.json"))
    else:
        # `runs/typo` has the form of a hub name, but its first part gives it away.
        foreign = not (name.startswith((".", "~")) or place.is_absolute() or len(place.parts) > 2)
        if foreign and len(place.parts) == 2 and place.parent.is_dir():
            foreign, hint = False, f" The hub was not asked, because there is a folder {place.parent} here."
    if not foreign:
        raise CheckpointError(
            f"There is no model in {place}. Give a run's folder, its model/ folder, or a hub name.{hint}"
        )


def _load_foreign(name: str, fused: bool, precision: str) -> InferenceModel:
    from multihead.model.hub_model import read_hub_model

    network, tasks = read_hub_model(name, fused=fused)
    network.compute_in(precision, fused=fused)
    return InferenceModel(network, tasks)
