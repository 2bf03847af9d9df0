"""Where a part's weights came from, so that a config or a resume does not take one model for another."""

import zlib

from multihead.backbones.adapters import factor_names, has_learned
from multihead.backbones.base import Backbone
from multihead.core.errors import ConfigError
from multihead.core.records import Schema
from multihead.engine import paddle
from multihead.engine.randomness import seeded
from multihead.heads.base import Head
from multihead.training.continuing import Earlier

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
