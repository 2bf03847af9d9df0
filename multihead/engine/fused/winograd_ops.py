"""The ops with Winograd's products in place of the plain ones, where the matrices are large enough to gain."""

import functools
from typing import NamedTuple

from multihead.engine.fused.kernels import winograd
from multihead.engine.fused.kernels.winograd import STEP, TILE_ROWS
from multihead.engine.fused.ops import Ops, Tensor, ceil_div, empty
from multihead.engine.fused.thread_pool import ThreadPool

# With a shorter side, scaling the matrices takes longer than the pairs save.
_LEAST = 128
_MOST_ROWS = 800


class WinogradOps(Ops):
    def __init__(self, pool: ThreadPool) -> None:
        super().__init__(pool, kernel_matmul=True)

    def product(
        self,
        left: Tensor,
        right: Tensor,
        plus: Tensor | None = None,
        *,
        transposed: bool = False,
        times: Tensor | None = None,
    ) -> Tensor:
        (height, depth), width = left.shape, right.shape[0 if transposed else 1]
        if min(height, depth, width) < _LEAST:
            return super().product(left, right, plus, transposed=transposed, times=times)
        stride = width if plus is not None and plus.ndim == 2 else 0
        return self._winograd((left, False), (right, transposed), (plus, stride, times, None), height, width, depth)

    def weight_gradient(self, x: Tensor, grad: Tensor, *, bias: bool) -> tuple[Tensor, Tensor | None]:
        (depth, height), width = x.shape, grad.shape[1]
        if min(height, depth, width) < _LEAST:
            return super().weight_gradient(x, grad, bias=bias)
        sums = empty(width) if bias else None
        return self._winograd((x, True), (grad, False), (None, 0, None, sums), height, width, depth), sums

    def _winograd(self, left: tuple, right: tuple, extras: tuple, height: int, width: int, depth: int) -> Tensor:
        """Each matrix comes with whether it is transposed. `extras` are the kernel's arguments from `start` on."""
        tiling = _tiling(height, width, depth, self.pool.threads)
        out, tiles = empty(height, width), self.pool.shared(tiling.prepared_size)
        self.run(winograd.prepare, tiling.strips, tiles, *left, height, depth, tiling.deep, scratch=tiling.strip_size)
        arguments = (out, *extras, tiles, *right, height, width, depth, tiling.deep, tiling.rows, tiling.columns)
        self.run(winograd.winograd_product, tiling.blocks, *arguments, scratch=tiling.block_size)
        return out


class _Tiling(NamedTuple):
    """How a product is divided into tasks, and the floats that they need. A block is `rows` by `columns`."""

    deep: int
    rows: int
    columns: int
    strips: int
    blocks: int
    prepared_size: int
    strip_size: int
    block_size: int


@functools.lru_cache(64)
def _tiling(height: int, width: int, depth: int, threads: int) -> _Tiling:
    deep = ceil_div(depth, ceil_div(depth, winograd.MOST_DEPTH) * STEP) * STEP
    # Each block of rows packs the right matrix again, so the columns are what is cut finer for more tasks.
    wanted, down = 4 * threads, ceil_div(height, _MOST_ROWS)
    columns = 96 if down * ceil_div(width, 96) >= 2 * wanted else 48
    across = ceil_div(width, columns)
    down = max(down, min(ceil_div(wanted, across), height // 48))
    rows = ceil_div(height, down * TILE_ROWS) * TILE_ROWS
    tasks = ceil_div(height, winograd.STRIP) * ceil_div(depth, deep), across * ceil_div(height, rows)
    sizes = winograd.prepared_size(height, depth, deep), winograd.strip_size(deep), winograd.block_size(columns, deep)
    return _Tiling(deep, rows, columns, *tasks, *sizes)
