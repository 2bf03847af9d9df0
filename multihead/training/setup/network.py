"""Builds what a run trains besides the backbone's own weights: heads, private layers and adapters."""

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from multihead.backbones.adapters import adapt, factor_names, has_learned, merge
from multihead.backbones.base import Backbone
from multihead.config.settings import RunSettings
from multihead.core.errors import ConfigError, listing, unknown
from multihead.core.records import Schema
from multihead.core.seeds import derive_seed
from multihead.engine import paddle
from multihead.engine.randomness import seeded
from multihead.heads.base import Head
from multihead.model.private import branch_of, give_private_layers
from multihead.training.setup.warm_start import Earlier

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
        build_head(owner, head, backbone, schemas[owner], derive_seed(settings.seed, "head", owner), earlier.get(owner))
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
        adapt(backbone, **settings.lora.get_config(), seed=derive_seed(settings.seed, "lora"))
    return backbone_digest(backbone), tuple(name for name, part in parts.items() if was_trained(part))


_SAMPLE = 256


def backbone_digest(backbone: Backbone) -> str:
    """Names the vocabulary, and the weights that the backbone had when it was first fitted. Checkpoints hold it."""
    tokens = backbone.tokenizer.tokens(range(backbone.tokenizer.vocab_size))
    return f"weights {_first_digest(backbone):08x}, vocabulary {zlib.crc32(ascii(tokens).encode()):08x}"


def was_trained(part: paddle.nn.Layer) -> bool:
    """Whether the weights have changed since the part was first fitted."""
    return has_learned(part) or _first_digest(part) != _digest(part)


def build_head(
    task: str, head: Head, backbone: Backbone, schema: Schema, seed: int, earlier: Earlier | None = None
) -> None:
    """A head that was built before keeps what it has learned, and so cannot take other labels.

    A new one starts from the `earlier` task's, or else from what fits of the pretrained checkpoint's.
    """
    info, before = getattr(head, "built_for", (backbone.info, None))
    if before == schema and info == backbone.info:
        return
    if before is not None and (info, before.labels) != (backbone.info, schema.labels):
        raise ConfigError(
            f"The head of task {task!r} was built for other labels or another backbone. Give the task a new head, "
            "or fix the same `labels` on both readers."
        )
    learned = {name: tensor.numpy() for name, tensor in head.state_dict().items()}
    with seeded(seed):
        head.attach(backbone.info, schema)
    if before is not None:
        head.set_state_dict(learned)
    elif earlier is not None:
        earlier.hand_over(task, head)
    else:
        head.start_from(backbone.own_head)
    head.built_for = backbone.info, schema


def _first_digest(part: paddle.nn.Layer) -> int:
    return int(vars(part).setdefault("first_digest", _digest(part)))


def _digest(part: paddle.nn.Layer) -> int:
    total, factors = 0, factor_names(part)
    for name, weight in sorted(part.named_parameters(), key=lambda named: named[0]):
        if name not in factors:
            # Flattening copies, so the rows that are not needed go first.
            rows = weight.detach()[:_SAMPLE] if weight.ndim > 1 else weight.detach()
            total = zlib.crc32(rows.reshape([-1])[:_SAMPLE].numpy().tobytes(), total)
    return total
