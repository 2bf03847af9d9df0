"""The kernels as functions of tensors, outside autograd. Every tensor is contiguous float32 on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from multihead.engine import paddle, randomness
from multihead.engine.fused import pages
from multihead.engine.fused.build import Kernel
from multihead.engine.fused.kernels import attention, products, rotary, rows, tables, update
from multihead.engine.fused.team import Team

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

    @cached_property
    def longest(self) -> int:
        return int((self.offsets[1:] - self.offsets[:-1]).max())


@dataclass(frozen=True)
class Normed:
    """What LayerNorm's backward pass needs. `numbers` numbers the rows for dropout, if they do not count from 0."""

    normalized: Tensor
    inverse_stds: np.ndarray
    dropout: Dropout
    numbers: np.ndarray | None


def empty(*shape: int) -> Tensor:
    # `paddle.empty` spends longer on its arguments than a small kernel takes.
    return paddle._C_ops.empty(shape, paddle.float32, _CPU)


def tasks_of(size: int, each: int) -> int:
    return -(-size // each)


class Ops:
    """With `own_products` the large matrix products are the kernels' too, and without it they are Paddle's."""

    def __init__(self, team: Team, own_products: bool) -> None:
        self.team, self.run, self.own_products = team, team.run, own_products
        self._pool = pages.Pool()

    def product(
        self,
        left: Tensor,
        right: Tensor,
        plus: Tensor | None = None,
        *,
        turned: bool = False,
        times: Tensor | None = None,
    ) -> Tensor:
        """(left @ right + plus) * times, with right.T if `turned`. `plus` is one row, or a whole matrix."""
        out = (self._own_product if self.own_products else self._paddles_product)(left, right, plus, turned)
        return out if times is None else self.times(out, times, overwrite=True)

    def _paddles_product(self, left: Tensor, right: Tensor, plus: Tensor | None, turned: bool) -> Tensor:
        self.team.finish()
        out = paddle.matmul(left, right, transpose_y=turned)
        return out if plus is None else out.add_(plus)

    def _own_product(self, left: Tensor, right: Tensor, plus: Tensor | None, turned: bool) -> Tensor:
        (height, depth), width = left.shape, right.shape[0 if turned else 1]
        out, across = empty(height, width), tasks_of(width, products.BLOCK_COLUMNS)
        # Each block of rows packs the right matrix again, so there are only as many as keep all threads busy.
        down = max(tasks_of(height, 768), min(tasks_of(2 * self.team.threads, across), tasks_of(height, 48)))
        block = tasks_of(height, down * products.TILE_ROWS) * products.TILE_ROWS
        stride = width if plus is not None and plus.ndim == 2 else 0
        arguments = (out, plus, stride, left, right, turned, height, width, depth, block)
        scratch = products.BLOCK_COLUMNS * products.BLOCK_DEPTH
        self.run(products.product, across * tasks_of(height, block), *arguments, scratch=scratch)
        return out

    def weight_gradient(self, x: Tensor, grad: Tensor, *, bias: bool) -> tuple[Tensor, Tensor | None]:
        """x.T @ grad, and with `bias` the sum of grad's rows."""
        sums = self.column_sums(grad) if bias else None
        if not self.own_products:
            self.team.finish()
            return paddle.matmul(x, grad, transpose_x=True), sums
        height, width = x.shape
        turned = empty(width, height)
        self.run(products.transpose, tasks_of(width, products.STRIP), turned, x, height, width)
        return self._own_product(turned, grad, None, False), sums

    def column_sums(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        height, width = x.shape
        out = empty(width)
        self.run(rows.column_sums, tasks_of(width, rows.COLUMNS), out, x, factors, height, width)
        return out

    def attend(self, qkv: Tensor, how: Attention) -> Tensor:
        tokens, wide = qkv.shape
        out = empty(len(how.offsets) - 1 if how.first_only else tokens, wide // 3)
        self._attention(attention.attend, how, out, qkv)
        return out

    def attend_backward(self, grad: Tensor, qkv: Tensor, how: Attention) -> Tensor:
        out = empty(*qkv.shape)
        self._attention(attention.attend_backward, how, out, grad, qkv)
        return out

    def _attention(self, kernel: Kernel, how: Attention, *tensors: Tensor) -> None:
        size, longest = tensors[-1].shape[1] // (3 * how.heads), how.longest
        window = longest if how.window is None else min(how.window, longest)
        arguments = (*tensors, how.offsets, how.heads, size, window, how.first_only, *how.dropout)
        self.run(kernel, (len(how.offsets) - 1) * how.heads, *arguments, scratch=attention.scratch_size(longest, size))

    def activate(self, x: Tensor, name: str, *, slopes: bool, overwrite: bool) -> tuple[Tensor, Tensor | None]:
        """The activation, and its derivative if that is asked for."""
        out, size = x if overwrite else empty(*x.shape), math.prod(x.shape)
        derivative = empty(*x.shape) if slopes else None
        self.run(rows.activate, tasks_of(size, rows.ELEMENTS), out, derivative, x, size, rows.ACTIVATIONS[name])
        return out, derivative

    def gated(self, x: Tensor, name: str, grad: Tensor | None = None) -> Tensor:
        """The activation of x's left half times its right half, or given that one's gradient, x's."""
        height, width = x.shape[0], x.shape[1] // 2
        out = empty(height, width if grad is None else 2 * width)
        self.run(rows.gated, tasks_of(height, rows.ROWS), out, x, grad, height, width, rows.ACTIVATIONS[name])
        return out

    def rotate(self, qkv: Tensor, cos: Tensor, sin: Tensor, *, back: bool = False) -> Tensor:
        (height, wide), out = qkv.shape, empty(*qkv.shape)
        arguments = (out, qkv, cos, sin, height, wide // 3, cos.shape[-1], -1.0 if back else 1.0)
        self.run(rotary.rotate, tasks_of(height, rows.ROWS), *arguments)
        return out

    def times(self, a: Tensor, b: Tensor, *, overwrite: bool) -> Tensor:
        out, size = a if overwrite else empty(*a.shape), math.prod(a.shape)
        self.run(rows.times, tasks_of(size, rows.ELEMENTS), out, a, b, size)
        return out

    def drop(self, x: Tensor, dropout: Dropout) -> Tensor:
        out, height, width = empty(*x.shape), math.prod(x.shape[:-1]), x.shape[-1]
        self.run(rows.drop, tasks_of(height, rows.ROWS), out, x, height, width, *dropout)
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
    ) -> tuple[Tensor, Normed]:
        """LayerNorm(residual + dropout(x)). If there is a residual, x is overwritten."""
        height, width = x.shape
        out, normalized = empty(height, width), empty(height, width) if residual is None else x
        stds = np.empty(height, np.float32)
        arguments = (out, normalized, stds, x, residual, gain, shift, numbers, height, width, eps, *dropout)
        self.run(rows.norm, tasks_of(height, rows.ROWS), *arguments)
        return out, Normed(normalized, stds, dropout, numbers)

    def norm_backward(self, grad: Tensor, gain: Tensor, normed: Normed) -> tuple[Tensor, Tensor]:
        """The gradients of the residual and of x. Without dropout they are one tensor."""
        height, width = grad.shape
        grad_sum = empty(height, width)
        grad_x = empty(height, width) if normed.dropout.threshold else grad_sum
        arguments = (grad_sum, grad_x, grad, normed.normalized, normed.inverse_stds, gain, normed.numbers)
        self.run(rows.norm_backward, tasks_of(height, rows.ROWS), *arguments, height, width, *normed.dropout)
        return grad_sum, grad_x

    def look_up(self, table: Tensor, ids: np.ndarray) -> Tensor:
        count, width = len(ids), table.shape[1]
        out = empty(count, width)
        self.run(tables.look_up, tasks_of(count, tables.IDS), out, table, ids, count, width)
        return out

    def table_gradient(self, grad: Tensor, ids: np.ndarray, shape: Sequence[int]) -> Tensor:
        """A tensor of its own, though its memory may be that of an earlier one that nothing holds any longer."""
        if pages.worth_it(shape):
            out, size = self._pool.take(shape), math.prod(shape)
            self.run(tables.clear, tasks_of(size, tables.ELEMENTS), out, size)
        else:
            out = paddle._C_ops.full(shape, 0.0, paddle.float32, _CPU)
        return self.add_rows(out, grad, ids)

    def add_rows(self, table: Tensor, x: Tensor, ids: np.ndarray) -> Tensor:
        """Adds each row of x to the table's row of that id, in place."""
        width = table.shape[1]
        self.run(tables.add_rows, tasks_of(width, tables.COLUMNS), table, x, ids, len(ids), width)
        return table

    def squared_norm(self, tensors: Sequence[Tensor]) -> float:
        sizes = [math.prod(x.shape) for x in tensors]
        counts = [tasks_of(size, update.ELEMENTS) for size in sizes]
        sums = np.empty(sum(counts))
        with self.team.in_one_go():
            for x, size, count, end in zip(tensors, sizes, counts, accumulate(counts), strict=True):
                self.run(update.squares, count, sums[end - count :], x, size)
        return sum(sums.tolist(), 0.0)

    def adamw(self, tensors: Sequence[Tensor], *numbers: float) -> None:
        size = math.prod(tensors[0].shape)
        self.run(update.adamw, tasks_of(size, update.ELEMENTS), *tensors, size, *numbers)
