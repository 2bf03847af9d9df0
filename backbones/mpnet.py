"""MPNet: RoBERTa's embeddings, and a learned bias in attention for how far apart two tokens are."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from multihead.backbones.bert import Bert, Hyperparameters
from multihead.backbones.checkpoints.names import MPNET
from multihead.backbones.checkpoints.sources import setting
from multihead.core.errors import ConfigError
from multihead.core.options import Count
from multihead.engine import paddle
from multihead.engine.backend import Backend, Relative
from multihead.engine.layer import EncoderLayer, RelativeLayer, Table
from multihead.engine.layout import Layout
from multihead.text.tokenizer import Tokenizer

# Half of the buckets are for each direction. Of those, half are one distance each, and the rest widen up to the last.
_BUCKETS, _FURTHEST = 32, 128


class MPNet(Bert):
    """All the layers read one table of biases, which is kept and frozen with the embeddings."""

    names = MPNET

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        if (rows := setting(config, "relative_attention_num_buckets", Count, _BUCKETS)) < _BUCKETS:
            raise ConfigError(f"relative_attention_num_buckets is {rows}, but MPNet needs {_BUCKETS}.")
        self.embeddings.relative = Table(rows, self.parse_config(config).heads)

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        return replace(Bert.parse_config({"vocab_size": 30527, **config}), segments=0, first_position=2)

    def _new_layer(self, number: int, params: Hyperparameters) -> EncoderLayer:
        embeddings = self.embeddings
        return _Layer(lambda: embeddings.relative.weight, self.info.max_len, **params.of_layer())


class _Layer(RelativeLayer):
    def __init__(self, table: Callable[[], paddle.Tensor], max_len: int, **sizes: Any) -> None:
        super().__init__(max_len, **sizes)
        self._table = table

    def _relative(
        self, qkv: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None
    ) -> tuple[paddle.Tensor, Relative]:
        size = qkv.shape[-1] // (3 * self.settings.heads)
        biases = (self._table() * math.sqrt(size)).transpose([1, 0]).unsqueeze(1)
        by_query = biases + paddle.zeros_like(layout.positions).astype(biases.dtype).reshape([1, -1, 1])
        return qkv, Relative(_buckets(self._distances(layout)), by_query)


def _buckets(distances: np.ndarray) -> np.ndarray:
    side, exact, lengths = _BUCKETS // 2, _BUCKETS // 4, np.abs(distances)
    shares = np.log(np.maximum(lengths, 1) / exact) / math.log(_FURTHEST / exact)
    # Rounding keeps a distance that lies just on a bucket's edge from slipping below it.
    widening = np.minimum(exact + np.round(shares * (side - exact), 6).astype(np.int64), side - 1)
    return np.where(lengths < exact, lengths, widening) + side * (distances < 0)
