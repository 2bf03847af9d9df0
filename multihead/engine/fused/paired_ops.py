"""The ops with Winograd's products in place of the plain ones, where the matrices are large enough to gain."""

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
        pieces = tasks_of(depth, paired.MOST_DEPTH)
        deep = tasks_of(depth, pieces * STEP) * STEP
        out, tiles = empty(height, width), self.team.shared(paired.prepared_size(height, depth, deep))
        strips = tasks_of(height, paired.STRIP) * tasks_of(depth, deep)
        self.run(paired.prepare, strips, tiles, *left, height, depth, deep, scratch=paired.strip_size(deep))
        # Each block of rows packs the right matrix again, so the columns are what is cut finer for more tasks.
        wanted, down = 4 * self.team.threads, tasks_of(height, _MOST_ROWS)
        columns = 96 if down * tasks_of(width, 96) >= 2 * wanted else 48
        across = tasks_of(width, columns)
        down = max(down, min(tasks_of(wanted, across), height // 48))
        rows = tasks_of(height, down * TILE_ROWS) * TILE_ROWS
        arguments = (out, *extras, tiles, *right, height, width, depth, deep, rows, columns)
        scratch = paired.block_size(columns, deep)
        self.run(paired.paired_product, across * tasks_of(height, rows), *arguments, scratch=scratch)
        return out
