"""ERNIE: BERT, and from its third version an embedding for the type of task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from multihead.backbones.bert import Bert, Hyperparameters
from multihead.backbones.checkpoints.configs import setting
from multihead.backbones.checkpoints.names import ERNIE
from multihead.core.errors import ConfigError
from multihead.core.options import Count, Whole


class Ernie(Bert):
    names = ERNIE

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> Hyperparameters:
        if not setting(config, "use_task_id", bool, False):
            return Bert.parse_config(config)
        tasks, task = setting(config, "task_type_vocab_size", Count, 3), setting(config, "task_id", Whole, 0)
        if task >= tasks:
            raise ConfigError(f"task_id is {task}, but should be less than task_type_vocab_size, which is {tasks}.")
        return replace(Bert.parse_config(config), tasks=tasks, task=task)
