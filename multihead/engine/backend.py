"""The interface between an encoder and its arithmetic. Every backend must agree with the reference."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from multihead.core.seeds import derive_seed
from multihead.engine import paddle
from multihead.engine.layout import Layout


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


# The thin matrices [inputs, rank] and [rank, outputs] whose product is added to a dense layer's.
Factors = tuple[paddle.Tensor, paddle.Tensor]


class Backend(ABC):
    """`reason` says why this backend is the one in use.

    Dropout is a pure function of its seed, of up to 63 bits, and a seed of None turns it off.
    """

    name: str

    def __init__(self, reason: str = "it was asked for") -> None:
        self.reason = reason

    @abstractmethod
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

    @abstractmethod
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
        """From [tokens, 3 * width] to [tokens, width]. `window` is the furthest distance that is attended to."""

    @abstractmethod
    def dropout(self, x: paddle.Tensor, rate: float, seed: int | None) -> paddle.Tensor:
        """Zeroes a fraction `rate` of the elements, and scales the others by 1 / (1 - rate)."""

    @abstractmethod
    def lookup(self, table: paddle.Tensor, ids: paddle.Tensor) -> paddle.Tensor:
        """The rows `ids` [tokens] of a table [rows, width]."""

    @abstractmethod
    def norm(self, x: paddle.Tensor, norm_layer: paddle.nn.LayerNorm, rate: float, seed: int | None) -> paddle.Tensor:
        """LayerNorm of [tokens, width], then dropout. The layer's bias may be None."""

    @abstractmethod
    def activate(self, x: paddle.Tensor, name: str) -> paddle.Tensor:
        """The activation of that name, on each element."""

    @abstractmethod
    def gated(self, x: paddle.Tensor, name: str) -> paddle.Tensor:
        """From [tokens, 2 * width] to [tokens, width]: the activation of the left half, times the right half."""

    @abstractmethod
    def rotate(self, qkv: paddle.Tensor, angles: paddle.Tensor) -> paddle.Tensor:
        """Applies rotary position embeddings to each head's query and key, given angles [tokens, head size / 2]."""

    @abstractmethod
    def squared_norm(self, grads: Sequence[paddle.Tensor]) -> float:
        """The sum of the squares of all elements. It is not finite if one of them is not."""

    @abstractmethod
    def zeros_like(self, weight: paddle.Tensor) -> paddle.Tensor:
        """A moment for `adamw` to start from."""

    @abstractmethod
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

    def batched_updates(self) -> AbstractContextManager[None]:
        """A block for calls of `adamw` on distinct weights, which a backend may put off until the block ends."""
        return nullcontext()
