"""The fused backend. It hands whatever its kernels were not written for to the reference."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from multihead.engine import paddle, setup
from multihead.engine.backend import Backend, Factors, LayerSettings, LayerWeights, Relative
from multihead.engine.fused import layer, pages, processor
from multihead.engine.fused.autograd import Backward, Gradients, differentiable
from multihead.engine.fused.kernels.rows import ACTIVATIONS
from multihead.engine.fused.ops import Attention, Dropout, Ops, Tensor
from multihead.engine.fused.thread_pool import ThreadPool
from multihead.engine.layout import Layout

# Rows of a large table that never had a gradient decay once in this many updates, by that many updates' worth, as long
# as that moves them by no more than this share. It depends on the step alone, so there is nothing to save or to flush.
_IDLE_PERIOD, _IDLE_ERROR = 8, 2e-5


class FusedBackend(Backend):
    """Each option is chosen to suit the machine, unless it is given.

    `kernel_matmul` has the kernels do the matrix products in place of Paddle's BLAS.
    """

    name = "fused"

    def __init__(self, *, threads: int | None = None, kernel_matmul: bool | None = None) -> None:
        pool = ThreadPool(threads or setup.threads())
        if kernel_matmul is None:
            # The tiles are shaped for the registers of AVX2 and AVX-512. Elsewhere Paddle's BLAS is the safer bet.
            kernel_matmul = processor.has("avx2", "fma") and pool.threads == setup.threads()
        self._ops = Ops(pool, kernel_matmul)
        products = "their own" if kernel_matmul else "Paddle's"
        super().__init__(f"the CPU kernels run here, on {pool.threads} thread(s) with {products} matrix products")

    def encoder_layer(
        self,
        states: Tensor,
        layout: Layout,
        weights: LayerWeights,
        settings: LayerSettings,
        seed: int | None,
        *,
        first_only: bool = False,
    ) -> Tensor:
        tensors = [states, *(getattr(weights, name) for name in layer.INPUTS[1:])]
        offsets = _offsets(layout, states)
        if offsets is None or not _supported(*tensors) or not _is_layer(states, weights, settings):
            return super().encoder_layer(states, layout, weights, settings, seed, first_only=first_only)
        return differentiable(partial(layer.encoder_layer, self._ops, offsets, settings, seed, first_only), *tensors)

    def adapted_layer(
        self,
        states: Tensor,
        layout: Layout,
        weights: LayerWeights,
        factors: Mapping[str, Factors],
        settings: LayerSettings,
        seed: int | None,
        *,
        first_only: bool = False,
    ) -> Tensor:
        tensors = [states, *(getattr(weights, name) for name in layer.INPUTS[1:]), *chain(*factors.values())]
        offsets = _offsets(layout, states)
        if offsets is None or not _supported(*tensors) or not _is_layer(states, weights, settings):
            return super().adapted_layer(states, layout, weights, factors, settings, seed, first_only=first_only)
        forward = partial(layer.encoder_layer, self._ops, offsets, settings, seed, first_only, adapted=list(factors))
        return differentiable(forward, *tensors)

    def after_attention(
        self,
        states: Tensor,
        mixed: Tensor,
        layout: Layout,
        weights: LayerWeights,
        settings: LayerSettings,
        seed: int | None,
        *,
        first_only: bool = False,
    ) -> Tensor:
        # The queries, keys and values take no part here, and must not wait for a gradient.
        weights = replace(weights, qkv=weights.qkv.detach(), qkv_bias=weights.qkv_bias.detach())
        tensors = [mixed, states, *(getattr(weights, name) for name in layer.INPUTS[1:])]
        offsets, fits = _offsets(layout, states), mixed.shape == states.shape
        if offsets is None or not fits or not _supported(*tensors) or not _is_layer(states, weights, settings):
            return super().after_attention(states, mixed, layout, weights, settings, seed, first_only=first_only)
        tensors[0] = paddle.gather(mixed, layout.starts) if first_only else mixed
        return differentiable(partial(layer.after_attention, self._ops, offsets, settings, seed, first_only), *tensors)

    def attention(
        self,
        qkv: Tensor,
        layout: Layout,
        *,
        heads: int,
        dropout: float,
        seed: int | None,
        window: int | None = None,
        relative: Relative | None = None,
    ) -> Tensor:
        offsets = _offsets(layout, qkv)
        fits = offsets is not None and _supported(qkv) and not qkv.shape[1] % (3 * heads) and (window or 0) >= 0
        if offsets is None or not fits or (relative and not _is_within(relative, offsets, heads)):
            return super().attention(
                qkv, layout, heads=heads, dropout=dropout, seed=seed, window=window, relative=relative
            )
        ops, tables = self._ops, _tables(relative)

        def forward(inputs: Sequence[Tensor], needs: Sequence[bool]) -> tuple[Tensor, Backward]:
            given = relative and replace(relative, **dict(zip(tables, inputs[1:], strict=True)))
            spec = Attention(offsets, heads, Dropout.of(dropout, seed), window, relative=given)
            return ops.attend(inputs[0], spec), lambda grad: _needed(ops.attend_backward(grad, inputs[0], spec), needs)

        return differentiable(forward, qkv, *tables.values())

    def dropout(self, x: Tensor, rate: float, seed: int | None) -> Tensor:
        ops, spec = self._ops, Dropout.of(rate, seed)
        if not spec.threshold or not _supported(x):
            return super().dropout(x, rate, seed)
        return differentiable(lambda inputs, _: (ops.drop(inputs[0], spec), lambda grad: [ops.drop(grad, spec)]), x)

    def lookup(self, table: Tensor, ids: Tensor) -> Tensor:
        fit = _supported(table) and table.ndim == 2 and isinstance(ids, paddle.Tensor) and ids.dtype == paddle.int64
        rows = ids.numpy() if fit and ids.ndim == 1 and ids.shape[0] else None
        if rows is None or rows.min() < 0 or rows.max() >= table.shape[0]:
            return super().lookup(table, ids)
        ops, shape, rows = self._ops, table.shape, np.ascontiguousarray(rows)

        def forward(inputs: Sequence[Tensor], _needs: Sequence[bool]) -> tuple[Tensor, Backward]:
            return ops.look_up(inputs[0], rows), lambda grad: [ops.table_gradient(grad, rows, shape)]

        return differentiable(forward, table)

    def norm(self, x: Tensor, norm_layer: paddle.nn.LayerNorm, rate: float, seed: int | None) -> Tensor:
        ops, affine = self._ops, [norm_layer.weight, *([] if norm_layer.bias is None else [norm_layer.bias])]
        if not _supported(x, *affine) or x.ndim != 2 or any(tensor.shape != x.shape[1:] for tensor in affine):
            return super().norm(x, norm_layer, rate, seed)

        def forward(inputs: Sequence[Tensor], needs: Sequence[bool]) -> tuple[Tensor, Backward]:
            x, gain, shift = (*inputs, None)[:3]
            out, normed = ops.norm(x, gain, shift, norm_layer._epsilon)

            def backward(grad: Tensor) -> Gradients:
                pairs = zip(needs[1:], (normed.normalized, None), strict=False)
                sums = [ops.column_sums(grad, factors) if need else None for need, factors in pairs]
                return [ops.norm_backward(grad, gain, normed)[0] if needs[0] else None, *sums]

            return out, backward

        return self.dropout(differentiable(forward, x, *affine), rate, seed)

    def activate(self, x: Tensor, name: str) -> Tensor:
        if name not in ACTIVATIONS or not _supported(x):
            return super().activate(x, name)
        ops = self._ops

        def forward(inputs: Sequence[Tensor], needs: Sequence[bool]) -> tuple[Tensor, Backward]:
            out, slopes = ops.activate(inputs[0], name, slopes=needs[0], overwrite=False)
            return out, lambda grad: [ops.times(grad, slopes, overwrite=False)]

        return differentiable(forward, x)

    def gated(self, x: Tensor, name: str) -> Tensor:
        if name not in ACTIVATIONS or not _supported(x) or x.ndim != 2 or x.shape[1] % 2:
            return super().gated(x, name)
        ops = self._ops

        def forward(inputs: Sequence[Tensor], _needs: Sequence[bool]) -> tuple[Tensor, Backward]:
            return ops.gated(inputs[0], name), lambda grad: [ops.gated(inputs[0], name, grad)]

        return differentiable(forward, x)

    def rotate(self, qkv: Tensor, angles: Tensor) -> Tensor:
        fit = _supported(qkv, angles) and qkv.ndim == angles.ndim == 2 and qkv.shape[0] == angles.shape[0]
        if not fit or qkv.shape[1] % (6 * angles.shape[1]) or not angles.stop_gradient:
            return super().rotate(qkv, angles)
        ops, cos_sin = self._ops, (paddle.cos(angles), paddle.sin(angles))

        def forward(inputs: Sequence[Tensor], _needs: Sequence[bool]) -> tuple[Tensor, Backward]:
            return ops.rotate(inputs[0], *cos_sin), lambda grad: [ops.rotate(grad, *cos_sin, back=True)]

        return differentiable(forward, qkv)

    def squared_norm(self, grads: Sequence[Tensor]) -> float:
        ours: list[Tensor] = []
        others: list[Tensor] = []
        for grad in grads:
            (ours if _supported(grad) and grad.is_contiguous() else others).append(grad)
        return self._ops.squared_norm(ours) + super().squared_norm(others)

    def zeros_like(self, weight: Tensor) -> Tensor:
        if _supported(weight) and pages.is_large(weight.shape):
            return pages.zeros(weight.shape)
        return super().zeros_like(weight)

    def batched_updates(self) -> AbstractContextManager[None]:
        return self._ops.pool.batched()

    def adamw(
        self,
        weight: Tensor,
        grad: Tensor,
        mean: Tensor,
        square: Tensor,
        *,
        lr: float,
        beta1: float,
        beta2: float,
        eps: float,
        weight_decay: float,
        step: int,
        scale: float,
    ) -> None:
        tensors = (weight, grad, mean, square)
        if _supported(*tensors) and all(tensor.is_contiguous() and tensor.shape == weight.shape for tensor in tensors):
            step_size, correction = lr / (1 - beta1**step), 1 / math.sqrt(1 - beta2**step)
            shrink = lr * weight_decay
            period = _IDLE_PERIOD if shrink * _IDLE_PERIOD <= _IDLE_ERROR and pages.is_large(weight.shape) else 1
            self._ops.adamw(tensors, scale, beta1, beta2, eps, 1 - shrink, period, step, step_size, correction)
        else:
            super().adamw(
                *tensors, lr=lr, beta1=beta1, beta2=beta2, eps=eps, weight_decay=weight_decay, step=step, scale=scale
            )


def _supported(*tensors: Tensor | None) -> bool:
    """Whether all are float32 with elements in the CPU's memory, and not stand-ins in a trace."""
    return all(
        isinstance(tensor, paddle.Tensor)
        and (tensor.dtype is paddle.float32 or tensor.dtype == paddle.float32)  # The first is far quicker.
        and tensor.place.is_cpu_place()
        and all(tensor.shape or [0])
        and tensor._is_dense_tensor_hold_allocation()
        for tensor in tensors
    )


