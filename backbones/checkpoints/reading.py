"""Moves a checkpoint's weights into a backbone's parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multihead.backbones.checkpoints.names import PADDLENLP, Names
from multihead.backbones.checkpoints.own_head import read_own_head
from multihead.backbones.checkpoints.weights import Checkpoint
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import listing, warn
from multihead.engine import paddle


def read_weights(
    checkpoint: Checkpoint,
    parameters: Mapping[str, paddle.Tensor],
    names: Names | None,
    config: Mapping[str, Any],
    info: EncoderInfo,
) -> OwnHead:
    """Sets every parameter, and returns the checkpoint's own head. Names and shapes are checked before any is read."""
    if names is None:
        checkpoint.require({name: tuple(parameter.shape) for name, parameter in parameters.items()})
        for name, parameter in parameters.items():
            _fill(parameter, checkpoint, [name], transposed=False)
        return OwnHead()

    if names.post_norm and any(name.endswith(PADDLENLP.of("layers.0.up.weight")) for name in checkpoint.names()):
        names = PADDLENLP
    prefix = _prefix(checkpoint, names)
    theirs = {name: [prefix + part for part in names.of(name, config)] for name in parameters}
    shapes: dict[str, tuple[int, ...]] = {}
    for name, parameter in parameters.items():
        shape = (*parameter.shape[:-1], parameter.shape[-1] // len(theirs[name]))
        shapes |= dict.fromkeys(theirs[name], shape[::-1] if names.is_transposed(name) else shape)
    checkpoint.require(shapes)
    roots = (f"{prefix}embeddings.", prefix + names.layer.partition("{")[0])
    if spare := [n for n in checkpoint.names() if n.startswith(roots) and n not in shapes and not n.endswith("_ids")]:
        warn(f"{checkpoint.place} has encoder weights that its config has no place for: {listing(spare, 3)}.")
    for name, parameter in parameters.items():
        _fill(parameter, checkpoint, theirs[name], transposed=names.is_transposed(name))
    return read_own_head(checkpoint, names, prefix, config, info)


def _prefix(checkpoint: Checkpoint, names: Names) -> str:
    """Whatever the checkpoint has in front of the encoder's names: "bert." under a head, and nothing without one."""
    (table,) = names.of("embeddings.words.weight")
    found = [name.removesuffix(table) for name in checkpoint.names() if name.endswith(table)]
    return names.prefix if names.prefix in found else min(found, key=len, default="")


def _fill(parameter: paddle.Tensor, checkpoint: Checkpoint, parts: list[str], *, transposed: bool) -> None:
    """On the CPU this writes in place, a block at a time, so that no weight is ever held twice."""
    in_place = parameter.place.is_cpu_place() and parameter.dtype == paddle.float32
    values = np.from_dlpack(parameter.detach()) if in_place else np.empty(parameter.shape, np.float32)
    if values.ndim == 0:
        values[...] = checkpoint.read(parts[0])
    else:
        for name, columns in zip(parts, np.split(values, len(parts), axis=-1), strict=True):
            for rows in checkpoint.blocks(name):
                (columns.T if transposed else columns)[rows] = checkpoint.read(name, rows)
    if not in_place:
        parameter.set_value(paddle.to_tensor(values, dtype=parameter.dtype))
