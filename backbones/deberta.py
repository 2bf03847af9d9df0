"""DeBERTa-v2 and v3, whose attention also matches each token's content with the other's relative position."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from multihead.backbones.bert import Bert, Hyperparameters
from multihead.backbones.checkpoints.names import DEBERTA_V2
from multihead.backbones.checkpoints.sources import require, setting
from multihead.core.errors import ConfigError
from multihead.core.seeds import derive_seed
from multihead.engine import paddle, reference
from multihead.engine.allowance import reserve
from multihead.engine.backend import Backend, Relative
from multihead.engine.layer import EncoderLayer, RelativeLayer, Table, dense
from multihead.engine.layout import Layout
from multihead.text.tokenizer import Tokenizer

_DEFAULTS = {
    "vocab_size": 128100,
    "hidden_size": 1536,
    "num_hidden_layers": 24,
    "num_attention_heads": 24,
    "intermediate_size": 6144,
    "type_vocab_size": 0,
    "layer_norm_eps": 1e-7,
}
# Gives the vectors [rows, width] of the relative positions, after a dropout with this seed.
_Positions = Callable[[Backend, int | None], paddle.Tensor]


@dataclass(frozen=True)
class _Attention:
    """`terms` has c2p if queries are matched with positions, and p2c if keys are.

    The table has `2 * span` rows, or none. With `logarithmic` buckets, they reach to the distance `furthest`.
    """

    terms: frozenset[str]
    span: int
    furthest: int
    logarithmic: bool
    shares_projections: bool

    @classmethod
    def of(cls, config: Mapping[str, Any], max_len: int) -> "_Attention":
        terms = setting(config, "pos_att_type", str | list[str], [])
        terms = [term.strip() for term in terms.lower().split("|")] if isinstance(terms, str) else terms
        furthest, buckets = (setting(config, key, int, -1) for key in ("max_relative_positions", "position_buckets"))
        furthest = furthest if furthest > 0 else max_len
        if buckets > 0 and not 0 < buckets // 2 < furthest - 1:
            raise ConfigError(f"position_buckets is {buckets}, which does not fit distances of up to {furthest}.")
        span = (buckets if buckets > 0 else furthest) * setting(config, "relative_attention", bool, False)
        shares = setting(config, "share_att_key", bool, False)
        return cls(frozenset(terms) & {"c2p", "p2c"}, span, furthest, buckets > 0, shares)

    def rows(self, distances: np.ndarray) -> np.ndarray:
        """Each distance's row of the table. They are worked out in float32, as they were in pretraining."""
        if self.logarithmic:
            middle, lengths = self.span // 2, np.maximum(np.abs(distances), 1).astype(np.float32)
            shares = np.log(lengths / middle) / np.log(np.float32((self.furthest - 1) / middle))
            widening = (np.ceil(shares * (middle - 1)) + middle) * np.sign(distances)
            distances = np.where(lengths <= middle, distances, widening).astype(np.int64)
        return np.clip(distances + self.span, 0, 2 * self.span - 1)


class DebertaV2(Bert):
    """All the layers read one table of relative positions, which is kept and frozen with the embeddings."""

    names = DEBERTA_V2

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        params = self.parse_config(config)
        size = params.width // params.heads
        require(config, embedding_size=params.width, attention_head_size=size, conv_groups=1, pooler_hidden_act="gelu")
        super().__init__(config, tokenizer)
        if span := _Attention.of(config, params.positions).span:
            self.embeddings.relative = Table(2 * span, params.width)
        if "layer_norm" in setting(config, "norm_rel_ebd", str, "none").lower():
            self.embeddings.relative_norm = paddle.nn.LayerNorm(params.width, epsilon=params.norm_eps)

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        absolute = setting(config, "position_biased_input", bool, True)
        return replace(Bert.parse_config(_DEFAULTS | dict(config)), absolute_positions=absolute)

    def _new_layer(self, number: int, params: Hyperparameters) -> EncoderLayer:
        embeddings, rate = self.embeddings, params.hidden_dropout

        def positions(backend: Backend, seed: int | None) -> paddle.Tensor:
            table, norm = embeddings.relative.weight, getattr(embeddings, "relative_norm", None)
            return backend.dropout(table, rate, seed) if norm is None else backend.norm(table, norm, rate, seed)

        layer = _Layer(positions, _Attention.of(self.config, params.positions), params)
        if number == 0 and (size := setting(self.config, "conv_kernel_size", Annotated[int, Field(le=99)], 0)) > 0:
            layer.convolution = _Convolution(size, setting(self.config, "conv_act", str, "tanh"), params)
        return layer


