"""The one seam between an encoder and its arithmetic. Every path must agree with the reference."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from multihead.core.errors import warn
from multihead.core.machine import switched_off
from multihead.engine import paddle
from multihead.engine.adapted import Factors
from multihead.engine.layer import LayerSettings, LayerWeights
from multihead.engine.layout import Layout


class Backend(ABC):
    """`reason` says why this path is the one in use.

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
        """Zeroes a share `rate` of the elements, and scales the others up to make good."""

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
        """Turns the two halves of each head's query and key about one another, by angles [tokens, head size / 2]."""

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

    def updating(self) -> AbstractContextManager[None]:
        """A block for calls of `adamw` on distinct weights, which a path may put off until the block ends."""
        return nullcontext()


def choose_backend(fused: bool = True) -> Backend:
    """The fused CPU path if it can run, and otherwise the reference."""
    from multihead.engine.reference import ReferenceBackend

    if not fused:
        return ReferenceBackend("the fused path was not asked for")
    if switched_off("MULTIHEAD_FUSED"):
        return ReferenceBackend("MULTIHEAD_FUSED switches the fused path off")
    if (device := paddle.get_device()) != "cpu":
        return ReferenceBackend(f"the fused path is for the CPU, and the device is {device}")
    try:
        from multihead.engine.fused.backend import FusedBackend

        return FusedBackend()
    except Exception as error:  # A missing, mismatched or disabled compiler fails in ways of its own.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        reason = f"numba could not provide the CPU kernels ({cause})"
    warn(f"Using the slower reference path, because {reason}. Reinstall numba, or set MULTIHEAD_FUSED=0.")
    return ReferenceBackend(reason)
