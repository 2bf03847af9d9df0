"""An encoder's arithmetic. `Backend` is the reference, and each faster subclass must agree with it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from multihead.core.seeds import derive_seed
from multihead.engine import paddle
from multihead.engine.arrays import constant
from multihead.engine.layout import Layout
from multihead.engine.reference import activation, functional, layer_norm, rows_of, seeded_dropout


@dataclass(frozen=True, eq=False)
class LayerWeights:
    """Matrices are [inputs, outputs]. The columns of `qkv` are the queries, the keys and the values, in that order."""

    qkv: paddle.Tensor
    qkv_bias: paddle.Tensor
    out: paddle.Tensor
    out_bias: paddle.Tensor
    attention_gain: paddle.Tensor
    attention_shift: paddle.Tensor
    up: paddle.Tensor
    up_bias: paddle.Tensor
    down: paddle.Tensor
    down_bias: paddle.Tensor
    output_gain: paddle.Tensor
    output_shift: paddle.Tensor


@dataclass(frozen=True)
class LayerSettings:
    """Dropout falls on the attention weights, after `out` (`output_dropout`) and after `down` (`hidden_dropout`)."""

    heads: int
    activation: str
    norm_eps: float
    hidden_dropout: float
    attention_dropout: float
    output_dropout: float


@dataclass(frozen=True, eq=False)
class Residual:
    """The end of a block: a dense layer and its dropout, whose output is added to the states, and then a norm."""

    weight: paddle.Tensor
    bias: paddle.Tensor
    gain: paddle.Tensor
    shift: paddle.Tensor
    norm_eps: float
    dropout: float


@dataclass(frozen=True, eq=False)
class Relative:
    """What attention adds to the product of a query and a key, before it is scaled, for how far apart the two are.

    `columns` has a column for each distance from -n to n, where a query's place less its key's is the distance. The
    query's row of `by_query` and the key's row of `by_key` are read in that column. Both are [heads, tokens, columns].
    """

    columns: np.ndarray
    by_query: paddle.Tensor | None
    by_key: paddle.Tensor | None = None

    def scores(self, layout: Layout) -> paddle.Tensor:
        """The additions [batch, heads, queries, keys] in the layout's grid."""
        tokens, reach = layout.grid.tokens, paddle.full([1], len(self.columns) // 2, "int64")
        batch, length = tokens.shape if paddle.in_dynamic_mode() else (paddle.shape(tokens)[0], paddle.shape(tokens)[1])
        distances = tokens.unsqueeze(2) - tokens.unsqueeze(1) + reach
        columns = paddle.gather(constant(self.columns), distances.reshape([-1])).reshape([batch, length, length])
        parts = []
        for table, rows in ((self.by_query, tokens.unsqueeze(2)), (self.by_key, tokens.unsqueeze(1))):
            if table is not None:
                heads, _, count = table.shape
                cells = (rows * paddle.full([1], count, "int64") + columns).reshape([-1])
                parts.append(rows_of(table.astype("float32").reshape([heads, -1]).transpose([1, 0]), cells))
        return sum(parts[1:], parts[0]).reshape([batch, length, length, heads]).transpose([0, 3, 1, 2])


def dropout_seeds(seed: int | None) -> tuple[int | None, ...]:
    """The seeds of a layer's three dropouts, in the order in which they run."""
    return tuple(None if seed is None else derive_seed(seed, place) for place in ("attention", "output", "hidden"))


# The thin matrices [inputs, rank] and [rank, outputs] whose product is added to a dense layer's.
Factors = tuple[paddle.Tensor, paddle.Tensor]


class Backend:
    """Plain Paddle ops, which run on any device and can be traced with sizes unknown.

    `reason` says why this backend is the one in use. Dropout is a pure function of its seed, of up to 63 bits, and a
    seed of None turns it off.
    """

    name = "reference"

    def __init__(self, reason: str = "it was asked for") -> None:
        self.reason = reason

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
        """A post-norm layer on states [tokens, width]. `first_only` gives just the rows at `layout.starts`."""
        qkv, rate = self.linear(states, weights.qkv, weights.qkv_bias), settings.attention_dropout
        mixed = self.attention(qkv, layout, heads=settings.heads, dropout=rate, seed=dropout_seeds(seed)[0])
        return self.after_attention(states, mixed, layout, weights, settings, seed, first_only=first_only)

    def after_attention(
        self,
        states: paddle.Tensor,
        mixed: paddle.Tensor,
        layout: Layout,
        weights: LayerWeights,
        settings: LayerSettings,
        seed: int | None,
        *,
        first_only: bool = False,
    ) -> paddle.Tensor:
        """The rest of `encoder_layer`, given what attention `mixed` of the states [tokens, width]."""
        _, output_seed, hidden_seed = dropout_seeds(seed)
        rows = layout.starts if first_only else None
        if first_only:
            states, mixed = paddle.gather(states, rows), paddle.gather(mixed, rows)
        out = (weights.out, weights.out_bias, weights.attention_gain, weights.attention_shift)
        down = (weights.down, weights.down_bias, weights.output_gain, weights.output_shift)
        block = Residual(*out, settings.norm_eps, settings.output_dropout)
        states = self.residual_norm(states, mixed, block, output_seed, rows)
        wide = self.activate(self.linear(states, weights.up, weights.up_bias), settings.activation)
        block = Residual(*down, settings.norm_eps, settings.hidden_dropout)
        return self.residual_norm(states, wide, block, hidden_seed, rows)

    def linear(self, x: paddle.Tensor, weight: paddle.Tensor, bias: paddle.Tensor) -> paddle.Tensor:
        """A dense layer on [tokens, inputs]."""
        return functional.linear(x, weight, bias)

    def residual_norm(
        self, states: paddle.Tensor, x: paddle.Tensor, block: Residual, seed: int | None, rows: paddle.Tensor | None
    ) -> paddle.Tensor:
        """The states after a block whose dense layer reads `x`. `rows` numbers the rows, if they are not all."""
        change = seeded_dropout(self.linear(x, block.weight, block.bias), block.dropout, seed, rows)
        return layer_norm(states + change, block.gain, block.shift, block.norm_eps)

    def adapted_layer(
        self,
        states: paddle.Tensor,
        layout: Layout,
        weights: LayerWeights,
        factors: Mapping[str, Factors],
        settings: LayerSettings,
        seed: int | None,
        *,
        first_only: bool = False,
    ) -> paddle.Tensor:
        """`encoder_layer`, with the product of its `factors` added to each matrix that has some."""
        sums = {name: getattr(weights, name) + paddle.matmul(*pair) for name, pair in factors.items()}
        return self.encoder_layer(states, layout, replace(weights, **sums), settings, seed, first_only=first_only)

    def attention(
        self,
        qkv: paddle.Tensor,
        layout: Layout,
        *,
        heads: int,
        dropout: float,
        seed: int | None,
        window: int | None = None,
        relative: Relative | None = None,
    ) -> paddle.Tensor:
        """From [tokens, 3 * width] to [tokens, width]. `window` is the furthest distance that is attended to."""
        grid, width = layout.grid, qkv.shape[-1] // 3
        size = width // heads
        padded = paddle.gather(qkv, grid.tokens.reshape([-1])).reshape([grid.tokens.shape[0], -1, 3 * heads, size])
        query, key, value = paddle.split(padded.transpose([0, 2, 1, 3]), 3, axis=1)
        scores = paddle.matmul(query * size**-0.5, key, transpose_y=True).astype("float32")
        if relative is not None:
            scores = scores + relative.scores(layout) * size**-0.5
        hidden = 1.0 - grid.real.astype("float32").unsqueeze([1, 2])
        if window is not None:
            places = grid.tokens.astype("float32")
            distances = (places.unsqueeze([1, 3]) - places.unsqueeze([1, 2])).abs()
            hidden = hidden + (distances > window).astype("float32")
        probs = functional.softmax(scores - 1e30 * hidden).astype(value.dtype)
        if seed is not None:
            rows = grid.tokens.unsqueeze(1) * heads + paddle.arange(heads).reshape([1, heads, 1])
            probs = seeded_dropout(probs, dropout, seed, rows)
        mixed = paddle.matmul(probs, value).transpose([0, 2, 1, 3])
        return paddle.gather(mixed.reshape([-1, width]), grid.cells)

    def dropout(self, x: paddle.Tensor, rate: float, seed: int | None) -> paddle.Tensor:
        """Zeroes a fraction `rate` of the elements, and scales the others by 1 / (1 - rate)."""
        return seeded_dropout(x, rate, seed, None)

    def lookup(self, table: paddle.Tensor, ids: paddle.Tensor) -> paddle.Tensor:
        """The rows `ids` [tokens] of a table [rows, width]."""
        return functional.embedding(ids, table)

    def norm(self, x: paddle.Tensor, norm_layer: paddle.nn.LayerNorm, rate: float, seed: int | None) -> paddle.Tensor:
        """LayerNorm of [tokens, width], then dropout. The layer's bias may be None."""
        return self.dropout(layer_norm(x, norm_layer.weight, norm_layer.bias, norm_layer._epsilon), rate, seed)

    def activate(self, x: paddle.Tensor, name: str) -> paddle.Tensor:
        """The activation of that name, on each element."""
        return activation(name)(x)

    def gated(self, x: paddle.Tensor, name: str) -> paddle.Tensor:
        """From [tokens, 2 * width] to [tokens, width]: the activation of the left half, times the right half."""
        signal, gate = paddle.split(x, 2, axis=1)
        return self.activate(signal, name) * gate

    def rotate(self, qkv: paddle.Tensor, angles: paddle.Tensor) -> paddle.Tensor:
        """Applies rotary position embeddings to each head's query and key, given angles [tokens, head size / 2]."""
        width, size, angles = qkv.shape[-1] // 3, 2 * angles.shape[-1], angles.unsqueeze(1)
        cos, sin = paddle.cos(angles).astype(qkv.dtype), paddle.sin(angles).astype(qkv.dtype)
        queries_keys, values = paddle.split(qkv, [2 * width, width], axis=1)
        x, y = paddle.split(queries_keys.reshape([-1, 2 * width // size, size]), 2, axis=2)
        rotated = paddle.concat([x * cos - y * sin, y * cos + x * sin], axis=2)
        return paddle.concat([rotated.reshape([-1, 2 * width]), values], axis=1)

    def squared_norm(self, grads: Sequence[paddle.Tensor]) -> float:
        """The sum of the squares of all elements. It is not finite if one of them is not."""
        if not grads:
            return 0.0
        with paddle.no_grad():
            # Rows first: one long float32 sum loses digits.
            sums = [grad.astype("float32").square().sum(axis=-1).astype("float64").sum() for grad in grads]
            return float(paddle.stack(sums).sum())

    def zeros_like(self, weight: paddle.Tensor) -> paddle.Tensor:
        """A moment for `adamw` to start from."""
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
        """Updates the weight and its moments in place, as PyTorch's AdamW would for `scale * grad`.

        `step` counts this weight's updates, from 1.
        """
        with paddle.no_grad():
            grad = grad * scale
            mean.scale_(beta1).add_(grad * (1 - beta1))
            square.scale_(beta2).add_(grad.square().scale_(1 - beta2))
            denominator = square.sqrt().scale_(1 / math.sqrt(1 - beta2**step), bias=eps)
            weight.scale_(1 - lr * weight_decay).subtract_((mean / denominator).scale_(lr / (1 - beta1**step)))

    def batched_updates(self) -> AbstractContextManager[None]:
        """A block for calls of `adamw` on distinct weights, which a backend may put off until the block ends.

        It may then also write over their gradients.
        """
        return nullcontext()
