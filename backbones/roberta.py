"""RoBERTa and XLM-R: BERT, with positions that count on from the padding token's id."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from multihead.backbones.bert import Bert, Hyperparameters
from multihead.backbones.checkpoints.configs import setting
from multihead.backbones.checkpoints.names import ROBERTA, XLM_ROBERTA
from multihead.core.options import Whole


class Roberta(Bert):
    names = ROBERTA

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        first = setting(config, "pad_token_id", Whole, 1) + 1
        return replace(Bert.parse_config({"vocab_size": 50265, **config}), first_position=first)


class XLMRoberta(Roberta):
    names = XLM_ROBERTA
