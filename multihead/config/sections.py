"""The parts of a run's settings that have options of their own."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from multihead.core.errors import ConfigError
from multihead.core.options import Count, NonNegative, Positive, Rate, Settings, Share

# A slanted triangle's lowest rate, as a share of its peak (Howard and Ruder, 2018).
_SLANTED_FLOOR = 1 / 32
# It suits an encoder of MiniLM's size.
BASE_RATE = 1e-4


class AdamW(Settings):
    """AdamW with a clipped gradient norm, and no weight decay on biases and norms.

    An `lr` of "auto" suits the backbone's size; the attribute has that number once the readers are fitted.
    `warmup` is the share of the steps over which the rate rises to `lr`; it then follows `schedule`. Heads learn
    `head_lr_scale` times as fast as the top layer, and each layer `layer_decay` times as fast as the one above it.
    `ema` is the decay of a moving average of the weights, which is then what gets scored and saved.
    """

    lr: float
    _parsers = {"lr": lambda given: BASE_RATE if given == "auto" else given}

    def __init__(
        self,
        lr: NonNegative | Literal["auto"] = "auto",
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
        self.lr = lr  # type: ignore[assignment]
        self.weight_decay = weight_decay
        self.warmup = warmup
        self.schedule = schedule
        self.betas = betas
        self.eps = eps
        self.clip = clip
        self.head_lr_scale = head_lr_scale
        self.layer_decay = layer_decay
        self.ema = ema

    def get_config(self) -> dict[str, Any]:
        """The options as they are now, with an automatic `lr` as its number."""
        return super().get_config() | {"lr": self.lr}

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


def offer_rate(optimizer: AdamW, lr: float) -> bool:
    """Gives an optimizer whose `lr` is "auto" this rate, until another is offered. Returns whether it took it."""
    if automatic := Settings.get_config(optimizer)["lr"] == "auto":
        vars(optimizer)["lr"] = lr
    return bool(automatic)


class LoRA(Settings):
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


# Annealing ends where that of Stickland and Murray (2019) does, at an exponent of 0.2.
_TEMPERATURES = {"proportional": 1.0, "temperature": 2.0, "annealed": 5.0}
_COLDEST = 0.1


class Mixing(Settings):
    """A task's share goes as its size to the power of `1 / temperature`.

    `annealed` moves that power evenly, epoch by epoch, from 1 in the first to `1 / temperature` in the last.
    """

    def __init__(
        self,
        type: Literal["proportional", "temperature", "annealed"] = "temperature",
        *,
        temperature: Positive | None = None,
    ) -> None:
        if type == "proportional" and temperature not in (None, 1):
            raise ConfigError("Proportional mixing has no temperature. Leave it out, or set the type to temperature.")
        self.type = type
        self.temperature = temperature or _TEMPERATURES[type]
        if self.temperature < _COLDEST:
            raise ConfigError(
                f"mixing.temperature is {temperature:g}, which leaves all to the largest task. "
                "1 is proportional to size, and higher values are more even."
            )


class Teacher(Settings):
    """The model that a task learns from: a finished `model`, or else one that is first trained on the task alone.

    `model` is a predictor, or what `mh.load` opens, and `task` says which of its tasks teaches.

    The other options are those of the teacher's own run. By default it has the student's backbone with all its layers,
    and the student's `batch_size` and `max_len`. `head`, `optimizer` and `evaluation` hold the options that differ from
    the student's. On another `backbone`, the rate suits that one.
    """

    def __init__(
        self,
        model: Any = None,
        *,
        task: str | None = None,
        backbone: str | Path | dict[str, Any] | None = None,
        num_epochs: Positive | Literal["auto"] = "auto",
        batch_size: Count | None = None,
        max_len: Count | Literal["auto"] | None = None,
        head: dict[str, Any] | None = None,
        optimizer: dict[str, Any] | None = None,
        evaluation: dict[str, Any] | None = None,
        lora: Any = None,
    ) -> None:
        self.model = model
        self.task = task
        self.backbone = backbone
        self.num_epochs = num_epochs
        self.batch_size = batch_size
        self.max_len = max_len
        self.head = head
        self.optimizer = optimizer
        self.evaluation = evaluation
        self.lora = lora
        if model is None and task is not None:
            raise ConfigError("teacher.task names a task of a finished model. Give that `model` too.")
        stated = [key for key, value in self.get_config().items() if value is not None and value != "auto"]
        if model is not None and (trained := [key for key in stated if key not in ("model", "task")]):
            raise ConfigError(f"teacher.{trained[0]} is for a teacher that is yet to be trained. Drop it, or `model`.")


class Checkpointing(Settings):
    """A checkpoint is written `every` so many steps, at each best dev score and at the end. The last `keep` stay."""

    def __init__(self, *, every: Count | None = 500, keep: Count = 2) -> None:
        self.every = every
        self.keep = keep


class Evaluating(Settings):
    """Dev sets are scored `every` so many steps, or else at each epoch, on at most `max_steps` batches each.

    Training stops after `patience` scores in a row that gain no more than `min_delta`. `select` is the model to save.
    """

    def __init__(
        self,
        *,
        every: Count | None = None,
        max_steps: Count | None = None,
        patience: Count | None = None,
        min_delta: NonNegative = 0.0,
        select: Literal["best", "last"] = "best",
    ) -> None:
        self.every = every
        self.max_steps = max_steps
        self.patience = patience
        self.min_delta = min_delta
        self.select = select
