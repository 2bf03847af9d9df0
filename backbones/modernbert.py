"""ModernBERT: pre-norm layers with rotary positions and a gated feed-forward block. Most attend within a window."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from multihead.backbones.base import Backbone
from multihead.backbones.checkpoints.names import MODERNBERT, Names
from multihead.backbones.checkpoints.sources import Depth, require, setting
from multihead.core.encoder import EncoderInfo
from multihead.core.errors import ConfigError
from multihead.core.options import Count, NonNegative, Positive, Rate
from multihead.engine import paddle
from multihead.engine.arrays import constant
from multihead.engine.backend import Backend, dropout_seeds
from multihead.engine.layer import Table, dense
from multihead.engine.layout import Layout
from multihead.engine.reference import activation, layer_norm
from multihead.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class AttentionSpan:
    """How a layer attends: the base of its rotary angles, and the furthest distance, if there is a limit."""

    theta: float
    window: int | None


class ModernLayer(paddle.nn.Layer):
    """The first layer has no norm before attention, because the embeddings end in one."""

    def __init__(self, config: Mapping[str, Any], info: EncoderInfo, span: AttentionSpan, *, first: bool) -> None:
        super().__init__()
        width, inner = info.width, setting(config, "intermediate_size", Count, 1152)
        self.heads = setting(config, "num_attention_heads", Count, 12)
        if width % (2 * self.heads):
            raise ConfigError(f"hidden_size is {width}, but should give each of {self.heads} heads an even share.")
        self.size, self.window, self.activation = width // self.heads, span.window, info.activation
        self.attention_dropout = setting(config, "attention_dropout", Rate, 0.0)
        self.inner_dropout = setting(config, "mlp_dropout", Rate, 0.0)

        attention_bias, mlp_bias = (setting(config, key, bool, False) for key in ("attention_bias", "mlp_bias"))
        self.attention_norm = None if first else _norm(config, info)
        self.qkv = dense(width, 3 * width, attention_bias)
        self.out = dense(width, width, attention_bias)
        self.feed_forward_norm = _norm(config, info)
        self.up = dense(width, 2 * inner, mlp_bias)
        self.down = dense(inner, width, mlp_bias)
        # Rounded step by step as in transformers: the angle of a late position magnifies the last digit.
        powers = np.float32(span.theta) ** (np.arange(0, self.size, 2, dtype=np.float32) / np.float32(self.size))
        self.frequencies = (1 / powers).tolist()

    def forward(
        self, states: paddle.Tensor, layout: Layout, backend: Backend, seed: int | None, first_only: bool = False
    ) -> paddle.Tensor:
        attention_seed, output_seed, inner_seed = dropout_seeds(seed)
        normed = states if self.attention_norm is None else backend.norm(states, self.attention_norm, 0.0, None)
        angles = layout.positions.astype("float32").unsqueeze(1) * constant(np.array(self.frequencies, np.float32))
        mixed = backend.attention(
            backend.rotate(self.qkv(normed), angles),
            layout,
            heads=self.heads,
            dropout=self.attention_dropout,
            seed=attention_seed,
            window=self.window,
        )
        if first_only:
            states, mixed = paddle.gather(states, layout.starts), paddle.gather(mixed, layout.starts)
        states = states + backend.dropout(self.out(mixed), self.attention_dropout, output_seed)
        gated = backend.gated(self.up(backend.norm(states, self.feed_forward_norm, 0.0, None)), self.activation)
        return states + self.down(backend.dropout(gated, self.inner_dropout, inner_seed))


class ModernBert(Backbone):
    names: Names = MODERNBERT
    dropout_keys = ("embedding_dropout", "attention_dropout", "mlp_dropout")

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        require(config, is_decoder=False, is_causal=False, rope_scaling=None)
        width = setting(config, "hidden_size", Count, 768)
        self.info = info = EncoderInfo(
            architecture=self.names.model_type,
            width=width,
            depth=setting(config, "num_hidden_layers", Depth, 22),
            vocab_size=setting(config, "vocab_size", Count, 50368),
            embedding_width=width,
            max_len=setting(config, "max_position_embeddings", Count, 8192),
            activation=setting(config, "hidden_activation", str, "gelu"),
            norm_eps=setting(config, "norm_eps", Positive, 1e-5),
            init_std=setting(config, "initializer_range", NonNegative, 0.02),
        )
        activation(info.activation)
        spans = _attention_spans(config, info)
        self.embedding_dropout = setting(config, "embedding_dropout", Rate, 0.0)
        self.embeddings = paddle.nn.LayerDict({"words": Table(info.vocab_size, width), "norm": _norm(config, info)})
        self.layers = paddle.nn.LayerList(
            ModernLayer(config, info, span, first=index == 0) for index, span in enumerate(spans)
        )
        self.final_norm = _norm(config, info)

    @property
    def embedding_table(self) -> paddle.Tensor:
        return self.embeddings["words"].weight

    def embed(self, layout: Layout, path: Backend, seed: int | None) -> paddle.Tensor:
        rows = path.lookup(self.embedding_table, layout.token_ids)
        return path.norm(rows, self.embeddings["norm"], self.embedding_dropout, seed)

    def finish(self, states: paddle.Tensor) -> paddle.Tensor:
        return layer_norm(states, self.final_norm.weight, self.final_norm.bias, self.info.norm_eps)

    def shallower_config(self, depth: int) -> dict[str, Any]:
        kinds = self.config.get("layer_types")
        return super().shallower_config(depth) | ({"layer_types": kinds[:depth]} if kinds else {})

    def levels(self) -> dict[str, int]:
        last = {f"final_norm.{name}": self.info.depth for name, _ in self.final_norm.named_parameters()}
        return super().levels() | last


def _norm(config: Mapping[str, Any], info: EncoderInfo) -> paddle.nn.LayerNorm:
    bias = None if setting(config, "norm_bias", bool, False) else False
    return paddle.nn.LayerNorm(info.width, epsilon=info.norm_eps, bias_attr=bias)


def _attention_spans(config: Mapping[str, Any], info: EncoderInfo) -> list[AttentionSpan]:
    """transformers 5 writes `layer_types` and `rope_parameters`; earlier releases wrote a period and two bases."""
    period = setting(config, "global_attn_every_n_layers", Count, 3)
    usual = ["sliding_attention" if index % period else "full_attention" for index in range(info.depth)]
    kinds = setting(config, "layer_types", list[Literal["full_attention", "sliding_attention"]], usual)
    if len(kinds) != info.depth:
        raise ConfigError(f"layer_types has {len(kinds)} entries, but should have one for each of {info.depth} layers.")
    ropes = setting(config, "rope_parameters", dict[str, dict[str, Any] | None], {})

    def theta(kind: str, older_key: str, default: float) -> float:
        rope = ropes.get(kind) or {}
        require(rope, rope_type="default")
        return setting(rope, "rope_theta", Positive, setting(config, older_key, Positive, default))

    full = AttentionSpan(theta("full_attention", "global_rope_theta", 160_000.0), None)
    window = setting(config, "local_attention", Count, 128) // 2
    sliding = AttentionSpan(theta("sliding_attention", "local_rope_theta", 10_000.0), window)
    return [full if kind == "full_attention" else sliding for kind in kinds]
