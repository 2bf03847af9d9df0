"""The settings of LoRA."""

from typing import Annotated

from pydantic import Field

from multihead.core.options import Configurable, Count, Positive


class LoRA(Configurable):
    """Each adapter adds `alpha / rank` times a product of that `rank` to a frozen matrix.

    `targets` names the dense layers of an encoder layer that get one; by default all do. Adapters learn `lr_scale`
    times as fast as their layer would.
    """

    def __init__(
        self,
        *,
        rank: Annotated[Count, Field(le=4096)] = 8,
        alpha: Positive = 32.0,
        targets: Annotated[list[str], Field(min_length=1)] | None = None,
        lr_scale: Positive = 10.0,
    ) -> None:
        self.rank = rank
        self.alpha = alpha
        self.targets = targets
        self.lr_scale = lr_scale
