"""DistilBERT: BERT with no segments, no dropout after attention's output, and a config in other words."""

from collections.abc import Mapping
from typing import Any

from multihead.backbones.bert import Bert, Hyperparameters
from multihead.backbones.checkpoints.configs import setting
from multihead.backbones.checkpoints.names import DISTILBERT
from multihead.core.options import Count, Rate


class DistilBert(Bert):
    names = DISTILBERT
    dropout_keys = ("dropout", "attention_dropout")

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        dropout = setting(config, "dropout", Rate, 0.1)
        return Hyperparameters(
            words=setting(config, "vocab_size", Count, 30522),
            positions=setting(config, "max_position_embeddings", Count, 512),
            segments=0,
            width=setting(config, "dim", Count, 768),
            inner=setting(config, "hidden_dim", Count, 3072),
            heads=setting(config, "n_heads", Count, 12),
            depth=setting(config, "n_layers", Count, 6),
            activation=setting(config, "activation", str, "gelu"),
            norm_eps=1e-12,
            embedding_dropout=dropout,
            attention_dropout=setting(config, "attention_dropout", Rate, 0.1),
            output_dropout=0.0,
            hidden_dropout=dropout,
        )
