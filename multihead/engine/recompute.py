"""Gradient checkpointing: a layer keeps only its input, and runs again for the backward pass."""

from typing import Any

from multihead.engine import paddle


def recomputed(layer: paddle.nn.Layer, states: paddle.Tensor, *others: Any, **options: Any) -> paddle.Tensor:
    """Calls a layer, which must take its randomness from seeds among its arguments."""

    def run(given: paddle.Tensor) -> paddle.Tensor:
        return layer(given, *others, **options)

    if not paddle.is_grad_enabled() or all(tensor.stop_gradient for tensor in (states, *layer.parameters())):
        return run(states)
    if states.stop_gradient:
        # Paddle goes back into a layer only for an input that needs a gradient, which frozen layers do not give.
        states = states.detach()
        states.stop_gradient = False
    return paddle.distributed.fleet.utils.recompute(run, states, preserve_rng_state=False)