def _offsets(layout: Layout, x: Tensor) -> np.ndarray | None:
    """The layout's offsets, if they divide x's rows into sequences. The kernels would trust any."""
    offsets = layout.host_offsets
    if offsets is None or x.ndim != 2 or offsets[0] != 0 or offsets[-1] != x.shape[0]:
        return None
    return np.ascontiguousarray(offsets, np.int64) if (offsets[1:] > offsets[:-1]).all() else None


def _tables(relative: Relative | None) -> dict[str, Tensor]:
    named = {"by_query": relative.by_query, "by_key": relative.by_key} if relative else {}
    return {name: table for name, table in named.items() if table is not None}


def _is_within(relative: Relative, offsets: np.ndarray, heads: int) -> bool:
    """Whether every distance has a column, and every column is in the tables. The kernels would trust any."""
    columns, tables = relative.columns, list(_tables(relative).values())
    shapes = {tuple(table.shape) for table in tables}
    if not _supported(*tables) or len(shapes) != 1 or columns.dtype != np.int64 or not columns.flags.c_contiguous:
        return False
    [(*rows, count)], reaches = shapes, (len(columns) - 1) // 2 >= np.diff(offsets).max() - 1
    return bool(rows == [heads, offsets[-1]] and reaches and 0 <= columns.min() <= columns.max() < count)


def _needed(grads: Sequence[Tensor], needs: Sequence[bool]) -> Gradients:
    return [grad if need else None for grad, need in zip(grads, needs, strict=True)]


def _is_layer(states: Tensor, weights: LayerWeights, settings: LayerSettings) -> bool:
    width, inner = states.shape[1], weights.up.shape[-1]
    shapes = {"qkv": [width, 3 * width], "out": [width, width], "up": [width, inner], "down": [inner, width]}
    shapes |= {"qkv_bias": [3 * width], "up_bias": [inner]}
    fit = all(list(tensor.shape) == shapes.get(name, [width]) for name, tensor in vars(weights).items())
    return fit and width % settings.heads == 0 and settings.activation in ACTIVATIONS
