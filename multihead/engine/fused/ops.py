"""The kernels as functions of tensors, outside autograd. Every tensor is contiguous float32 on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from multihead.engine import paddle, randomness
from multihead.engine.backend import Relative
from multihead.engine.fused import pages
from multihead.engine.fused.build import Kernel
from multihead.engine.fused.kernels import attention, products, rows, weights
from multihead.engine.fused.thread_pool import ThreadPool

Tensor: TypeAlias = paddle.Tensor
_CPU = paddle.CPUPlace()


class Dropout(NamedTuple):
    """The last three arguments of each kernel that drops."""

    seed: int = 0
    threshold: int = 0
    scale: float = 1.0

    @classmethod
    def of(cls, rate: float, seed: int | None) -> "Dropout":
        if seed is None or not randomness.threshold(rate):
            return cls()
        return cls(seed, randomness.threshold(rate), 1 / (1 - rate) if rate < 1 else 0.0)


@dataclass(frozen=True)
class Attention:
    offsets: np.ndarray
    heads: int
    dropout: Dropout
    window: int | None = None
    first_only: bool = False
    relative: Relative | None = None

    @property
    def tables(self) -> tuple[Tensor | None, Tensor | None]:
        return (self.relative.by_query, self.relative.by_key) if self.relative else (None, None)

    @cached_property
    def longest(self) -> int:
        return int((self.offsets[1:] - self.offsets[:-1]).max())


@dataclass(frozen=True)
class NormCache:
    """What LayerNorm's backward pass needs. `numbers` numbers the rows for dropout, if they do not count from 0."""

    normalized: Tensor
    inverse_stds: np.ndarray
    dropout: Dropout
    numbers: np.ndarray | None


def empty(*shape: int) -> Tensor:
    # `paddle.empty` spends longer on its arguments than a small kernel takes.
    return paddle._C_ops.empty(shape, paddle.float32, _CPU)


