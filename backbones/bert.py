"""BERT, and the base of every encoder that differs from it only in its hyperparameters and its embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from multihead.backbones.base import Backbone
from multihead.backbones.checkpoints.names import BERT, Names
from multihead.backbones.checkpoints.sources import Depth, require, setting
from multihead.core.encoder import EncoderInfo
from multihead.core.options import Count, NonNegative, Positive, Rate, Whole
from multihead.engine import paddle
from multihead.engine.backend import Backend
from multihead.engine.layer import EncoderLayer, Table, dense
from multihead.engine.layout import Layout
from multihead.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Hyperparameters:
    """`depth` counts the layers that run and `distinct` those with weights of their own, if they are fewer.

    `embedding_width` is given only if the embeddings are projected to `width`. Dropout falls on the embeddings, on
    the attention weights, after attention's output and after the feed-forward block.
    """

    words: int
    positions: int
    segments: int
    width: int
    inner: int
    heads: int
    depth: int
    activation: str
    norm_eps: float
    embedding_dropout: float
    attention_dropout: float
    output_dropout: float
    hidden_dropout: float
    first_position: int = 0
    tasks: int = 0
    task: int = 0
    embedding_width: int | None = None
    distinct: int | None = None
    absolute_positions: bool = True

    def of_layer(self) -> dict[str, Any]:
        """The arguments of an `EncoderLayer`."""
        sizes = ("width", "heads", "inner", "activation", "norm_eps")
        return {name: getattr(self, name) for name in (*sizes, "hidden_dropout", "attention_dropout", "output_dropout")}


class Embeddings(paddle.nn.Layer):
    """The normalized sum of a token's word, position, segment and task rows, with the last three optional.

    A sequence's first token takes the row `first_position`, and every token the row `task`. With an
    `embedding_width`, a dense layer then brings the sum to the encoder's width.
    """

    def __init__(self, params: Hyperparameters) -> None:
        super().__init__()
        width = params.embedding_width or params.width
        self.first_position, self.task, self.rate = params.first_position, params.task, params.embedding_dropout
        self.words = Table(params.words, width)
        self.positions = Table(params.positions, width) if params.absolute_positions else None
        self.segments = Table(params.segments, width) if params.segments else None
        self.tasks = Table(params.tasks, width) if params.tasks else None
        self.norm = paddle.nn.LayerNorm(width, epsilon=params.norm_eps)
        self.projection = dense(width, params.width) if params.embedding_width else None

    def forward(self, layout: Layout, backend: Backend, seed: int | None) -> paddle.Tensor:
        states = backend.lookup(self.words.weight, layout.token_ids)
        if self.segments is not None:
            has_types = self.segments.weight.shape[0] > 1
            types = layout.segment_ids if has_types else paddle.zeros_like(layout.segment_ids)
            states = states + backend.lookup(self.segments.weight, types)
        if self.positions is not None:
            positions = layout.positions + self.first_position if self.first_position else layout.positions
            states = states + backend.lookup(self.positions.weight, positions)
        if self.tasks is not None:
            states = states + backend.lookup(self.tasks.weight, paddle.full_like(layout.token_ids, self.task))
        states = backend.norm(states, self.norm, self.rate, seed)
        return states if self.projection is None else self.projection(states)


class Bert(Backbone):
    names: Names = BERT
    dropout_keys: tuple[str, ...] = ("hidden_dropout_prob", "attention_probs_dropout_prob")

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        require(config, position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
        params = self.parse_config(config)
        self.info = EncoderInfo(
            architecture=self.names.model_type,
            width=params.width,
            depth=params.depth,
            vocab_size=params.words,
            embedding_width=params.embedding_width or params.width,
            max_len=params.positions - params.first_position,
            activation=params.activation,
            norm_eps=params.norm_eps,
            init_std=setting(config, "initializer_range", NonNegative, 0.02),
        )
        self.embeddings = Embeddings(params)
        self.layers = paddle.nn.LayerList(self._new_layer(at, params) for at in range(params.distinct or params.depth))

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        """What the config says, with transformers' defaults where it is silent."""
        dropout = setting(config, "hidden_dropout_prob", Rate, 0.1)
        return Hyperparameters(
            words=setting(config, "vocab_size", Count, 30522),
            positions=setting(config, "max_position_embeddings", Count, 512),
            segments=setting(config, "type_vocab_size", Whole, 2),
            width=setting(config, "hidden_size", Count, 768),
            inner=setting(config, "intermediate_size", Count, 3072),
            heads=setting(config, "num_attention_heads", Count, 12),
            depth=setting(config, "num_hidden_layers", Depth, 12),
            activation=setting(config, "hidden_act", str, "gelu"),
            norm_eps=setting(config, "layer_norm_eps", Positive, 1e-12),
            embedding_dropout=dropout,
            attention_dropout=setting(config, "attention_probs_dropout_prob", Rate, 0.1),
            output_dropout=dropout,
            hidden_dropout=dropout,
        )

    def _new_layer(self, number: int, params: Hyperparameters) -> EncoderLayer:
        return EncoderLayer(**params.of_layer())

    @property
    def embedding_table(self) -> paddle.Tensor:
        return self.embeddings.words.weight

    def embed(self, layout: Layout, path: Backend, seed: int | None) -> paddle.Tensor:
        return self.embeddings(layout, path, seed)
