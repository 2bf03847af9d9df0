"""Trains a small model for one step on the device in use and on the CPU, to see that the two agree."""

import math

import numpy as np

from multihead.core.batch import Tokens, offsets_of
from multihead.engine import devices, paddle
from multihead.engine.arrays import tensor_of
from multihead.engine.backend import Backend
from multihead.engine.device_ops import largest_gap
from multihead.engine.layer import EncoderLayer, Table, dense
from multihead.engine.layout import Layout
from multihead.engine.selection import Precision

_LENGTHS, _WIDTH, _WORDS = (7, 1, 40, 18), 64, 20
# With so large an epsilon an update is in proportion to its gradient, and does not magnify the rounding of small ones.
_ADAMW = {"lr": 1.0, "beta1": 0.9, "beta2": 0.999, "eps": 1.0, "weight_decay": 0.0}


def trial_step(precision: Precision, backend: Backend) -> dict[str, float]:
    """The largest differences in the `output`, the `gradient` and the `update`, as shares of their largest element."""
    found = _step(precision, backend)
    with devices.on_cpu():
        right = _step(Precision(), Backend())
    return {name: largest_gap([(found[name], right[name])]) for name in right}


def _step(precision: Precision, backend: Backend) -> dict[str, np.ndarray]:
    """The model learns to name each token's word. It has no dropout, which each device draws in its own way."""
    draw = np.random.default_rng(0)
    rates = dict.fromkeys(("hidden_dropout", "attention_dropout", "output_dropout"), 0.0)
    layer = EncoderLayer(_WIDTH, 2, 4 * _WIDTH, activation="gelu", norm_eps=1e-12, **rates)
    table, head = Table(_WORDS, _WIDTH), dense(_WIDTH, _WORDS)
    weights = [weight for part in (table, layer, head) for weight in part.parameters()]
    for weight in weights:
        weight.set_value(weight.numpy() + draw.normal(0, 0.1, weight.shape).astype(np.float32))
    ids, before = draw.integers(_WORDS, size=sum(_LENGTHS)), _joined(weights)
    layout = Layout.of(Tokens(ids, ids, offsets_of(_LENGTHS)))

    with paddle.enable_grad():
        with precision.autocast():
            states = layer(backend.lookup(table.weight, layout.token_ids), layout, backend, None)
        logits = head(states.astype("float32"))
        paddle.nn.functional.cross_entropy(logits, tensor_of(ids), reduction="sum").backward()
    grads = [weight.grad for weight in weights]
    gradient, scale = _joined(grads), 1 / math.sqrt(backend.squared_norm(grads))
    with backend.batched_updates():
        for weight, grad in zip(weights, grads, strict=True):
            moments = backend.zeros_like(weight), backend.zeros_like(weight)
            backend.adamw(weight, grad, *moments, step=1, scale=scale, **_ADAMW)
    return {"output": logits.numpy(), "gradient": gradient, "update": _joined(weights) - before}


def _joined(tensors: list[paddle.Tensor]) -> np.ndarray:
    return np.concatenate([tensor.numpy().ravel() for tensor in tensors])
