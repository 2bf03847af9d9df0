"""Moves a checkpoint's weights into a backbone's parameters, and the head that it came with into an `OwnHead`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multihead.backbones.checkpoints.names import PADDLENLP, Names, Table
from multihead.backbones.checkpoints.sources import architecture_of
from multihead.backbones.checkpoints.weights import Checkpoint
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import listing, warn
from multihead.engine import paddle

CLASSES = {
    "sequence": "ForSequenceClassification",
    "token": "ForTokenClassification",
    "qa": "ForQuestionAnswering",
    "mlm": "ForMaskedLM",
}
_DECODER = "mlm.decoder.weight"
# The weight whose presence shows that a head of each kind is really there, whatever the config says.
_MARKS = {"sequence": "classifier.weight", "token": "classifier.weight", "qa": "qa.weight", "mlm": "mlm.dense.weight"}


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
    unused = ("_ids", *names.unused)
    if spare := [n for n in checkpoint.names() if n.startswith(roots) and n not in shapes and not n.endswith(unused)]:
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


def read_own_head(
    checkpoint: Checkpoint, names: Names, prefix: str, config: Mapping[str, Any], info: EncoderInfo
) -> OwnHead:
    """A token or QA head has a `pooler` only if it passes each token through one, as ModernBERT's do."""

    def located(table: Table) -> dict[str, str]:
        options = {ours: theirs.replace("*", prefix).split("|") for ours, theirs in table.items()}
        return {ours: next((n for n in theirs if n in checkpoint), theirs[0]) for ours, theirs in options.items()}

    named = [kind for kind, suffix in CLASSES.items() if architecture_of(config).endswith(suffix)]
    kind = next((k for k in named or ["mlm"] if located(names.heads[k])[_MARKS[k]] in checkpoint), None)
    table = located(names.heads[kind]) if kind else {}
    table = {ours: name for ours, name in table.items() if name in checkpoint or is_needed(ours, names, config)}
    if kind in (None, "mlm"):
        table |= {ours: name for ours, name in located(names.heads[None]).items() if name in checkpoint}

    decoder = table.pop(_DECODER, None)
    count = 0
    if "classifier.weight" in table:
        count = (checkpoint.shape(table["classifier.weight"]) or (0,))[0 if names.transposed else -1]
    shapes, step = _shapes(info, count), -1 if names.transposed else 1
    checkpoint.require({name: shapes[ours][::step] for ours, name in table.items()})
    weights = {ours: checkpoint.read(name) for ours, name in table.items()}
    weights = {ours: np.array(values.T if names.transposed else values, order="C") for ours, values in weights.items()}
    if decoder is not None:
        weights |= _untied(checkpoint, decoder, prefix + names.of("embeddings.words.weight")[0])

    modern = not names.post_norm
    return OwnHead(
        kind=kind,
        weights=weights,
        labels=_labels(config, count, checkpoint.place) if count else (),
        problem_type=config.get("problem_type"),
        pooling="mean" if modern and config.get("classifier_pooling") == "mean" else "first",
        pooler_activation=config.get("classifier_activation", "gelu") if modern else names.pooler_activation,
    )


def is_needed(ours: str, names: Names, config: Mapping[str, Any]) -> bool:
    """Whether a head must have this weight. ModernBERT's config says which of its biases exist."""
    if names.post_norm or not ours.endswith("bias") or ours in ("classifier.bias", "qa.bias"):
        return ours != _DECODER
    if ours == "mlm.bias":
        return bool(config.get("decoder_bias", True))
    return bool(config.get("norm_bias" if ".norm." in ours else "classifier_bias"))


def _shapes(info: EncoderInfo, labels: int) -> dict[str, tuple[int, ...]]:
    outputs = {"pooler": info.width, "classifier": labels, "qa": 2, "mlm.dense": info.embedding_width}
    norms = {"pooler.norm": info.width, "mlm.norm": info.embedding_width}
    shapes: dict[str, tuple[int, ...]] = {"mlm.bias": (info.vocab_size,)}
    shapes |= {f"{part}.weight": (info.width, size) for part, size in outputs.items()}
    shapes |= {f"{part}.weight": (size,) for part, size in norms.items()}
    return shapes | {f"{part}.bias": (size,) for part, size in (outputs | norms).items()}


def _untied(checkpoint: Checkpoint, decoder: str, table: str) -> dict[str, np.ndarray]:
    """The decoder's matrix, unless it only repeats the embedding table. PaddleNLP stores it either way round."""
    shape = checkpoint.shape(table)
    if checkpoint.shape(decoder) == shape:
        blocks = checkpoint.blocks(table)
        if all(np.array_equal(checkpoint.read(decoder, rows), checkpoint.read(table, rows)) for rows in blocks):
            return {}
        return {_DECODER: np.array(checkpoint.read(decoder).T, order="C")}
    checkpoint.require({decoder: shape[::-1]})
    matrix = checkpoint.read(decoder)
    return {} if np.array_equal(matrix.T, checkpoint.read(table)) else {_DECODER: np.array(matrix)}


def _labels(config: Mapping[str, Any], count: int, place: str) -> tuple[str, ...]:
    given = config.get("id2label")
    if isinstance(given, dict) and given.keys() == set(map(str, range(count))):
        return tuple(str(given[str(index)]) for index in range(count))
    if given:
        warn(f"The config's id2label does not name the {count} outputs of the head in {place}, so they are numbered.")
    return tuple(f"LABEL_{index}" for index in range(count))
