"""The kernels as functions of tensors, outside autograd. Every tensor is contiguous float32 on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from multihead.engine import paddle, randomness
from multihead.engine.fused.build import Kernel
from multihead.engine.fused.kernels import attention, products, rows, update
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


@dataclass(frozen=True)
class Normed:
    """What LayerNorm's backward pass needs. `numbers` numbers the rows for dropout, if they do not count from 0."""

    normalized: Tensor
    inverse_stds: np.ndarray
    dropout: Dropout
    numbers: np.ndarray | None


def _empty(*shape: int) -> Tensor:
    # `paddle.empty` spends longer on its arguments than a small kernel takes.
    return paddle._C_ops.empty(shape, paddle.float32, _CPU)


def _tasks(size: int, each: int) -> int:
    return -(-size // each)


class Ops:
    """With `own_products` the large matrix products are the kernels' too, and without it they are Paddle's."""

    def __init__(self, team: Team, own_products: bool) -> None:
        self.team, self.run, self.own_products = team, team.run, own_products

    def product(self, left: Tensor, right: Tensor, plus: Tensor | None = None, *, turned: bool = False) -> Tensor:
        """left @ right + plus, or with `turned` left @ right.T + plus. `plus` is one row, or a whole matrix."""
        if not self.own_products:
            self.team.finish()
            out = paddle.matmul(left, right, transpose_y=turned)
            return out if plus is None else out.add_(plus)
        (height, depth), width = left.shape, right.shape[0 if turned else 1]
        out, across = _empty(height, width), _tasks(width, products.BLOCK_COLUMNS)
        # Each block of rows packs the right matrix again, so there are only as many as keep all threads busy.
        down = max(_tasks(height, 768), min(_tasks(2 * self.team.threads, across), _tasks(height, 48)))
        block = _tasks(height, down * products.TILE_ROWS) * products.TILE_ROWS
        stride = width if plus is not None and plus.ndim == 2 else 0
        arguments = (out, plus, stride, left, right, turned, height, width, depth, block)
        scratch = products.BLOCK_COLUMNS * products.BLOCK_DEPTH
        self.run(products.product, across * _tasks(height, block), *arguments, scratch=scratch)
        return out

    def weight_gradient(self, x: Tensor, grad: Tensor) -> Tensor:
        """x.T @ grad."""
        if not self.own_products:
            self.team.finish()
            return paddle.matmul(x, grad, transpose_x=True)
        height, width = x.shape
        turned = _empty(width, height)
        self.run(products.transpose, _tasks(width, products.STRIP), turned, x, height, width)
        return self.product(turned, grad)

    def column_sums(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        height, width = x.shape
        out = _empty(width)
        self.run(rows.column_sums, _tasks(width, rows.COLUMNS), out, x, factors, height, width)
        return out

    def attend(self, qkv: Tensor, how: Attention) -> Tensor:
        tokens, wide = qkv.shape
        out = _empty(len(how.offsets) - 1 if how.first_only else tokens, wide // 3)
        self._attention(attention.attend, how, out, qkv)
        return out

    def attend_backward(self, grad: Tensor, qkv: Tensor, how: Attention) -> Tensor:
        out = _empty(*qkv.shape)
        self._attention(attention.attend_backward, how, out, grad, qkv)
        return out

    def _attention(self, kernel: Kernel, how: Attention, *tensors: Tensor) -> None:
        size, longest = tensors[-1].shape[1] // (3 * how.heads), int(np.diff(how.offsets).max())
        window = longest if how.window is None else min(how.window, longest)
        arguments = (*tensors, how.offsets, how.heads, size, window, how.first_only, *how.dropout)
        self.run(kernel, (len(how.offsets) - 1) * how.heads, *arguments, scratch=attention.scratch_size(longest, size))

    def activate(self, x: Tensor, name: str, *, slopes: bool, overwrite: bool) -> tuple[Tensor, Tensor | None]:
        """The activation, and its derivative if that is asked for."""
        out, size = x if overwrite else _empty(*x.shape), math.prod(x.shape)
        derivative = _empty(*x.shape) if slopes else None
        self.run(rows.activate, _tasks(size, rows.ELEMENTS), out, derivative, x, size, rows.ACTIVATIONS[name])
        return out, derivative

    def times(self, a: Tensor, b: Tensor, *, overwrite: bool) -> Tensor:
        out, size = a if overwrite else _empty(*a.shape), math.prod(a.shape)
        self.run(rows.times, _tasks(size, rows.ELEMENTS), out, a, b, size)
        return out

    def drop(self, x: Tensor, dropout: Dropout) -> Tensor:
        out, height, width = _empty(*x.shape), math.prod(x.shape[:-1]), x.shape[-1]
        self.run(rows.drop, _tasks(height, rows.ROWS), out, x, height, width, *dropout)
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
        out, normalized = _empty(height, width), _empty(height, width) if residual is None else x
        stds = np.empty(height, np.float32)
        arguments = (out, normalized, stds, x, residual, gain, shift, numbers, height, width, eps, *dropout)
        self.run(rows.norm, _tasks(height, rows.ROWS), *arguments)
        return out, Normed(normalized, stds, dropout, numbers)

    def norm_backward(self, grad: Tensor, gain: Tensor, normed: Normed) -> tuple[Tensor, Tensor]:
        """The gradients of the residual and of x. Without dropout they are one tensor."""
        height, width = grad.shape
        grad_sum = _empty(height, width)
        grad_x = _empty(height, width) if normed.dropout.threshold else grad_sum
        arguments = (grad_sum, grad_x, grad, normed.normalized, normed.inverse_stds, gain, normed.numbers)
        self.run(rows.norm_backward, _tasks(height, rows.ROWS), *arguments, height, width, *normed.dropout)
        return grad_sum, grad_x

    def squared_norm(self, tensors: Sequence[Tensor]) -> float:
        sizes = [math.prod(x.shape) for x in tensors]
        counts = [_tasks(size, update.ELEMENTS) for size in sizes]
        sums = np.empty(sum(counts))
        with self.team.in_one_go():
            for x, size, count, end in zip(tensors, sizes, counts, accumulate(counts), strict=True):
                self.run(update.squares, count, sums[end - count :], x, size)
        return sum(sums.tolist(), 0.0)

    def adamw(self, tensors: Sequence[Tensor], *numbers: float) -> None:
        size = math.prod(tensors[0].shape)
        self.run(update.adamw, _tasks(size, update.ELEMENTS), *tensors, size, *numbers)
