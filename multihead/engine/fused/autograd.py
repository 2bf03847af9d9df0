"""Joins a hand-written backward pass to Paddle's autograd."""

from collections.abc import Callable, Sequence
from typing import Any

from multihead.engine import paddle

Gradients = Sequence[paddle.Tensor | None]
# Takes the output's gradient, which it must not change, and gives one for each input that needs it.
Backward = Callable[[paddle.Tensor], Gradients]
# Takes the inputs and whether each needs a gradient. Its `Backward` must not hold on to the output.
Forward = Callable[[Sequence[paddle.Tensor], Sequence[bool]], tuple[paddle.Tensor, Backward]]


def differentiable(forward: Forward, *inputs: paddle.Tensor) -> paddle.Tensor:
    needs = [paddle.is_grad_enabled() and not tensor.stop_gradient for tensor in inputs]
    if any(needs):
        return _Node.apply(forward, needs, *inputs)
    with paddle.no_grad():
        return forward([_contiguous(tensor) for tensor in inputs], needs)[0]


def _contiguous(tensor: paddle.Tensor) -> paddle.Tensor:
    return tensor if tensor.is_contiguous() else tensor.detach().contiguous()


class _Node(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, forward: Forward, needs: Sequence[bool], *inputs: paddle.Tensor) -> paddle.Tensor:
        ctx.again = forward, [_contiguous(tensor).detach() for tensor in inputs], needs
        out, ctx.pending = forward(*ctx.again[1:])
        return out

    @staticmethod
    def backward(ctx: Any, grad: paddle.Tensor) -> tuple[paddle.Tensor | None, ...]:
        # The saved activations go as soon as they are used. A graph that was retained works them out again.
        forward, inputs, needs = ctx.again
        with paddle.no_grad():
            backward, ctx.pending = ctx.pending or forward(inputs, needs)[1], None
            grads = backward(_contiguous(grad))
        return tuple(grad if need else None for grad, need in zip(grads, needs, strict=True))
