"""A model's folder: `model.safetensors`, `model.json` and the tokenizer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from multihead.backbones.adapters import adapt, adapters_of, merge
from multihead.core.registry import BACKBONES, HEADS
from multihead.core.saved import WEIGHTS
from multihead.engine.paths import choose
from multihead.engine.randomness import seeded
from multihead.model.manifest import rebuilding, write_manifest
from multihead.model.network import Network
from multihead.model.private import give_private_layers, private_count
from multihead.model.task import Task
from multihead.model.tensors import read_tensors, write_tensors
from multihead.text.tokenizer import Tokenizer


def write_model(folder: Path, network: Network, tasks: Mapping[str, Task], *, merged: bool = True) -> int:
    """Returns the format's version. Adapters are `merged` into their matrices, unless training is to go on."""
    backbone = network.backbone
    write_tensors(folder / WEIGHTS, network.weights(merged=merged))
    backbone.tokenizer.save(folder)
    described = {"type": BACKBONES.name_of(type(backbone)), "config": backbone.config}
    counts = {task.head_of: private_count(network.heads[name]) for name, task in tasks.items()}
    return write_manifest(
        folder,
        described,
        tasks,
        list(network.parts().values()),
        private_layers={name: count for name, count in counts.items() if count},
        lora=None if merged else adapters_of(backbone),
    )


def read_network(
    folder: Path, manifest: Mapping[str, Any], tokenizer: Tokenizer, tasks: Mapping[str, Task], *, fused: bool = True
) -> Network:
    # Parts draw their first weights as they are built, which must not move the caller's generator.
    with rebuilding(folder, manifest), seeded(0):
        backbone = BACKBONES.get(manifest["backbone"]["type"])(manifest["backbone"]["config"], tokenizer)
        owned = {}
        for name, task in tasks.items():
            if task.head_of == name:
                owned[name] = HEADS.get(task.head_type)(**task.decoder.options)
                owned[name].attach(backbone.info, task.reader.schema)
                give_private_layers(name, owned[name], backbone, manifest.get("private_layers", {}).get(name))
        if "lora" in manifest:
            adapt(backbone, **manifest["lora"])
    network = Network(backbone, {name: owned[task.head_of] for name, task in tasks.items()}, choose(fused))
    read_tensors(folder / WEIGHTS, network.weights())
    merge(backbone)
    return network
