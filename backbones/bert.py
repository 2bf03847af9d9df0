"""BERT, and the base of every encoder that differs from it only in its hyperparameters and its embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from multihead.backbones.base import Backbone
from multihead.backbones.checkpoints.configs import require, setting
from multihead.backbones.checkpoints.names import BERT, Names
from multihead.backbones.embeddings import Embeddings
from multihead.core.encoder import EncoderInfo
from multihead.core.options import Count, NonNegative, Positive, Rate, Whole
from multihead.engine import paddle
from multihead.engine.backend import Backend
from multihead.engine.layer import EncoderLayer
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
        self.embeddings = Embeddings(
            self.info.embedding_width,
            words=params.words,
            positions=params.positions,
            segments=params.segments,
            norm_eps=params.norm_eps,
            dropout=params.embedding_dropout,
            first_position=params.first_position,
            tasks=params.tasks,
            task=params.task,
            projected=params.width if params.embedding_width else None,
        )
        self.layers = paddle.nn.LayerList(
            EncoderLayer(
                params.width,
                params.heads,
                params.inner,
                activation=params.activation,
                norm_eps=params.norm_eps,
                hidden_dropout=params.hidden_dropout,
                attention_dropout=params.attention_dropout,
                output_dropout=params.output_dropout,
            )
            for _ in range(params.distinct or params.depth)
        )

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
            depth=setting(config, "num_hidden_layers", Count, 12),
            activation=setting(config, "hidden_act", str, "gelu"),
            norm_eps=setting(config, "layer_norm_eps", Positive, 1e-12),
            embedding_dropout=dropout,
            attention_dropout=setting(config, "attention_probs_dropout_prob", Rate, 0.1),
            output_dropout=dropout,
            hidden_dropout=dropout,
        )

    @property
    def embedding_table(self) -> paddle.Tensor:
        return self.embeddings.words.weight

    def embed(self, layout: Layout, path: Backend, seed: int | None) -> paddle.Tensor:
        return self.embeddings(layout, path, seed)
