"""The encoders that differ from BERT only in their hyperparameters and their embeddings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from multihead.backbones.bert import Bert, Hyperparameters
from multihead.backbones.checkpoints.names import ALBERT, CAMEMBERT, DISTILBERT, ELECTRA, ERNIE, ROBERTA, XLM_ROBERTA
from multihead.backbones.checkpoints.sources import MOST_LAYERS, Depth, setting
from multihead.core.errors import ConfigError
from multihead.core.options import Count, Rate, Whole
from multihead.engine import paddle
from multihead.text.tokenizer import Tokenizer


class Ernie(Bert):
    """BERT, and from its third version an embedding for the type of task."""

    names = ERNIE

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        if not setting(config, "use_task_id", bool, False):
            return Bert.parse_config(config)
        tasks, task = setting(config, "task_type_vocab_size", Count, 3), setting(config, "task_id", Whole, 0)
        if task >= tasks:
            raise ConfigError(f"task_id is {task}, but should be less than task_type_vocab_size, which is {tasks}.")
        return replace(Bert.parse_config(config), tasks=tasks, task=task)


class Roberta(Bert):
    """BERT, with positions that count on from the padding token's id."""

    names = ROBERTA

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        first = setting(config, "pad_token_id", Whole, 1) + 1
        return replace(Bert.parse_config({"vocab_size": 50265, **config}), first_position=first)


class XLMRoberta(Roberta):
    names = XLM_ROBERTA


class Camembert(Roberta):
    names = CAMEMBERT


class Electra(Bert):
    """BERT, whose embeddings are projected to the encoder's width if they are narrower."""

    names = ELECTRA

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        params = Bert.parse_config({"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024, **config})
        width = setting(config, "embedding_size", Count, 128)
        return replace(params, embedding_width=None if width == params.width else width)


class DistilBert(Bert):
    """BERT with no segments, no dropout after attention's output, and a config in other words."""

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
            depth=setting(config, "n_layers", Depth, 6),
            activation=setting(config, "activation", str, "gelu"),
            norm_eps=1e-12,
            embedding_dropout=dropout,
            attention_dropout=setting(config, "attention_dropout", Rate, 0.1),
            output_dropout=0.0,
            hidden_dropout=dropout,
        )


_ALBERT_DEFAULTS = {
    "vocab_size": 30000,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "intermediate_size": 16384,
    "hidden_act": "gelu_new",
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}


class Albert(Bert):
    """Narrow embeddings that are projected to the encoder's width, and layers that run many times each.

    `layers` holds each group's layers in turn. Every layer that runs counts towards the depth.
    """

    names = ALBERT

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        self._order = _albert_order(config)

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        order = _albert_order(config)
        return replace(
            Bert.parse_config(_ALBERT_DEFAULTS | dict(config)),
            depth=len(order),
            distinct=len(set(order)),
            embedding_width=setting(config, "embedding_size", Count, 128),
            hidden_dropout=0.0,
        )

    def layer_at(self, number: int) -> paddle.nn.Layer:
        return self.layers[self._order[number - 1]]

    def untied_config(self) -> dict[str, Any]:
        return self.config | {"num_hidden_groups": setting(self.config, "num_hidden_layers", Depth, 12)}

    def shallower_config(self, depth: int) -> dict[str, Any]:
        size, kept = setting(self.config, "inner_group_num", Count, 1), self._order[:depth]
        config = self.config | {"num_hidden_layers": depth // size, "num_hidden_groups": max(kept) // size + 1}
        if depth % size or _albert_order(config) != kept:
            raise ConfigError(f"layers is {depth}, which ends within one of this ALBERT's groups. Keep whole groups.")
        return config

    def levels(self) -> dict[str, int]:
        """A shared layer has the height of its last run."""
        heights = {0: 0} | {index + 1: number for number, index in enumerate(self._order, 1)}
        return {name: heights[level] for name, level in super().levels().items()}


def _albert_order(config: Mapping[str, Any]) -> list[int]:
    """The index in `layers` of each layer that runs."""
    runs = setting(config, "num_hidden_layers", Depth, 12)
    groups, size = setting(config, "num_hidden_groups", Count, 1), setting(config, "inner_group_num", Count, 1)
    if groups > runs:
        raise ConfigError(f"num_hidden_groups is {groups}, but should be at most num_hidden_layers, which is {runs}.")
    if runs * size > MOST_LAYERS:
        raise ConfigError(
            f"num_hidden_layers times inner_group_num is {runs * size}, but at most {MOST_LAYERS} may run."
        )
    return [int(run / (runs / groups)) * size + place for run in range(runs) for place in range(size)]
