"""The embeddings of BERT and its kin."""

from multihead.engine import paddle
from multihead.engine.backend import Backend
from multihead.engine.layer import dense
from multihead.engine.layout import Layout


class Table(paddle.nn.Layer):
    """Rows of zeros, for weights that are set afterwards."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = self.create_parameter([rows, width], default_initializer=paddle.nn.initializer.Constant(0.0))


class Embeddings(paddle.nn.Layer):
    """The normalized sum of a token's word, position, segment and task rows, with the last two optional.

    A sequence's first token takes the row `first_position`, and every token the row `task`. `projected` is the
    width that a dense layer then brings the sum to, if there is one.
    """

    def __init__(
        self,
        width: int,
        *,
        words: int,
        positions: int,
        segments: int,
        norm_eps: float,
        dropout: float,
        first_position: int = 0,
        tasks: int = 0,
        task: int = 0,
        projected: int | None = None,
    ) -> None:
        super().__init__()
        self.first_position, self.task, self.rate = first_position, task, dropout
        self.words = Table(words, width)
        self.positions = Table(positions, width)
        self.segments = Table(segments, width) if segments else None
        self.tasks = Table(tasks, width) if tasks else None
        self.norm = paddle.nn.LayerNorm(width, epsilon=norm_eps)
        self.projection = dense(width, projected) if projected else None

    def forward(self, layout: Layout, backend: Backend, seed: int | None) -> paddle.Tensor:
        states = backend.lookup(self.words.weight, layout.token_ids)
        if self.segments is not None:
            has_types = self.segments.weight.shape[0] > 1
            types = layout.segment_ids if has_types else paddle.zeros_like(layout.segment_ids)
            states = states + backend.lookup(self.segments.weight, types)
        positions = layout.positions + self.first_position if self.first_position else layout.positions
        states = states + backend.lookup(self.positions.weight, positions)
        if self.tasks is not None:
            states = states + backend.lookup(self.tasks.weight, paddle.full_like(layout.token_ids, self.task))
        states = backend.norm(states, self.norm, self.rate, seed)
        return states if self.projection is None else self.projection(states)
