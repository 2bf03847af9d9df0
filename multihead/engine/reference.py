"""The encoder's arithmetic in plain Paddle ops. It runs on any device, and can be traced with sizes unknown."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from multihead.core.errors import ConfigError, unknown
from multihead.engine import paddle
from multihead.engine.arrays import tensor_of
from multihead.engine.backend import Backend, LayerSettings, LayerWeights, dropout_seeds
from multihead.engine.layout import Layout
from multihead.engine.randomness import keep_mask, seeded

functional = paddle.nn.functional


class ReferenceBackend(Backend):
    name = "reference"

    def encoder_layer(
        self,
        states: paddle.Tensor,
        layout: Layout,
        weights: LayerWeights,
        settings: LayerSettings,
        seed: int | None,
        *,
        first_only: bool = False,
    ) -> paddle.Tensor:
        attention_seed, output_seed, hidden_seed = dropout_seeds(seed)
        qkv = functional.linear(states, weights.qkv, weights.qkv_bias)
        mixed = self.attention(
            qkv, layout, heads=settings.heads, dropout=settings.attention_dropout, seed=attention_seed
        )
        rows = layout.starts if first_only else None
        if first_only:
            states, mixed = paddle.gather(states, rows), paddle.gather(mixed, rows)
        change = functional.linear(mixed, weights.out, weights.out_bias)
        states = states + _dropout(change, settings.output_dropout, output_seed, rows)
        states = layer_norm(states, weights.attention_gain, weights.attention_shift, settings.norm_eps)
        wide = self.activate(functional.linear(states, weights.up, weights.up_bias), settings.activation)
        change = functional.linear(wide, weights.down, weights.down_bias)
        states = states + _dropout(change, settings.hidden_dropout, hidden_seed, rows)
        return layer_norm(states, weights.output_gain, weights.output_shift, settings.norm_eps)

    def attention(
        self,
        qkv: paddle.Tensor,
        layout: Layout,
        *,
        heads: int,
        dropout: float,
        seed: int | None,
        window: int | None = None,
    ) -> paddle.Tensor:
        grid, width = layout.grid, qkv.shape[-1] // 3
        size = width // heads
        padded = paddle.gather(qkv, grid.tokens.reshape([-1])).reshape([grid.tokens.shape[0], -1, 3 * heads, size])
        query, key, value = paddle.split(padded.transpose([0, 2, 1, 3]), 3, axis=1)
        scores = paddle.matmul(query * size**-0.5, key, transpose_y=True).astype("float32")
        hidden = 1.0 - grid.real.astype("float32").unsqueeze([1, 2])
        if window is not None:
            places = grid.tokens.astype("float32")
            distances = (places.unsqueeze([1, 3]) - places.unsqueeze([1, 2])).abs()
            hidden = hidden + (distances > window).astype("float32")
        probs = functional.softmax(scores - 1e30 * hidden).astype(value.dtype)
        if seed is not None:
            rows = grid.tokens.unsqueeze(1) * heads + paddle.arange(heads).reshape([1, heads, 1])
            probs = _dropout(probs, dropout, seed, rows)
        mixed = paddle.matmul(probs, value).transpose([0, 2, 1, 3])
        return paddle.gather(mixed.reshape([-1, width]), grid.cells)

    def dropout(self, x: paddle.Tensor, rate: float, seed: int | None) -> paddle.Tensor:
        return _dropout(x, rate, seed, None)

    def lookup(self, table: paddle.Tensor, ids: paddle.Tensor) -> paddle.Tensor:
        return functional.embedding(ids, table)

    def norm(self, x: paddle.Tensor, norm_layer: paddle.nn.LayerNorm, rate: float, seed: int | None) -> paddle.Tensor:
        return self.dropout(layer_norm(x, norm_layer.weight, norm_layer.bias, norm_layer._epsilon), rate, seed)

    def activate(self, x: paddle.Tensor, name: str) -> paddle.Tensor:
        return activation(name)(x)

    def gated(self, x: paddle.Tensor, name: str) -> paddle.Tensor:
        signal, gate = paddle.split(x, 2, axis=1)
        return self.activate(signal, name) * gate

    def rotate(self, qkv: paddle.Tensor, angles: paddle.Tensor) -> paddle.Tensor:
        width, size, angles = qkv.shape[-1] // 3, 2 * angles.shape[-1], angles.unsqueeze(1)
        cos, sin = paddle.cos(angles).astype(qkv.dtype), paddle.sin(angles).astype(qkv.dtype)
        queries_keys, values = paddle.split(qkv, [2 * width, width], axis=1)
        x, y = paddle.split(queries_keys.reshape([-1, 2 * width // size, size]), 2, axis=2)
        rotated = paddle.concat([x * cos - y * sin, y * cos + x * sin], axis=2)
        return paddle.concat([rotated.reshape([-1, 2 * width]), values], axis=1)

    def squared_norm(self, grads: Sequence[paddle.Tensor]) -> float:
        if not grads:
            return 0.0
        with paddle.no_grad():
            # Rows first: one long float32 sum loses digits.
            sums = [grad.astype("float32").square().sum(axis=-1).astype("float64").sum() for grad in grads]
            return float(paddle.stack(sums).sum())

    def zeros_like(self, weight: paddle.Tensor) -> paddle.Tensor:
        return paddle.zeros_like(weight)

    def adamw(
        self,
        weight: paddle.Tensor,
        grad: paddle.Tensor,
        mean: paddle.Tensor,
        square: paddle.Tensor,
        *,
        lr: float,
        beta1: float,
        beta2: float,
        eps: float,
        weight_decay: float,
        step: int,
        scale: float,
    ) -> None:
        with paddle.no_grad():
            grad = grad * scale
            mean.scale_(beta1).add_(grad * (1 - beta1))
            square.scale_(beta2).add_(grad.square().scale_(1 - beta2))
            denominator = square.sqrt().scale_(1 / math.sqrt(1 - beta2**step), bias=eps)
            weight.scale_(1 - lr * weight_decay).subtract_((mean / denominator).scale_(lr / (1 - beta1**step)))


def layer_norm(x: paddle.Tensor, gain: paddle.Tensor, shift: paddle.Tensor | None, eps: float) -> paddle.Tensor:
    """LayerNorm over the last axis, whose gain may be frozen.

    On the CPU, Paddle 3.3's own op gives x a wrong gradient unless the gain asks for one too.
    """
    if paddle.in_dynamic_mode() and gain.stop_gradient and not x.stop_gradient:
        gain = gain.detach()
        gain.stop_gradient = False
    return functional.layer_norm(x, gain.shape[0], gain, shift, eps)


def _dropout(x: paddle.Tensor, rate: float, seed: int | None, rows: paddle.Tensor | None) -> paddle.Tensor:
    """On the CPU, the very mask that the fused kernels draw. `rows` numbers x's rows, if they do not count from 0."""
    if seed is None or rate == 0:
        return x
    if not x.place.is_cpu_place():
        with seeded(seed):
            return functional.dropout(x, rate)
    *leading, columns = x.shape
    numbers = np.arange(math.prod(leading)).reshape(leading or 1) if rows is None else rows.numpy()
    mask = keep_mask(seed, numbers, columns, rate) * np.float32(1 / (1 - rate) if rate < 1 else 0)
    return x * tensor_of(mask.reshape(x.shape), place=x.place).astype(x.dtype)


Activation = Callable[[paddle.Tensor], paddle.Tensor]


def _gelu_tanh(x: paddle.Tensor) -> paddle.Tensor:
    # Written out, because the ONNX converter turns either form of Paddle's own op into the exact GELU.
    return 0.5 * x * (1.0 + paddle.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


_FUNCTIONS: dict[str, Activation] = {
    "gelu": paddle.nn.functional.gelu,
    "gelu_new": _gelu_tanh,
    "gelu_pytorch_tanh": _gelu_tanh,
    "relu": paddle.nn.functional.relu,
    "silu": paddle.nn.functional.silu,
    "swish": paddle.nn.functional.silu,
}


def activation(name: str) -> Activation:
    if name not in _FUNCTIONS:
        raise ConfigError(unknown("activation", name, _FUNCTIONS))
    return _FUNCTIONS[name]
