"""Puts a backbone, alone or with one head, back into the form that transformers loads."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.backbones.adapters import merged_weights
from multihead.backbones.base import Backbone
from multihead.backbones.checkpoints import emulation
from multihead.backbones.checkpoints.emulation import EMULATED, Weights, layers_in_group
from multihead.backbones.checkpoints.names import Names
from multihead.backbones.checkpoints.reading import CLASSES, is_needed
from multihead.core.encoder import OwnHead
from multihead.core.errors import ConfigError, listing
from multihead.engine import paddle

# These describe the head that the checkpoint came with, or mean something only to PaddleNLP.
_STALE = ("id2label", "label2id", "num_labels", "_num_labels", "num_classes", "problem_type", "finetuning_task")
_STALE_PREFIXES = ("paddlenlp_", "sbert_", "sentence_transformers", "task_id")


def transformers_weights(backbone: Backbone, own_head: OwnHead | None = None) -> dict[str, np.ndarray]:
    """The contents of a model.safetensors: contiguous float32 arrays, none of them a view of a parameter."""
    names, config = _names(backbone), transformers_config(backbone, own_head)
    head = _as_written(backbone, own_head or OwnHead())
    if names.post_norm and config.get(EMULATED) == "mean":
        encoder = emulation.with_averaging_layers(_untied(backbone), backbone.info, layers_in_group(config))
    else:
        encoder = _arrays(merged_weights(backbone))
    if not names.post_norm and EMULATED in config:
        encoder = emulation.with_plain_final_norm(encoder)
    prefix = names.prefix if head.kind else ""
    weights = {}
    for name, values in encoder.items():
        parts = names.of(name, config)
        if name == "embeddings.tasks.weight":  # transformers has no task_id, and reads the first row
            values = np.roll(values, -int(backbone.config.get("task_id") or 0), axis=0)
        for theirs, part in zip(parts, np.split(values, len(parts), axis=-1), strict=True):
            weights[prefix + theirs] = part.T if names.is_transposed(name) else part
    given = _with_biases(head, names, config)
    for ours, theirs in names.heads[head.kind].items():
        if ours in given:
            # A masked language model has its bias under two names, and reads one or the other as it is tied or not.
            for spelling in theirs.split("|")[: None if ours == "mlm.bias" else 1]:
                weights[spelling.replace("*", prefix)] = given[ours].T
    return {name: np.ascontiguousarray(values, np.float32) for name, values in weights.items()}


def transformers_config(backbone: Backbone, own_head: OwnHead | None = None) -> dict[str, Any]:
    """The contents of a config.json. A head that transformers' class for its kind cannot hold is an error.

    A sequence classifier that has no pooler, or that reads the mean, is held by weights that must not be trained.
    """
    head, names = _as_written(backbone, own_head or OwnHead()), _names(backbone)
    config = {k: v for k, v in backbone.config.items() if k not in _STALE and not k.startswith(_STALE_PREFIXES)}
    # transformers loads a model in the type that its config names.
    config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
    if pooling := emulation.emulated_pooling(own_head or OwnHead(), names):
        if pooling == "mean" and names.biased_attention:
            raise ConfigError(
                f"In transformers, {names.model_type} classifies by the first token, and cannot be made to take the "
                "mean.\nTrain the task with `head: {pooling: pooler}`, or export to ONNX."
            )
        config[EMULATED] = pooling
        if pooling == "mean" and names.post_norm:
            config = emulation.with_depth(config, names, backbone.info.depth + layers_in_group(config))
    config["model_type"] = names.model_type
    config["architectures"] = [names.stem + (CLASSES[head.kind] if head.kind else "Model")]
    config["tie_word_embeddings"] = "mlm.decoder.weight" not in head.weights
    if head.kind in ("sequence", "token"):
        count = head.weights["classifier.weight"].shape[1]
        labels = head.labels or tuple(f"LABEL_{index}" for index in range(count))
        config["id2label"] = {str(index): label for index, label in enumerate(labels)}
        config["label2id"] = {label: index for index, label in enumerate(labels)}
        if head.problem_type:
            config["problem_type"] = head.problem_type
    if head.kind and not names.post_norm:
        config["classifier_bias"] = "pooler.bias" in head.weights or "mlm.dense.bias" in head.weights
        config["decoder_bias"] = head.kind != "mlm" or "mlm.bias" in head.weights
        config["classifier_activation"] = head.pooler_activation
        config["classifier_pooling"] = "mean" if head.pooling == "mean" else "cls"
    if head.kind and (faults := _misfits(head, names, config)):
        raise ConfigError(
            f"transformers' {config['architectures'][0]} cannot hold this head: {'; '.join(faults)}. "
            "Export the encoder alone, or use ONNX."
        )
    return config


def _names(backbone: Backbone) -> Names:
    if backbone.names is None:
        raise ConfigError(f"transformers has no class for the backbone {type(backbone).__name__}. Export it as ONNX.")
    return backbone.names


def _as_written(backbone: Backbone, head: OwnHead) -> OwnHead:
    """The head as transformers' class will hold it."""
    names = _names(backbone)
    if not emulation.emulated_pooling(head, names):
        return head
    if names.post_norm:
        return replace(emulation.with_linear_pooler(head, names), pooling="first")
    return emulation.with_linear_modern_pooler(head, _arrays(backbone.final_norm.state_dict()), backbone.info)


def _arrays(tensors: Mapping[str, paddle.Tensor]) -> Weights:
    return {name: tensor.astype("float32").numpy() for name, tensor in tensors.items()}


def _untied(backbone: Backbone) -> Weights:
    """The encoder's weights, with a copy of a layer for each time that it runs."""
    tensors = {name: tensor for name, tensor in merged_weights(backbone).items() if not name.startswith("layers.")}
    for index in range(backbone.info.depth):
        layer = merged_weights(backbone.layer_at(index + 1))
        tensors |= {f"layers.{index}.{name}": tensor for name, tensor in layer.items()}
    return _arrays(tensors)


def _with_biases(head: OwnHead, names: Names, config: dict[str, Any]) -> dict[str, np.ndarray]:
    """The head's weights, and zeros for each bias that it goes without and transformers does not."""
    biases = {ours.removesuffix("weight") + "bias": values.shape[-1] for ours, values in head.weights.items()}
    wanted = [ours for ours in names.heads[head.kind] if ours in biases and is_needed(ours, names, config)]
    return {ours: np.zeros(biases[ours], np.float32) for ours in wanted} | dict(head.weights)


def _misfits(head: OwnHead, names: Names, config: dict[str, Any]) -> list[str]:
    table = names.heads[head.kind]
    needed = [ours for ours in table if is_needed(ours, names, config)]
    faults = []
    if missing := [ours for ours in needed if ours not in _with_biases(head, names, config)]:
        faults.append(f"it needs {listing(missing)}")
    if head.kind != "mlm" and (extra := [ours for ours in head.weights if ours not in needed]):
        faults.append(f"it has no place for {listing(extra)}")
    if head.kind == "sequence" and head.pooling not in ("first", "mean"):
        faults.append(f"it has no {head.pooling} pooling")
    if head.kind == "sequence" and names.post_norm and head.pooler_activation != names.pooler_activation:
        faults.append(f"its pooler ends in {names.pooler_activation}, not {head.pooler_activation}")
    return faults