def ceil_div(size: int, each: int) -> int:
    return -(-size // each)


class Ops:
    """With `kernel_matmul` the large matrix products are the kernels' too, and without it they are Paddle's."""

    def __init__(self, pool: ThreadPool, kernel_matmul: bool) -> None:
        self.pool, self.run, self.kernel_matmul = pool, pool.run, kernel_matmul
        self._pages = pages.PagePool()

    def product(
        self,
        left: Tensor,
        right: Tensor,
        plus: Tensor | None = None,
        *,
        transposed: bool = False,
        times: Tensor | None = None,
    ) -> Tensor:
        """(left @ right + plus) * times, with right.T if `transposed`. `plus` is one row, or a whole matrix."""
        if self.kernel_matmul:
            return self._kernel_product(left, right, plus, transposed, slopes=times)
        out = self._paddle_product(left, right, plus, transposed)
        return out if times is None else self.times(out, times, overwrite=True)

    def activated_product(
        self, left: Tensor, right: Tensor, bias: Tensor, name: str, *, slopes: bool
    ) -> tuple[Tensor, Tensor | None]:
        """What `activate` gives for left @ right + bias."""
        if not self.kernel_matmul:
            return self.activate(self._paddle_product(left, right, bias, False), name, slopes=slopes, overwrite=True)
        derivative = empty(left.shape[0], right.shape[1]) if slopes else None
        return self._kernel_product(left, right, bias, False, rows.ACTIVATIONS[name], derivative), derivative

    def _paddle_product(self, left: Tensor, right: Tensor, plus: Tensor | None, transposed: bool) -> Tensor:
        self.pool.flush()
        out = paddle.matmul(left, right, transpose_y=transposed)
        return out if plus is None else out.add_(plus)

    def _kernel_product(
        self,
        left: Tensor,
        right: Tensor,
        plus: Tensor | None,
        transposed: bool,
        kind: int = rows.NO_ACTIVATION,
        slopes: Tensor | None = None,
        sums: Tensor | None = None,
    ) -> Tensor:
        (height, depth), width = left.shape, right.shape[0 if transposed else 1]
        out, across = empty(height, width), ceil_div(width, products.BLOCK_COLUMNS)
        # Each block of rows packs the right matrix again, so there are only as many as keep all threads busy.
        threads = self.pool.threads
        down = max(ceil_div(height, 768), min(ceil_div(2 * threads, across), ceil_div(height, 48)))
        block = ceil_div(height, down * products.TILE_ROWS) * products.TILE_ROWS
        stride = width if plus is not None and plus.ndim == 2 else 0
        arguments = (out, plus, stride, left, right, transposed, kind, slopes, sums, height, width, depth)
        scratch = products.BLOCK_COLUMNS * products.BLOCK_DEPTH
        self.run(products.product, across * ceil_div(height, block), *arguments, block, threads, scratch=scratch)
        return out

    def weight_gradient(self, x: Tensor, grad: Tensor, *, bias: bool) -> tuple[Tensor, Tensor | None]:
        """x.T @ grad, and with `bias` the sum of grad's rows."""
        if not self.kernel_matmul:
            sums = self.column_sums(grad) if bias else None
            self.pool.flush()
            return paddle.matmul(x, grad, transpose_x=True), sums
        (height, width), sums = x.shape, empty(grad.shape[1]) if bias else None
        transposed = empty(width, height)
        self.run(products.transpose, ceil_div(width, products.STRIP), transposed, x, height, width)
        return self._kernel_product(transposed, grad, None, False, sums=sums), sums

    def column_sums(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        height, width = x.shape
        out = empty(width)
        self.run(rows.column_sums, ceil_div(width, rows.COLUMNS), out, x, factors, height, width)
        return out

    def attend(self, qkv: Tensor, spec: Attention) -> Tensor:
        tokens, wide = qkv.shape
        out = empty(len(spec.offsets) - 1 if spec.first_only else tokens, wide // 3)
        self._attention(attention.attend, spec, out, qkv)
        return out

    def attend_backward(self, grad: Tensor, qkv: Tensor, spec: Attention) -> list[Tensor]:
        """The gradient of `qkv`, and then those of the tables that `spec.relative` has."""
        out, tables = empty(*qkv.shape), [None if table is None else paddle.zeros_like(table) for table in spec.tables]
        self._attention(attention.attend_backward, spec, out, *tables, grad, qkv)
        return [out, *(table for table in tables if table is not None)]

    def _attention(self, kernel: Kernel, spec: Attention, *tensors: Tensor | None) -> None:
        (tokens, wide), longest = tensors[-1].shape, spec.longest  # type: ignore[union-attr]
        size, window = wide // (3 * spec.heads), longest if spec.window is None else min(spec.window, longest)
        columns = None if spec.relative is None else spec.relative.columns
        count = next((table.shape[-1] for table in spec.tables if table is not None), 0)
        relative = (*spec.tables, columns, tokens, count, 0 if columns is None else len(columns) // 2)
        arguments = (*tensors, *relative, spec.offsets, spec.heads, size, window, spec.first_only, *spec.dropout)
        self.run(
            kernel, (len(spec.offsets) - 1) * spec.heads, *arguments, scratch=attention.scratch_size(longest, size)
        )

    def activate(self, x: Tensor, name: str, *, slopes: bool, overwrite: bool) -> tuple[Tensor, Tensor | None]:
        """The activation, and its derivative if that is asked for."""
        out, size = x if overwrite else empty(*x.shape), math.prod(x.shape)
        derivative = empty(*x.shape) if slopes else None
        self.run(rows.activate, ceil_div(size, rows.ELEMENTS), out, derivative, x, size, rows.ACTIVATIONS[name])
        return out, derivative

    def gated(self, x: Tensor, name: str, grad: Tensor | None = None) -> Tensor:
        """The activation of x's left half times its right half, or given that one's gradient, x's."""
        height, width = x.shape[0], x.shape[1] // 2
        out = empty(height, width if grad is None else 2 * width)
        self.run(rows.gated, ceil_div(height, rows.ROWS), out, x, grad, height, width, rows.ACTIVATIONS[name])
        return out

    def rotate(self, qkv: Tensor, cos: Tensor, sin: Tensor, *, back: bool = False) -> Tensor:
        (height, wide), out = qkv.shape, empty(*qkv.shape)
        arguments = (out, qkv, cos, sin, height, wide // 3, cos.shape[-1], -1.0 if back else 1.0)
        self.run(rows.rotate, ceil_div(height, rows.ROWS), *arguments)
        return out

    def times(self, a: Tensor, b: Tensor, *, overwrite: bool) -> Tensor:
        out, size = a if overwrite else empty(*a.shape), math.prod(a.shape)
        self.run(rows.times, ceil_div(size, rows.ELEMENTS), out, a, b, size)
        return out

    def drop(self, x: Tensor, dropout: Dropout) -> Tensor:
        out, height, width = empty(*x.shape), math.prod(x.shape[:-1]), x.shape[-1]
        self.run(rows.drop, ceil_div(height, rows.ROWS), out, x, height, width, *dropout)
        return out

    def norm(
        self,
        x: Tensor,
        gain: Tensor,
        shift: Tensor | None,
        eps: float,
        *,
        residual: Tensor | None = None,
        dropout: Dropout = Dropout(),  # noqa: B008
        numbers: np.ndarray | None = None,
    ) -> tuple[Tensor, NormCache]:
        """LayerNorm(residual + dropout(x)). If there is a residual, x is overwritten."""
        height, width = x.shape
        out, normalized = empty(height, width), empty(height, width) if residual is None else x
        stds = np.empty(height, np.float32)
        arguments = (out, normalized, stds, x, residual, gain, shift, numbers, height, width, eps, *dropout)
        self.run(rows.norm, ceil_div(height, rows.ROWS), *arguments)
        return out, NormCache(normalized, stds, dropout, numbers)

    def norm_backward(self, grad: Tensor, gain: Tensor, normed: NormCache) -> tuple[Tensor, Tensor]:
        """The gradients of the residual and of x. Without dropout they are one tensor."""
        height, width = grad.shape
        grad_sum = empty(height, width)
        grad_x = empty(height, width) if normed.dropout.threshold else grad_sum
        arguments = (grad_sum, grad_x, grad, normed.normalized, normed.inverse_stds, gain, normed.numbers)
        self.run(rows.norm_backward, ceil_div(height, rows.ROWS), *arguments, height, width, *normed.dropout)
        return grad_sum, grad_x

    def look_up(self, table: Tensor, ids: np.ndarray) -> Tensor:
        count, width = len(ids), table.shape[1]
        out = empty(count, width)
        self.run(weights.look_up, ceil_div(count, weights.IDS), out, table, ids, count, width)
        return out

    def table_gradient(self, grad: Tensor, ids: np.ndarray, shape: Sequence[int]) -> Tensor:
        """A tensor of its own, though its memory may be that of an earlier one that nothing holds any longer."""
        if pages.is_large(shape):
            out, size = self._pages.take(shape), math.prod(shape)
            self.run(weights.clear, ceil_div(size, weights.ELEMENTS), out, size)
        else:
            out = paddle._C_ops.full(shape, 0.0, paddle.float32, _CPU)
        return self.add_rows(out, grad, ids)

    def add_rows(self, table: Tensor, x: Tensor, ids: np.ndarray) -> Tensor:
        """Adds each row of x to the table's row of that id, in place."""
        width = table.shape[1]
        self.run(weights.add_rows, ceil_div(width, weights.COLUMNS), table, x, ids, len(ids), width)
        return table

    def squared_norm(self, tensors: Sequence[Tensor]) -> float:
        sizes = [math.prod(x.shape) for x in tensors]
        counts = [ceil_div(size, weights.ELEMENTS) for size in sizes]
        sums = np.empty(sum(counts))
        with self.pool.batched():
            for x, size, count, end in zip(tensors, sizes, counts, accumulate(counts), strict=True):
                self.run(weights.squares, count, sums[end - count :], x, size)
        return sum(sums.tolist(), 0.0)

    def adamw(self, tensors: Sequence[Tensor], *numbers: float) -> None:
        size = math.prod(tensors[0].shape)
        self.run(weights.adamw, ceil_div(size, weights.ELEMENTS), *tensors, size, *numbers)
