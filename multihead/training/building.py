"""Builds what a run trains besides the backbone's own weights: heads, private layers and adapters."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from multihead.backbones.adapters import adapt, merge
from multihead.core.errors import ConfigError, listing, unknown
from multihead.core.records import Schema
from multihead.core.seeds import derive
from multihead.heads.base import Head
from multihead.model.private import branch_of, give_private_layers
from multihead.training.continuing import Earlier
from multihead.training.lineage import backbone_digest, build_head, was_trained
from multihead.training.settings import RunSettings

if TYPE_CHECKING:
    from multihead.training.trainer import Trainer


def head_owners(trainers: Mapping[str, "Trainer"]) -> dict[str, str]:
    """For each task, the first task that has the same head."""
    heads = {}
    for name, trainer in trainers.items():
        chain = [name]
        while (other := trainer.reuse_head_with) is not None:
            if other not in trainers:
                raise ConfigError(f"Task {name!r}, reuse_head_with: {unknown('task', other, trainers)}")
            if other in chain:
                raise ConfigError(f"reuse_head_with goes in a circle: {', '.join(chain)}. Leave it out on one task.")
            chain.append(other)
            trainer = trainers[other]
        heads[name], own = trainer.head, trainers[name].head
        if own is not None and (type(own), own.get_config()) != (type(trainer.head), trainer.head.get_config()):
            raise ConfigError(f"Task {name!r} reuses the head of {chain[-1]!r}, but has another. Leave its own out.")
    return {name: next(first for first, same in heads.items() if same is head) for name, head in heads.items()}


def build_parts(
    settings: RunSettings,
    trainers: Mapping[str, "Trainer"],
    owners: Mapping[str, str],
    heads: Mapping[str, Head],
    schemas: Mapping[str, Schema],
    earlier: Mapping[str, Earlier],
) -> tuple[str, tuple[str, ...]]:
    """Gives the backbone's digest, and names the parts that an earlier run has changed."""
    backbone = next(iter(trainers.values())).backbone
    parts = {"the backbone": backbone}
    for owner in dict.fromkeys(owners.values()):
        head = parts[f"the head of {owner}"] = heads[owner]
        build_head(owner, head, backbone, schemas[owner], derive(settings.seed, "head", owner), earlier.get(owner))
        counts = {name: trainers[name].private_layers for name in trainers if owners[name] == owner}
        count, *others = {count for count in counts.values() if count is not None} or [None]
        if others:
            raise ConfigError(
                f"The tasks {listing(counts)} share a head, and with it their private layers, but private_layers "
                "differs among them. Set it on one of them only."
            )
        give_private_layers(owner, head, backbone, count)
        if (branch := branch_of(head)) is not None:
            parts[f"the private layers of {owner}"] = branch
    if settings.lora is None:
        merge(backbone)
    else:
        adapt(backbone, **settings.lora.get_config(), seed=derive(settings.seed, "lora"))
    return backbone_digest(backbone), tuple(name for name, part in parts.items() if was_trained(part))
