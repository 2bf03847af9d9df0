"""The layers that encoders are built from. They hold the weights, and a backend does the arithmetic."""

from dataclasses import replace
from typing import Any

import numpy as np

from multihead.core.errors import ConfigError
from multihead.engine import paddle, reference
from multihead.engine.allowance import reserve
from multihead.engine.backend import Backend, Factors, LayerSettings, LayerWeights, Relative, dropout_seeds
from multihead.engine.layout import Layout


def dense(inputs: int, outputs: int, bias: bool = True) -> paddle.nn.Linear:
    """A dense layer of zeros, for weights that are set afterwards. It draws no random numbers."""
    reserve(inputs, outputs)
    zeros = paddle.nn.initializer.Constant(0.0)
    return paddle.nn.Linear(inputs, outputs, weight_attr=zeros, bias_attr=None if bias else False)


class EncoderLayer(paddle.nn.Layer):
    """The post-norm transformer layer of BERT and its relatives."""

    def __init__(
        self,
        width: int,
        heads: int,
        inner: int,
        *,
        activation: str,
        norm_eps: float,
        hidden_dropout: float,
        attention_dropout: float,
        output_dropout: float,
    ) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ConfigError(f"A width of {width} cannot be split among {heads} attention heads. Choose a divisor.")
        reference.activation(activation)
        self.settings = LayerSettings(heads, activation, norm_eps, hidden_dropout, attention_dropout, output_dropout)
        self.qkv = dense(width, 3 * width)
        self.out = dense(width, width)
        self.attention_norm = paddle.nn.LayerNorm(width, epsilon=norm_eps)
        self.up = dense(width, inner)
        self.down = dense(inner, width)
        self.output_norm = paddle.nn.LayerNorm(width, epsilon=norm_eps)

    def weights(self) -> LayerWeights:
        """The tensors that a pass computes with, adapters aside. An override may derive them from other parameters."""
        parts = (self.qkv, self.out, self.attention_norm, self.up, self.down, self.output_norm)
        plain = (part.dense if isinstance(part, LoraLinear) else part for part in parts)
        return LayerWeights(*(tensor for part in plain for tensor in (part.weight, part.bias)))

    def forward(
        self, states: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None, first_only: bool = False
    ) -> paddle.Tensor:
        """From states [tokens, width] to the same, or with `first_only` to [batch, width]."""
        weights, settings = self.weights(), self.settings
        parts = {name: self._sub_layers[name] for name in ("qkv", "out", "up", "down")}
        if factors := {name: part.factors() for name, part in parts.items() if isinstance(part, LoraLinear)}:
            return backend.adapted_layer(states, layout, weights, factors, settings, seed, first_only=first_only)
        return backend.encoder_layer(states, layout, weights, settings, seed, first_only=first_only)


class RelativeLayer(EncoderLayer):
    """A layer whose attention depends on how far apart two tokens are. A subclass writes `_relative`.

    A table that all the layers share is reached through a function, so that a private copy of a layer still reads it.
    """

    def __init__(self, max_len: int, **sizes: Any) -> None:
        super().__init__(**sizes)
        self._max_len = max_len

    def forward(
        self, states: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None, first_only: bool = False
    ) -> paddle.Tensor:
        qkv, relative = self._relative(self.qkv(states), layout, backend, seed)
        heads, rate = self.settings.heads, self.settings.attention_dropout
        mixed = backend.attention(
            qkv, layout, heads=heads, dropout=rate, seed=dropout_seeds(seed)[0], relative=relative
        )
        weights = replace(
            self.weights(), out=self.out.weight, up=self.up.weight, down=self.down.weight
        )  # with adapters
        return backend.after_attention(states, mixed, layout, weights, self.settings, seed, first_only=first_only)

    def _relative(
        self, qkv: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None
    ) -> tuple[paddle.Tensor, Relative | None]:
        """The queries, keys and values to attend with, and what is added to their scores."""
        raise NotImplementedError

    def _distances(self, layout: Layout) -> np.ndarray:
        """All that two tokens of the batch can have; in a trace, all that the backbone allows."""
        longest = self._max_len if layout.host_offsets is None else np.diff(layout.host_offsets).max(initial=1)
        return np.arange(1 - longest, longest)


class LoraLinear(paddle.nn.Layer):
    """Stands in for a dense layer, whose matrix is then `base + scale * lora_a @ lora_b`.

    The base keeps the name `weight` among the parameters, while the attribute of that name is the whole sum.
    """

    def __init__(self, dense: paddle.nn.Linear, rank: int, scale: float, seed: int) -> None:
        super().__init__()
        inputs, outputs = dense.weight.shape
        self.__dict__["dense"] = dense  # not as a sublayer, which would give its parameters other names
        self._parameters.update(weight=dense.weight, bias=dense.bias)
        self.scale = scale
        reserve(inputs + outputs, rank)
        zeros = paddle.nn.initializer.Constant(0.0)
        self.lora_a = self.create_parameter([inputs, rank], default_initializer=zeros)
        self.lora_b = self.create_parameter([rank, outputs], default_initializer=zeros)
        drawn = np.random.default_rng(seed).uniform(-1, 1, (inputs, rank)) / np.sqrt(inputs)
        self.lora_a.set_value(drawn.astype(np.float32))

    def factors(self) -> Factors:
        return self.lora_a * self.scale, self.lora_b

    @property
    def weight(self) -> paddle.Tensor:
        return self.dense.weight + paddle.matmul(*self.factors())

    def forward(self, states: paddle.Tensor) -> paddle.Tensor:
        left, right = self.factors()
        return self.dense(states) + paddle.matmul(paddle.matmul(states, left), right)


def recomputed(layer: paddle.nn.Layer, states: paddle.Tensor, *others: Any, **options: Any) -> paddle.Tensor:
    """Calls a layer with gradient checkpointing: it keeps only its input, and runs again for the backward pass.

    The layer must take its randomness from seeds among its arguments.
    """

    def run(given: paddle.Tensor) -> paddle.Tensor:
        return layer(given, *others, **options)

    if not paddle.is_grad_enabled() or all(tensor.stop_gradient for tensor in (states, *layer.parameters())):
        return run(states)
    if states.stop_gradient:
        # Paddle goes back into a layer only for an input that needs a gradient, which frozen layers do not give.
        states = states.detach()
        states.stop_gradient = False
    return paddle.distributed.fleet.utils.recompute(run, states, preserve_rng_state=False)


class Table(paddle.nn.Layer):
    """Rows of zeros, for weights that are set afterwards."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        reserve(rows, width)
        self.weight = self.create_parameter([rows, width], default_initializer=paddle.nn.initializer.Constant(0.0))
