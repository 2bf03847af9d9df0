"""Where each sequence lies among a batch's packed tokens."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from multihead.core.batch import Tokens
from multihead.engine import paddle
from multihead.engine.arrays import ON_HOST, upload


@dataclass(frozen=True, eq=False)
class Grid:
    """The tokens as right-padded rows.

    `tokens` [batch, length] is the token in each cell, and padding repeats its row's last. `real` is 1 in the cells
    that are not padding. `cells` [tokens] is each token's cell in the flattened grid. All are int64.
    """

    tokens: paddle.Tensor
    real: paddle.Tensor
    cells: paddle.Tensor

    @classmethod
    def of(cls, real: paddle.Tensor) -> "Grid":
        lengths = real.sum(axis=1)
        before = (paddle.cumsum(lengths, axis=0) - lengths).unsqueeze(1)
        return cls(before + paddle.cumsum(real, axis=1) - 1, real, paddle.nonzero(real.reshape([-1])).reshape([-1]))


@dataclass(frozen=True, eq=False)
class Layout:
    """`token_ids`, `segment_ids` and `positions` are [tokens], `offsets` [batch + 1] and `starts` [batch]; all int64.

    `host_offsets` is `offsets` in numpy. It is None in a layout made from padded tensors, whose sizes may be unknown.
    """

    token_ids: paddle.Tensor
    segment_ids: paddle.Tensor
    positions: paddle.Tensor
    offsets: paddle.Tensor
    starts: paddle.Tensor
    host_offsets: np.ndarray | None = field(metadata=ON_HOST)
    given_grid: Grid | None = None

    @classmethod
    def of(cls, tokens: Tokens) -> "Layout":
        return upload(cls.on_host(tokens))

    @classmethod
    def on_host(cls, tokens: Tokens) -> "Layout":
        """With arrays in place of the tensors, to be uploaded together with others."""
        ids, segments = (np.asarray(array, np.int64) for array in (tokens.token_ids, tokens.segment_ids))
        offsets = np.array(tokens.offsets, np.int64)
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        return cls(ids, segments, positions, offsets, offsets[:-1], offsets)

    @classmethod
    def of_padded(
        cls, input_ids: paddle.Tensor, attention_mask: paddle.Tensor, token_type_ids: paddle.Tensor
    ) -> "Layout":
        """From right-padded [batch, length] tensors, in ops that can be traced with both sizes unknown."""
        real = attention_mask.astype("int64")
        grid = Grid.of(real)
        ids, segments, positions = (
            paddle.gather(padded.astype("int64").reshape([-1]), grid.cells)
            for padded in (input_ids, token_type_ids, paddle.cumsum(real, axis=1) - 1)
        )
        lengths = real.sum(axis=1)
        ends = paddle.cumsum(lengths, axis=0)
        offsets = paddle.concat([paddle.zeros([1], "int64"), ends])
        return cls(ids, segments, positions, offsets, ends - lengths, None, grid)

    @cached_property
    def grid(self) -> Grid:
        if self.given_grid is not None:
            return self.given_grid
        ends = self.offsets[1:].unsqueeze(1)
        places = self.starts.unsqueeze(1) + paddle.arange(self.longest)
        rows = paddle.cumsum((self.positions == 0).astype("int64"), axis=0) - 1
        cells = rows * self.longest + self.positions
        return Grid(paddle.minimum(places, ends - 1), (places < ends).astype("int64"), cells)

    @cached_property
    def longest(self) -> int:
        """The number of tokens in the longest sequence."""
        assert self.host_offsets is not None
        return int(np.diff(self.host_offsets).max(initial=0))

    @cached_property
    def offsets_int32(self) -> paddle.Tensor:
        return self.offsets.astype("int32")

    @cached_property
    def window_masks(self) -> dict[int, paddle.Tensor]:
        """By window: what a backend has worked out for one layer, and keeps for the next."""
        return {}
