"""The ops with Winograd's products in place of the plain ones, where the matrices are large enough to gain."""

import functools
from typing import NamedTuple

from multihead.engine.fused.kernels import paired
from multihead.engine.fused.kernels.paired_tile import STEP, TILE_ROWS
from multihead.engine.fused.ops import Ops, Tensor, empty, tasks_of
from multihead.engine.fused.team import Team

# With a shorter side, scaling the matrices takes longer than the pairs save.
_LEAST = 128
_MOST_ROWS = 800


class PairedOps(Ops):
    def __init__(self, team: Team) -> None:
        super().__init__(team, own_products=True)

    def product(
        self,
        left: Tensor,
        right: Tensor,
        plus: Tensor | None = None,
        *,
        turned: bool = False,
        times: Tensor | None = None,
    ) -> Tensor:
        (height, depth), width = left.shape, right.shape[0 if turned else 1]
        if min(height, depth, width) < _LEAST:
            return super().product(left, right, plus, turned=turned, times=times)
        stride = width if plus is not None and plus.ndim == 2 else 0
        return self._paired((left, False), (right, turned), (plus, stride, times, None), height, width, depth)

    def weight_gradient(self, x: Tensor, grad: Tensor, *, bias: bool) -> tuple[Tensor, Tensor | None]:
        (depth, height), width = x.shape, grad.shape[1]
        if min(height, depth, width) < _LEAST:
            return super().weight_gradient(x, grad, bias=bias)
        sums = empty(width) if bias else None
        return self._paired((x, True), (grad, False), (None, 0, None, sums), height, width, depth), sums

    def _paired(self, left: tuple, right: tuple, extras: tuple, height: int, width: int, depth: int) -> Tensor:
        """Each matrix comes with whether it is turned. `extras` are the kernel's arguments from `start` on."""
        cuts = _cuts(height, width, depth, self.team.threads)
        out, tiles = empty(height, width), self.team.shared(cuts.prepared_size)
        self.run(paired.prepare, cuts.strips, tiles, *left, height, depth, cuts.deep, scratch=cuts.strip_size)
        arguments = (out, *extras, tiles, *right, height, width, depth, cuts.deep, cuts.rows, cuts.columns)
        self.run(paired.paired_product, cuts.blocks, *arguments, scratch=cuts.block_size)
        return out


class _Cuts(NamedTuple):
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
def _cuts(height: int, width: int, depth: int, threads: int) -> _Cuts:
    deep = tasks_of(depth, tasks_of(depth, paired.MOST_DEPTH) * STEP) * STEP
    # Each block of rows packs the right matrix again, so the columns are what is cut finer for more tasks.
    wanted, down = 4 * threads, tasks_of(height, _MOST_ROWS)
    columns = 96 if down * tasks_of(width, 96) >= 2 * wanted else 48
    across = tasks_of(width, columns)
    down = max(down, min(tasks_of(wanted, across), height // 48))
    rows = tasks_of(height, down * TILE_ROWS) * TILE_ROWS
    tasks = tasks_of(height, paired.STRIP) * tasks_of(depth, deep), across * tasks_of(height, rows)
    sizes = paired.prepared_size(height, depth, deep), paired.strip_size(deep), paired.block_size(columns, deep)
    return _Cuts(deep, rows, columns, *tasks, *sizes)
