"""One encoder layer, forward and backward, as a single node of the graph."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from multihead.engine import paddle
from multihead.engine.fused.autograd import Backward, Gradients
from multihead.engine.fused.ops import Attention, Dropout, Normed, Ops, Tensor
from multihead.engine.layer import LayerSettings, LayerWeights, dropout_seeds

INPUTS = ("states", *(field.name for field in fields(LayerWeights)))


def encoder_layer(
    ops: Ops,
    offsets: np.ndarray,
    settings: LayerSettings,
    seed: int | None,
    first_only: bool,
    inputs: Sequence[Tensor],
    needs: Sequence[bool],
) -> tuple[Tensor, Backward]:
    """`inputs` and `needs` are in the order of `INPUTS`."""
    states, w, eps = inputs[0], LayerWeights(*inputs[1:]), settings.norm_eps
    rates = (settings.attention_dropout, settings.output_dropout, settings.hidden_dropout)
    on_shares, on_out, on_down = map(Dropout.of, rates, dropout_seeds(seed))
    how = Attention(offsets, settings.heads, on_shares, first_only=first_only)
    starts = offsets[:-1] if first_only else None
    residual = states if starts is None else paddle.gather(states, paddle.to_tensor(starts))

    with ops.team.in_one_go():
        qkv = ops.product(states, w.qkv, w.qkv_bias)
        mixed = ops.attend(qkv, how)
        change = ops.product(mixed, w.out, w.out_bias)
        middle, first_norm = ops.norm(
            change, w.attention_gain, w.attention_shift, eps, residual=residual, dropout=on_out, numbers=starts
        )
        wide = ops.product(middle, w.up, w.up_bias)
        wide, slopes = ops.activate(wide, settings.activation, slopes=any(needs), overwrite=True)
        change = ops.product(wide, w.down, w.down_bias)
        out, second_norm = ops.norm(
            change, w.output_gain, w.output_shift, eps, residual=middle, dropout=on_down, numbers=starts
        )

    @ops.team.in_one_go()
    def backward(grad: Tensor) -> Gradients:
        found = _Gradients(ops, w, needs)
        grad_middle, grad = found.norm("output", grad, second_norm)
        found.dense("down", wide, grad)
        grad = ops.product(grad, w.down, turned=True, times=slopes)
        found.dense("up", middle, grad)
        grad_residual, grad = found.norm("attention", ops.product(grad, w.up, grad_middle, turned=True), first_norm)
        found.dense("out", mixed, grad)
        if found.needs_any("states", "qkv", "qkv_bias"):
            grad = ops.attend_backward(ops.product(grad, w.out, turned=True), qkv, how)
            found.dense("qkv", states, grad)
        if found.needs_any("states"):
            if starts is not None:
                ops.team.finish()
                grad_residual = paddle.scatter(paddle.zeros_like(states), paddle.to_tensor(starts), grad_residual)
            found.grads["states"] = ops.product(grad, w.qkv, grad_residual, turned=True)
        return [found.grads.get(name) for name in INPUTS]

    return out, backward


class _Gradients:
    """Works out the gradients of those weights that need one."""

    def __init__(self, ops: Ops, weights: LayerWeights, needs: Sequence[bool]) -> None:
        self.ops, self.weights = ops, weights
        self.needs = dict(zip(INPUTS, needs, strict=True))
        self.grads: dict[str, Tensor | None] = {}

    def needs_any(self, *names: str) -> bool:
        return any(self.needs[name] for name in names)

    def dense(self, name: str, x: Tensor, grad: Tensor) -> None:
        bias = f"{name}_bias"
        if self.needs[name]:
            self.grads[name], self.grads[bias] = self.ops.weight_gradient(x, grad, bias=self.needs[bias])
        elif self.needs[bias]:
            self.grads[bias] = self.ops.column_sums(grad)

    def norm(self, name: str, grad: Tensor, normed: Normed) -> tuple[Tensor, Tensor]:
        """Returns the gradients of the residual, and of what was added to it."""
        for part, factors in ((f"{name}_gain", normed.normalized), (f"{name}_shift", None)):
            if self.needs[part]:
                self.grads[part] = self.ops.column_sums(grad, factors)
        return self.ops.norm_backward(grad, getattr(self.weights, f"{name}_gain"), normed)
