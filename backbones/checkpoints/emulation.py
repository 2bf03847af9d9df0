"""Lets transformers' sequence classifiers pool in ways that they lack, by weights alone, and undoes that on reading.

Those classes read the first token through a pooler, and only ModernBERT's can read the mean instead. All that is done
here rests on one fact: tanh, GELU and a layer norm are linear, to float32's precision, on inputs that are tiny enough.
The logits come out the same, but a single step of training swamps such weights.

Weights are under our names, and matrices are [inputs, outputs].
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.backbones.checkpoints.names import Names
from multihead.backbones.checkpoints.weights import Checkpoint, edited
from multihead.core.encoder import EncoderInfo, OwnHead
from multihead.core.errors import ConfigError, warn

Weights = dict[str, np.ndarray]

# The key of config.json that names the pooling which the weights emulate: "first" or "mean".
EMULATED = "multihead_emulated_pooling"

# Each scale is a power of two, so that it can be undone exactly.
_TANH_SCALE = 2.0**-13
_NORM_SCALE = 2.0**-12  # in units of the root of the norm's epsilon
_GELU_SCALE = 2.0**-22  # likewise
_RESIDUAL_SCALE = 2.0**-26


def emulated_pooling(head: OwnHead, names: Names) -> str | None:
    """The head's pooling, if the architecture's own class cannot hold the head as it is."""
    if head.kind != "sequence" or head.pooling not in ("first", "mean"):
        return None
    is_native = "pooler.weight" in head.weights and (head.pooling == "first" or not names.post_norm)
    return None if is_native else head.pooling


def with_linear_pooler(head: OwnHead, names: Names) -> OwnHead:
    """For BERT and its family: a head that has a pooler, and gives what this one gives."""
    if "pooler.weight" in head.weights:
        return head
    weight = head.weights["classifier.weight"]
    width, outputs = weight.shape
    if names.pooler_activation == "tanh":
        dense, after = np.eye(width) * _TANH_SCALE, weight / _TANH_SCALE
    elif 2 * outputs <= width:  # relu(z) - relu(-z) is z, and so it is with GELU
        dense, after = np.zeros((width, width)), np.zeros((width, outputs))
        dense[:, : 2 * outputs] = np.hstack([weight, -weight])
        after[: 2 * outputs] = np.vstack([np.eye(outputs), -np.eye(outputs)])
    else:
        raise ConfigError(
            f"In transformers, {names.model_type} classifies through its own pooler, which can pass on the scores of "
            f"{width // 2} labels, but this head has {outputs}.\nTrain it with `head: {{pooling: pooler}}`, or export "
            "to ONNX."
        )
    pooler = {"pooler.weight": dense, "pooler.bias": np.zeros(width), "classifier.weight": after}
    return replace(head, weights={**head.weights, **pooler}, pooler_activation=names.pooler_activation)


def with_linear_modern_pooler(head: OwnHead, final_norm: Weights, info: EncoderInfo) -> OwnHead:
    """The same for ModernBERT, given the `weight` and any `bias` of its final norm.

    Its pooler ends in a norm, which takes off a vector's own mean. So the encoder is to give vectors whose mean is 0
    already, by `with_plain_final_norm`, and that norm's gain and bias move to the pooler's.
    """
    pooler = {f"pooler.norm.{name}": values for name, values in final_norm.items()}
    pooler["pooler.norm.weight"] = final_norm["weight"] / _GELU_SCALE
    pooler["pooler.weight"] = np.eye(info.width) * 2 * _GELU_SCALE * math.sqrt(info.norm_eps)  # GELU will halve it
    return replace(head, weights={**head.weights, **pooler}, pooler_activation="gelu")


def with_plain_final_norm(encoder: Weights) -> Weights:
    plain = {"final_norm.weight": 1, "final_norm.bias": 0}
    return encoder | {name: np.full_like(encoder[name], value) for name, value in plain.items() if name in encoder}


def with_averaging_layers(encoder: Weights, info: EncoderInfo, count: int) -> Weights:
    """An encoder with `count` more layers, after which every token's state is the mean of those that it had.

    Attention with no queries and keys takes the mean. The last true layer's output is made so small that the residual
    adds nothing to it, and the mean is still small enough to pass through the norms. These take off a vector's own
    mean, so that layer's gain and bias move to the very end. No layer of `encoder` may run twice.
    """
    last, width, root_eps = f"layers.{info.depth - 1}.", info.width, math.sqrt(info.norm_eps)
    idle = {name.removeprefix(last): np.zeros_like(values) for name, values in encoder.items() if name.startswith(last)}
    idle |= {f"{norm}.weight": np.full(width, root_eps) for norm in ("attention_norm", "output_norm")}
    added = [dict(idle) for _ in range(count)]
    added[0]["qkv.weight"] = np.hstack([np.zeros((width, 2 * width)), np.eye(width) / _RESIDUAL_SCALE])
    added[0]["out.weight"] = np.eye(width)
    added[-1]["output_norm.weight"] = encoder[f"{last}output_norm.weight"] / _NORM_SCALE
    added[-1]["output_norm.bias"] = encoder[f"{last}output_norm.bias"]
    shrunk = {
        f"{last}output_norm.weight": np.full(width, root_eps * _NORM_SCALE * _RESIDUAL_SCALE),
        f"{last}output_norm.bias": np.zeros(width),
    }
    layers = enumerate(added, info.depth)
    return encoder | shrunk | {f"layers.{at}.{name}": values for at, layer in layers for name, values in layer.items()}


def with_depth(config: Mapping[str, Any], names: Names, depth: int) -> dict[str, Any]:
    """The config with this many layers, none of them shared. ALBERT counts them in groups."""
    return dict(config) | dict.fromkeys(names.depth_keys, depth // layers_in_group(config))


def layers_in_group(config: Mapping[str, Any]) -> int:
    return int(config.get("inner_group_num") or 1)


def without_averaging_layers(
    config: dict[str, Any], checkpoint: Checkpoint | None, names: Names
) -> tuple[dict[str, Any], Checkpoint | None]:
    """The encoder as it was before `with_averaging_layers`. One that has changed since only loses the mark."""
    groups = config.get(names.depth_keys[0])
    if config.get(EMULATED) != "mean" or not names.post_norm or not isinstance(groups, int) or groups < 2:
        return config, checkpoint
    count = layers_in_group(config)
    depth = (groups - 1) * count
    if checkpoint is None:
        return with_depth(config, names, depth), None

    def stored(layer: int, part: str) -> list[str]:
        theirs = names.of(f"layers.{layer}.{part}", config)
        return [name for name in checkpoint.names() if name.endswith(theirs)]

    zeros = [*stored(depth, "down.weight"), *stored(depth, "down.bias")]
    if not zeros or any(checkpoint.read(name).any() for name in zeros):
        warn(
            f"{checkpoint.place} was exported for prediction only, and has been changed since. It is loaded as it is, "
            "and may be useless. Use the run that it came from."
        )
        return config | {EMULATED: None}, checkpoint
    parts = [f"{part}.{leaf}" for part in names.inside for leaf in ("weight", "bias")]
    added = [name for layer in range(depth, depth + count) for part in parts for name in stored(layer, part)]
    restored = {
        name: checkpoint.read(moved) * np.float32(scale)
        for part, scale in (("output_norm.weight", _NORM_SCALE), ("output_norm.bias", 1))
        for name, moved in zip(stored(depth - 1, part), stored(depth + count - 1, part), strict=False)
    }
    return with_depth(config, names, depth), edited(checkpoint, restored, without=added)


def without_linear_pooler(head: OwnHead, info: EncoderInfo) -> tuple[OwnHead, Weights]:
    """The head as it was before it was given a linear pooler, if it was, and the encoder's weights to put back.

    The weights alone tell, since the first release left no mark.
    """
    if head.kind != "sequence" or "pooler.weight" not in head.weights:
        return head, {}
    dense, after = head.weights["pooler.weight"], head.weights["classifier.weight"]
    plain = {name: values for name, values in head.weights.items() if not name.startswith("pooler.")}
    outputs, encoder = after.shape[1], {}

    def is_identity_times(scale: float) -> bool:
        return np.allclose(dense / scale, np.eye(info.width), rtol=0, atol=1e-6)

    if "pooler.norm.weight" in head.weights and is_identity_times(2 * _GELU_SCALE * math.sqrt(info.norm_eps)):
        encoder["final_norm.weight"] = head.weights["pooler.norm.weight"] * np.float32(_GELU_SCALE)
        if "pooler.norm.bias" in head.weights:
            encoder["final_norm.bias"] = head.weights["pooler.norm.bias"]
    elif head.pooler_activation == "tanh" and is_identity_times(_TANH_SCALE):
        plain["classifier.weight"] = after * np.float32(_TANH_SCALE)
    elif head.pooler_activation in ("relu", "gelu") and all(
        _is_mirrored(matrix, outputs) for matrix in (dense.T, after)
    ):
        plain["classifier.weight"] = dense[:, :outputs] @ after[:outputs]
    else:
        return head, {}
    return replace(head, weights=plain), encoder


def _is_mirrored(rows: np.ndarray, count: int) -> bool:
    """Whether these are `count` rows, then their negatives, and then zeros."""
    return np.array_equal(rows[:count], -rows[count : 2 * count]) and not rows[2 * count :].any()
