"""Joins a hand-written backward pass to Paddle's autograd."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from multihead.core.errors import ConfigError
from multihead.engine import paddle

Gradients = Sequence[paddle.Tensor | None]
# Takes the output's gradient, which it must not change, and gives each input's, or None where none is needed.
Backward = Callable[[paddle.Tensor], Gradients]
# Takes the inputs and whether each needs a gradient. Its `Backward` must not hold on to the output.
Forward = Callable[[Sequence[paddle.Tensor], Sequence[bool]], tuple[paddle.Tensor, Backward]]


def differentiable(forward: Forward, *inputs: paddle.Tensor) -> paddle.Tensor:
    recording = paddle.is_grad_enabled()
    needs = [recording and not tensor.stop_gradient for tensor in inputs]
    if not any(needs):
        return forward([_contiguous(tensor) for tensor in inputs], needs)[0]
    out = _Node.apply(forward, needs, *inputs)
    out.register_hook(partial(_only_once, itertools.count()))
    return out


def _only_once(passes: Iterator[int], _grad: paddle.Tensor) -> None:
    """Paddle 3.3 frees a PyLayer's context after one backward pass, and a second one would crash the process."""
    if next(passes):
        raise ConfigError(
            "The fused path cannot go backward twice through one forward pass. "
            "Run the forward pass again, or set MULTIHEAD_FUSED=0 to use retain_graph."
        )


def _contiguous(tensor: paddle.Tensor) -> paddle.Tensor:
    """The values in one run of memory, outside the graph."""
    tensor = tensor.detach()
    return tensor if tensor.is_contiguous() else tensor.contiguous()


class _Node(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, forward: Forward, needs: Sequence[bool], *inputs: paddle.Tensor) -> paddle.Tensor:
        out, ctx.pending = forward([_contiguous(tensor) for tensor in inputs], needs)
        return out

    @staticmethod
    def backward(ctx: Any, grad: paddle.Tensor) -> tuple[paddle.Tensor | None, ...]:
        backward, ctx.pending = ctx.pending, None  # The saved activations go as soon as they are used.
        return tuple(backward(_contiguous(grad)))
