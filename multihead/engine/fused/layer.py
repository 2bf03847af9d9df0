"""One encoder layer, forward and backward, as a single node of the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from multihead.engine.backend import LayerSettings, LayerWeights, dropout_seeds
from multihead.engine.fused.autograd import Backward, Gradients
from multihead.engine.fused.ops import Attention, Dropout, NormCache, Ops, Tensor

INPUTS = ("states", *(field.name for field in fields(LayerWeights)))


def encoder_layer(
    ops: Ops,
    offsets: np.ndarray,
    settings: LayerSettings,
    seed: int | None,
    first_only: bool,
    inputs: Sequence[Tensor],
    needs: Sequence[bool],
    adapted: Sequence[str] = (),
) -> tuple[Tensor, Backward]:
    """`inputs` and `needs` are in the order of `INPUTS`, and then of the two factors of each `adapted` matrix."""
    states, w, eps = inputs[0], LayerWeights(*inputs[1 : len(INPUTS)]), settings.norm_eps
    names = (*INPUTS, *(f"{name}_{side}" for name in adapted for side in ("left", "right")))
    given = dict(zip(names, inputs, strict=True))
    rates = (settings.attention_dropout, settings.output_dropout, settings.hidden_dropout)
    on_probs, on_out, on_down = map(Dropout.of, rates, dropout_seeds(seed))
    spec = Attention(offsets, settings.heads, on_probs, first_only=first_only)
    starts = offsets[:-1] if first_only else None

    with ops.pool.batched():
        if adapted:
            w = replace(w, **{n: ops.product(given[f"{n}_left"], given[f"{n}_right"], given[n]) for n in adapted})
        residual = states if starts is None else ops.look_up(states, starts)
        qkv = ops.product(states, w.qkv, w.qkv_bias)
        mixed = ops.attend(qkv, spec)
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

    @ops.pool.batched()
    def backward(grad: Tensor) -> Gradients:
        found = _Gradients(ops, given, needs)
        grad_middle, grad = found.norm("output", grad, second_norm)
        found.dense("down", wide, grad)
        grad = ops.product(grad, w.down, transposed=True, times=slopes)
        found.dense("up", middle, grad)
        grad_residual, grad = found.norm("attention", ops.product(grad, w.up, grad_middle, transposed=True), first_norm)
        found.dense("out", mixed, grad)
        if found.needs_any("states", "qkv", "qkv_bias", "qkv_left", "qkv_right"):
            grad = ops.attend_backward(ops.product(grad, w.out, transposed=True), qkv, spec)
            found.dense("qkv", states, grad)
        if found.needs_any("states"):
            whole = ops.product(grad, w.qkv, grad_residual if starts is None else None, transposed=True)
            found.grads["states"] = whole if starts is None else ops.add_rows(whole, grad_residual, starts)
        return [found.grads.get(name) for name in names]

    return out, backward


class _Gradients:
    """Works out the gradients of those weights that need one."""

    def __init__(self, ops: Ops, given: Mapping[str, Tensor], needs: Sequence[bool]) -> None:
        self.ops, self.given = ops, given
        self.needs = dict(zip(given, needs, strict=True))
        self.grads: dict[str, Tensor | None] = {}

    def needs_any(self, *names: str) -> bool:
        return any(self.needs.get(name) for name in names)

    def dense(self, name: str, x: Tensor, grad: Tensor) -> None:
        bias = f"{name}_bias"
        if self.needs[name]:
            self.grads[name], self.grads[bias] = self.ops.weight_gradient(x, grad, bias=self.needs[bias])
        elif self.needs[bias]:
            self.grads[bias] = self.ops.column_sums(grad)
        # Through the thin matrices, so that an adapter never costs a gradient of its whole matrix.
        left, right = f"{name}_left", f"{name}_right"
        if self.needs_any(left):
            thin = self.ops.product(grad, self.given[right], transposed=True)
            self.grads[left] = self.ops.weight_gradient(x, thin, bias=False)[0]
        if self.needs_any(right):
            self.grads[right] = self.ops.weight_gradient(self.ops.product(x, self.given[left]), grad, bias=False)[0]

    def norm(self, name: str, grad: Tensor, normed: NormCache) -> tuple[Tensor, Tensor]:
        """Returns the gradients of the residual, and of what was added to it."""
        for part, factors in ((f"{name}_gain", normed.normalized), (f"{name}_shift", None)):
            if self.needs[part]:
                self.grads[part] = self.ops.column_sums(grad, factors)
        return self.ops.norm_backward(grad, self.given[f"{name}_gain"], normed)