class _Layer(RelativeLayer):
    def __init__(self, positions: _Positions, attention: _Attention, params: Hyperparameters) -> None:
        super().__init__(params.positions, **params.of_layer())
        self._positions, self._attention = positions, attention
        self.convolution: _Convolution | None = None
        for term, name in (("c2p", "position_keys"), ("p2c", "position_queries")):
            if term in attention.terms and attention.span and not attention.shares_projections:
                setattr(self, name, dense(params.width, params.width))

    def forward(
        self, states: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None, first_only: bool = False
    ) -> paddle.Tensor:
        if self.convolution is None:
            return super().forward(states, layout, backend, seed, first_only)
        output = super().forward(states, layout, backend, seed)
        output = self.convolution(states, output, layout, backend, _seed(seed, "convolution"))
        return paddle.gather(output, layout.starts) if first_only else output

    def _relative(
        self, qkv: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None
    ) -> tuple[paddle.Tensor, Relative | None]:
        terms, width = self._attention.terms, qkv.shape[-1] // 3
        # Each term is one more product in a score, so the scores are scaled down by the root of their number.
        scale = (1 + len(terms)) ** -0.5
        queries, keys, values = paddle.split(qkv, 3, axis=1)
        queries = queries * scale
        scaled = paddle.concat([queries, keys, values], axis=1)
        if not (terms and self._attention.span):
            return scaled, None
        rows = self._attention.rows(self._distances(layout))
        positions = self._positions(backend, _seed(seed, "positions"))[int(rows[0]) : int(rows[-1]) + 1]
        if self._attention.shares_projections:
            as_queries, as_keys, _ = paddle.split(self.qkv(positions), [width] * 3, axis=1)
        else:
            as_queries = self.position_queries(positions) if "p2c" in terms else None
            as_keys = self.position_keys(positions) if "c2p" in terms else None
        by_query = self._products(queries, as_keys) if "c2p" in terms else None
        by_key = self._products(keys, as_queries * scale) if "p2c" in terms else None
        return scaled, Relative(rows - rows[0], by_query, by_key)

    def _products(self, tokens: paddle.Tensor, positions: paddle.Tensor) -> paddle.Tensor:
        """Head by head, as [heads, tokens, positions]."""
        shape = [-1, self.settings.heads, tokens.shape[-1] // self.settings.heads]
        return paddle.matmul(tokens.reshape(shape).transpose([1, 0, 2]), positions.reshape(shape).transpose([1, 2, 0]))


class _Convolution(paddle.nn.Layer):
    """Runs over the embeddings of the largest models, and is added to their first layer's output."""

    def __init__(self, size: int, activation: str, params: Hyperparameters) -> None:
        super().__init__()
        if size % 2 == 0:
            raise ConfigError(f"conv_kernel_size is {size}, but should be odd.")
        reserve(size, params.width, params.width)
        zeros = paddle.nn.initializer.Constant(0.0)
        self.weight = self.create_parameter([size, params.width, params.width], default_initializer=zeros)
        self.bias = self.create_parameter([params.width], is_bias=True)
        self.norm = paddle.nn.LayerNorm(params.width, epsilon=params.norm_eps)
        self.activation = paddle.tanh if activation == "tanh" else reference.activation(activation)
        self.rate = params.hidden_dropout

    def forward(
        self, states: paddle.Tensor, residual: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None
    ) -> paddle.Tensor:
        size, _, width = self.weight.shape
        tokens, neighbours = paddle.cumsum(paddle.ones_like(layout.positions), axis=0) - 1, []
        for shift in (paddle.full([1], offset - size // 2, "int64") for offset in range(size)):
            others = paddle.minimum(paddle.maximum(tokens + shift, tokens.min()), tokens.max())
            same_text = paddle.gather(layout.positions, others) == layout.positions + shift
            neighbours.append(paddle.gather(states, others) * same_text.astype(states.dtype).unsqueeze(1))
        mixed = paddle.matmul(paddle.concat(neighbours, axis=1), self.weight.reshape([-1, width])) + self.bias
        return backend.norm(residual + self.activation(backend.dropout(mixed, self.rate, seed)), self.norm, 0.0, None)


def _seed(seed: int | None, place: str) -> int | None:
    return None if seed is None else derive_seed(seed, place)
