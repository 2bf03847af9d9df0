"""The post-norm transformer layer of BERT and its kin. It holds the weights; a path does the arithmetic."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from multihead.core.errors import ConfigError
from multihead.core.seeds import derive_seed
from multihead.engine import activations, paddle
from multihead.engine.adapted import Adapted
from multihead.engine.layout import Layout

if TYPE_CHECKING:
    from multihead.engine.backend import Backend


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


def dropout_seeds(seed: int | None) -> tuple[int | None, ...]:
    """The seeds of a layer's three dropouts, in the order in which they run."""
    return tuple(None if seed is None else derive_seed(seed, place) for place in ("attention", "output", "hidden"))


def dense(inputs: int, outputs: int, bias: bool = True) -> paddle.nn.Linear:
    """A dense layer of zeros, for weights that are set afterwards. It draws no random numbers."""
    zeros = paddle.nn.initializer.Constant(0.0)
    return paddle.nn.Linear(inputs, outputs, weight_attr=zeros, bias_attr=None if bias else False)


class EncoderLayer(paddle.nn.Layer):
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
        activations.activation(activation)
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
        plain = (part.dense if isinstance(part, Adapted) else part for part in parts)
        return LayerWeights(*(tensor for part in plain for tensor in (part.weight, part.bias)))

    def forward(
        self, states: paddle.Tensor, layout: Layout, path: "Backend", seed: int | None, first_only: bool = False
    ) -> paddle.Tensor:
        """From states [tokens, width] to the same, or with `first_only` to [batch, width]."""
        weights, settings = self.weights(), self.settings
        parts = {name: self._sub_layers[name] for name in ("qkv", "out", "up", "down")}
        if factors := {name: part.factors() for name, part in parts.items() if isinstance(part, Adapted)}:
            return path.adapted_layer(states, layout, weights, factors, settings, seed, first_only=first_only)
        return path.encoder_layer(states, layout, weights, settings, seed, first_only=first_only)
