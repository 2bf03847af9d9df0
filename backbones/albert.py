"""ALBERT: narrow embeddings that are projected to the encoder's width, and layers that run many times each."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from multihead.backbones.bert import Bert, Hyperparameters
from multihead.backbones.checkpoints.configs import setting
from multihead.backbones.checkpoints.names import ALBERT
from multihead.core.errors import ConfigError
from multihead.core.options import Count
from multihead.engine import paddle
from multihead.text.tokenizer import Tokenizer

_DEFAULTS = {
    "vocab_size": 30000,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "intermediate_size": 16384,
    "hidden_act": "gelu_new",
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
}


class Albert(Bert):
    """`layers` holds each group's layers in turn. Every layer that runs counts towards the depth."""

    names = ALBERT

    def __init__(self, config: Mapping[str, Any], tokenizer: Tokenizer) -> None:
        super().__init__(config, tokenizer)
        self._order = _order(config)

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        order = _order(config)
        return replace(
            Bert.parse_config(_DEFAULTS | dict(config)),
            depth=len(order),
            distinct=len(set(order)),
            embedding_width=setting(config, "embedding_size", Count, 128),
            hidden_dropout=0.0,
        )

    def layer_at(self, number: int) -> paddle.nn.Layer:
        return self.layers[self._order[number - 1]]

    def untied_config(self) -> dict[str, Any]:
        return self.config | {"num_hidden_groups": setting(self.config, "num_hidden_layers", Count, 12)}

    def levels(self) -> dict[str, int]:
        """A shared layer has the height of its last run."""
        heights = {0: 0} | {index + 1: number for number, index in enumerate(self._order, 1)}
        return {name: heights[level] for name, level in super().levels().items()}


def _order(config: Mapping[str, Any]) -> list[int]:
    """The index in `layers` of each layer that runs."""
    runs = setting(config, "num_hidden_layers", Count, 12)
    groups, size = setting(config, "num_hidden_groups", Count, 1), setting(config, "inner_group_num", Count, 1)
    if groups > runs:
        raise ConfigError(f"num_hidden_groups is {groups}, but should be at most num_hidden_layers, which is {runs}.")
    return [int(run / (runs / groups)) * size + place for run in range(runs) for place in range(size)]
