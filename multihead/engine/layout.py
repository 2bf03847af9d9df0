"""Where each sequence lies among a batch's packed tokens."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multihead.core.batch import Tokens
from multihead.engine import paddle
from multihead.engine.arrays import tensor_of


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
    host_offsets: np.ndarray | None
    given_grid: Grid | None = None

    @classmethod
    def of(cls, tokens: Tokens) -> "Layout":
        offsets = np.array(tokens.offsets, np.int64)
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        ids, segments, places, bounds, starts = (
            tensor_of(np.asarray(array, np.int64))
            for array in (tokens.token_ids, tokens.segment_ids, positions, offsets, offsets[:-1])
        )
        return cls(ids, segments, places, bounds, starts, offsets)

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
        assert self.host_offsets is not None
        lengths = np.diff(self.host_offsets)
        return Grid.of(tensor_of((np.arange(lengths.max(initial=0)) < lengths[:, None]).astype(np.int64)))
