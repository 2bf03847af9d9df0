"""One encoder layer, forward and backward, as a single node of the graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from multihead.engine import paddle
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
    states, w = inputs[0], LayerWeights(*inputs[1 : len(INPUTS)])
    names = (*INPUTS, *(f"{name}_{side}" for name in adapted for side in ("left", "right")))
    given = dict(zip(names, inputs, strict=True))
    on_probs = Dropout.of(settings.attention_dropout, dropout_seeds(seed)[0])
    spec = Attention(offsets, settings.heads, on_probs, first_only=first_only)
    starts = offsets[:-1] if first_only else None

    with ops.pool.batched():
        if adapted:
            w = replace(w, **{n: ops.product(given[f"{n}_left"], given[f"{n}_right"], given[n]) for n in adapted})
        qkv = ops.product(states, w.qkv, w.qkv_bias)
        out, rest_backward = _rest(ops, states, ops.attend(qkv, spec), w, settings, seed, starts, any(needs))

    @ops.pool.batched()
    def backward(grad: Tensor) -> Gradients:
        found = _Gradients(ops, given, needs)
        grad_residual, grad = rest_backward(found, grad)
        if found.needs_any("states", "qkv", "qkv_bias", "qkv_left", "qkv_right"):
            [grad] = ops.attend_backward(ops.product(grad, w.out, transposed=True), qkv, spec)
            found.dense("qkv", states, grad)
        if found.needs_any("states"):
            whole = ops.product(grad, w.qkv, grad_residual if starts is None else None, transposed=True)
            found.grads["states"] = whole if starts is None else ops.add_rows(whole, grad_residual, starts)
        return [found.grads.get(name) for name in names]

    return out, backward


def after_attention(
    ops: Ops,
    offsets: np.ndarray,
    settings: LayerSettings,
    seed: int | None,
    first_only: bool,
    inputs: Sequence[Tensor],
    needs: Sequence[bool],
) -> tuple[Tensor, Backward]:
    """For a layer with an attention of its own. `inputs` start with what that mixed, in the rows that are asked for."""
    mixed, states, *weights = inputs
    w, names, starts = LayerWeights(*weights), ("mixed", *INPUTS), offsets[:-1] if first_only else None
    with ops.pool.batched():
        out, rest_backward = _rest(ops, states, mixed, w, settings, seed, starts, any(needs))

    @ops.pool.batched()
    def backward(grad: Tensor) -> Gradients:
        found = _Gradients(ops, dict(zip(names, inputs, strict=True)), needs)
        grad_residual, grad = rest_backward(found, grad)
        if found.needs_any("mixed"):
            found.grads["mixed"] = ops.product(grad, w.out, transposed=True)
        if found.needs_any("states"):
            found.grads["states"] = (
                grad_residual if starts is None else ops.add_rows(paddle.zeros_like(states), grad_residual, starts)
            )
        return [found.grads.get(name) for name in names]

    return out, backward


def _rest(
    ops: Ops,
    states: Tensor,
    mixed: Tensor,
    w: LayerWeights,
    settings: LayerSettings,
    seed: int | None,
    starts: np.ndarray | None,
    has_backward: bool,
) -> tuple[Tensor, Callable[["_Gradients", Tensor], tuple[Tensor, Tensor]]]:
    """All that follows attention, in the rows `starts` or in all.

    Its backward pass gives the gradients of the residual, and of the output of the dense layer `out`.
    """
    rates, eps = (settings.output_dropout, settings.hidden_dropout), settings.norm_eps
    on_out, on_down = map(Dropout.of, rates, dropout_seeds(seed)[1:])
    residual = states if starts is None else ops.look_up(states, starts)
    change = ops.product(mixed, w.out, w.out_bias)
    middle, first_norm = ops.norm(
        change, w.attention_gain, w.attention_shift, eps, residual=residual, dropout=on_out, numbers=starts
    )
    wide, slopes = ops.activated_product(middle, w.up, w.up_bias, settings.activation, slopes=has_backward)
    change = ops.product(wide, w.down, w.down_bias)
    out, second_norm = ops.norm(
        change, w.output_gain, w.output_shift, eps, residual=middle, dropout=on_down, numbers=starts
    )

    def backward(found: _Gradients, grad: Tensor) -> tuple[Tensor, Tensor]:
        grad_middle, grad = found.norm("output", grad, second_norm)
        found.dense("down", wide, grad)
        grad = ops.product(grad, w.down, transposed=True, times=slopes)
        found.dense("up", middle, grad)
        grad_residual, grad = found.norm("attention", ops.product(grad, w.up, grad_middle, transposed=True), first_norm)
        found.dense("out", mixed, grad)
        return grad_residual, grad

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
