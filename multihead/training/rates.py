"""Which of a network's weights learn, and how fast."""

from collections.abc import Iterator

from multihead.backbones.adapters import adapter_rate
from multihead.backbones.base import Backbone
from multihead.backbones.branch import Branch
from multihead.engine import paddle
from multihead.training.adamw import AdamW


def learners(
    part: paddle.nn.Layer, backbone: Backbone, settings: AdamW
) -> Iterator[tuple[str, paddle.Tensor, float, int | None]]:
    """Each weight of a part that learns: its name, itself, its share of the rate, and its height in the shared trunk.

    Heads and private layers have no height there, and so `frozen_layers` never reaches them.
    """
    levels = part.levels() if isinstance(part, Backbone | Branch) else None
    for name, weight in part.named_parameters():
        if weight.stop_gradient:
            continue
        if levels is None:
            yield name, weight, settings.head_lr_scale, None
        else:
            scale = settings.layer_decay ** max(0, backbone.info.depth - levels[name]) * adapter_rate(part)
            yield name, weight, scale, levels[name] if part is backbone else None
