"""A model's folder: `model.safetensors`, `model.json` and the tokenizer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from multihead.backbones.adapters import adapt, merge
from multihead.backbones.loading import check_vocabulary
from multihead.core.errors import listing
from multihead.core.registry import BACKBONES, HEADS
from multihead.core.saved import MANIFEST, WEIGHTS, DamagedError, weight_shapes
from multihead.engine import paddle
from multihead.engine.allowance import held_to
from multihead.engine.randomness import seeded
from multihead.engine.selection import choose_backend
from multihead.heads.base import Attachment
from multihead.model.manifest import rebuilding, write_manifest
from multihead.model.network import Network, give_private_layers
from multihead.model.task import Task
from multihead.text.tokenizer import Tokenizer


def write_model(folder: Path, network: Network, tasks: Mapping[str, Task], *, merged: bool = True) -> None:
    """Adapters are `merged` into their matrices, unless training is to go on."""
    backbone = network.backbone
    write_tensors(folder / WEIGHTS, network.weights(merged=merged))
    backbone.tokenizer.save(folder)
    described = {
        **BACKBONES.entry(BACKBONES.name_of(type(backbone))),
        "config": backbone.config,
        "sentence_pooling": backbone.sentence_pooling,
    }
    counts = {task.head_of: network.private_layers(name) for name, task in tasks.items()}
    write_manifest(
        folder,
        described,
        tasks,
        list(network.parts().values()),
        private_layers={name: count for name, count in counts.items() if count},
        lora=backbone.lora_state.form if backbone.lora_state and not merged else None,
    )


def read_network(
    folder: Path, manifest: Mapping[str, Any], tokenizer: Tokenizer, tasks: Mapping[str, Task], *, fused: bool = True
) -> Network:
    shapes, backend = weight_shapes(folder / WEIGHTS), choose_backend(fused)
    # Parts draw their first weights as they are built, which must not move the caller's generator.
    with rebuilding(folder, manifest), seeded(0), held_to(str(folder), shapes.values):
        version = manifest["format_version"]
        backbone = BACKBONES.saved(manifest["backbone"], version)(manifest["backbone"]["config"], tokenizer)
        check_vocabulary(backbone, tokenizer, str(folder))
        owned = {}
        for name, task in tasks.items():
            if task.reader.max_len > backbone.info.max_len:
                raise DamagedError(
                    f"{folder / MANIFEST} gives task {name!r} a max_len of {task.reader.max_len}, but its encoder has "
                    f"{backbone.info.max_len} positions. Restore it from a copy."
                )
            if task.head_of == name:
                head = owned[name] = HEADS.saved(manifest["tasks"][name]["head"], version)(**task.decoder.options)
                head.attach(backbone.info, task.reader.schema)
                head.attachment = Attachment(backbone.info, task.reader.schema)
                give_private_layers(name, head, backbone, manifest.get("private_layers", {}).get(name))
                # Each task may copy the encoder's layers, so each is checked before the next is built.
                _check_shapes(folder / WEIGHTS, shapes, Network(backbone, {name: head}, backend).weights())
        if "lora" in manifest:
            adapt(backbone, **manifest["lora"])
    network = Network(backbone, {name: owned[task.head_of] for name, task in tasks.items()}, backend)
    read_tensors(folder / WEIGHTS, network.weights())
    merge(backbone)
    return network


def write_tensors(path: Path, tensors: Mapping[str, paddle.Tensor]) -> None:
    arrays = {name: np.from_dlpack(t.detach()) if t.place.is_cpu_place() else t.numpy() for name, t in tensors.items()}
    try:
        save_file(arrays, str(path))
    except SafetensorError as error:
        raise OSError(str(error)) from None
    # safetensors makes its files private, which would keep a server under another account from reading them.
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_tensors(path: Path, tensors: Mapping[str, paddle.Tensor]) -> None:
    """Sets each tensor from the file, which must have them all, in their shapes."""
    _check_shapes(path, weight_shapes(path), tensors)
    try:
        with safe_open(str(path), "numpy") as file:
            for name, tensor in tensors.items():
                tensor.set_value(file.get_tensor(name))
    except (OSError, SafetensorError) as error:
        raise DamagedError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None


def _check_shapes(path: Path, shapes: Mapping[str, list[int]], tensors: Mapping[str, paddle.Tensor]) -> None:
    if wrong := [name for name, tensor in tensors.items() if shapes.get(name) != list(tensor.shape)]:
        raise DamagedError(
            f"{path} lacks these weights, or has them in another shape: {listing(wrong, 8)}. "
            "Use the file that was saved with this model."
        )
