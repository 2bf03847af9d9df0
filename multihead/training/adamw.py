"""The optimizer's settings, and the learning rate that they give at each step."""

import math
from typing import Annotated, Literal

from pydantic import Field

from multihead.core.options import Configurable, NonNegative, Positive, Rate, Share

# A slanted triangle's lowest rate, as a share of its peak (Howard and Ruder, 2018).
_SLANTED_FLOOR = 1 / 32


class AdamW(Configurable):
    """AdamW with a clipped gradient norm, and no weight decay on biases and norms.

    `warmup` is the share of the steps over which the rate rises to `lr`; it then follows `schedule`. Heads learn
    `head_lr_scale` times as fast as the top layer, and each layer `layer_decay` times as fast as the one above it.
    `ema` is the decay of a moving average of the weights, which is then what gets scored and saved.
    """

    def __init__(
        self,
        lr: NonNegative = 1e-4,
        *,
        weight_decay: NonNegative = 0.01,
        warmup: Share = 0.1,
        schedule: Literal["linear", "cosine", "constant", "slanted_triangular"] = "linear",
        betas: tuple[Rate, Rate] = (0.9, 0.999),
        eps: Positive = 1e-8,
        clip: Positive | None = 1.0,
        head_lr_scale: NonNegative = 10.0,
        layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0,
        ema: Rate | None = None,
    ) -> None:
        self.lr = lr
        self.weight_decay = weight_decay
        self.warmup = warmup
        self.schedule = schedule
        self.betas = betas
        self.eps = eps
        self.clip = clip
        self.head_lr_scale = head_lr_scale
        self.layer_decay = layer_decay
        self.ema = ema

    def rate(self, step: int, total: int) -> float:
        """The top layer's rate at a step that counts from 0. Neither the first nor the last step is wasted on 0."""
        warm = round(self.warmup * total)
        share = (step + 1) / warm if step < warm else (total - step) / (total - warm)
        if self.schedule == "slanted_triangular":
            share = _SLANTED_FLOOR + (1 - _SLANTED_FLOOR) * share
        elif step >= warm and self.schedule == "cosine":
            share = (1 - math.cos(math.pi * share)) / 2
        elif step >= warm and self.schedule == "constant":
            share = 1.0
        return self.lr * share
