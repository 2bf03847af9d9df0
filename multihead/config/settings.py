"""The options of a task and of a run. They stand apart from the trainers so that a config is checked without Paddle."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from multihead.config.sections import AdamW, Checkpointing, Evaluating, LoRA, Mixing, Teacher
from multihead.core.errors import ConfigError, unknown
from multihead.core.options import Count, NonNegative, Positive, Settings, Whole, parameters
from multihead.core.registry import HOOKS
from multihead.core.scheduler import Scheduler, checked_schedule
from multihead.inference.predictor import Predictor

Section = TypeVar("Section")
Epochs = Positive | Literal["auto"]

NEWEST_DEFAULTS = 2
# The `teacher` that is the task itself, trained without the others.
ALONE = "alone"


def checked_devices(given: Any) -> str | list[int]:
    """Either "auto" or "cpu", or the GPUs' numbers out of a list or a text such as "0,1"."""
    if given is None or given in ("auto", "cpu"):
        return given or "auto"
    parts = given if isinstance(given, list | tuple) else str(given).split(",")
    numbers = [int(text) for part in parts if (text := str(part).rpartition(":")[2].strip()).isdecimal()]
    if not numbers or len(set(numbers)) < len(parts):
        raise ConfigError(f"devices is {given!r:.60}. Give auto, cpu, or the numbers of distinct GPUs, as in [0, 1].")
    return numbers


def _parse_mixing(given: Any) -> Mixing | None:
    if given is None:
        return None
    if not isinstance(given, str | Mapping | Mixing):
        raise ConfigError(
            f"mixing is {given!r:.60}. Give proportional, temperature or annealed, or a mapping such as "
            "{temperature: 2}. For none, give null."
        )
    return _parse_section("mixing", Mixing, {"type": given} if isinstance(given, str) else given)


def _parse_lora(given: Any) -> LoRA | None:
    if given is None or given is False:
        return None
    if not isinstance(given, int | Mapping | LoRA):
        raise ConfigError(f"lora is {given!r:.60}. Give true, a rank such as 8, or a mapping of its options.")
    return _parse_section("lora", LoRA, None if given is True else {"rank": given} if isinstance(given, int) else given)


def _parse_teacher(given: Any) -> Teacher | None:
    if given is None or given is False:
        return None
    if isinstance(given, Mapping | Teacher):
        teacher = _parse_section("teacher", Teacher, given)
    else:
        teacher = Teacher() if given == ALONE else Teacher(given)
    if not isinstance(teacher.model, str | os.PathLike | Predictor | None) or teacher.model == "":
        raise ConfigError(
            f"teacher is {teacher.model!r:.60}. Give {ALONE}, a finished model's folder or hub name, or a mapping such "
            "as {backbone: google-bert/bert-base-uncased}."
        )
    _parse_section("teacher.optimizer", AdamW, teacher.optimizer)
    _parse_section("teacher.evaluation", Evaluating, teacher.evaluation)
    _parse_lora(teacher.lora)
    return teacher


def _parse_section(name: str, cls: type[Section], given: Any) -> Section:
    if isinstance(given, cls):
        return given
    if given is not None and not isinstance(given, Mapping):
        raise ConfigError(f"{name} is {given!r:.60}. Give a mapping of its options.")
    try:
        return cls(**{str(key): value for key, value in (given or {}).items()})
    except ConfigError as error:
        lines = str(error).replace(f"{cls.__name__}'s ", f"{name}.").replace(f"{cls.__name__} option", f"{name} key")
        raise ConfigError(lines) from None


def get_train_hooks(names: Any, **options: Any) -> list[Any]:
    """Hooks from their names, in any letter case and with or without the ending "Hook".

    Each gets those of `options` that it takes. An item may also be a hook, or a dict with its name as `type` beside
    its options.
    """
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
    items = list(names) if isinstance(names, list | tuple) else [] if names is None else [names]
    hooks, taken = [], set[str]()
    for item in items:
        if HOOKS.holds(item):
            hooks.append(item)
            continue
        hook_options = dict(item) if isinstance(item, Mapping) else {"type": item}
        if not isinstance(hook_options.get("type"), str):
            raise ConfigError(f"{item!r:.60} is not a hook. Give a name, or a mapping with the name as `type`.")
        name = hook_options.pop("type")
        cls = HOOKS.get(f"{name}Hook" if name not in HOOKS and f"{name}Hook" in HOOKS else name)
        taken |= parameters(cls).keys()
        hook_options = {key: value for key, value in options.items() if key in parameters(cls)} | hook_options
        hooks.append(cls(**cls.defaults_for(hook_options) | hook_options))
    for key in options.keys() - taken if hooks else ():
        raise ConfigError(unknown("hook option", key, sorted(taken)))
    return hooks


def _schedule_parser(name: str, annotation: Any, default: Any = None) -> Callable[[Any], Scheduler[Any]]:
    return lambda given: checked_schedule(name, default if given is None else given, annotation)


class TaskSettings(Settings):
    """The options of one task, which `Trainer` describes."""

    mix_ratio: Scheduler[float]
    batch_size: Scheduler[int] | None
    loss_weight: Scheduler[float]
    teacher: Teacher | None
    _parsers = {
        "mix_ratio": _schedule_parser("mix_ratio", NonNegative, 1),
        "batch_size": lambda given: None if given is None else checked_schedule("batch_size", given, Count),
        "loss_weight": _schedule_parser("loss_weight", NonNegative),
        "teacher": _parse_teacher,
    }

    def __init__(
        self,
        *,
        mix_ratio: Any = None,
        auxiliary: bool = False,
        batch_size: Any = None,
        loss_weight: Any = 1.0,
        metric_weight: NonNegative = 1.0,
        reuse_head_with: str | None = None,
        private_layers: Whole | None = None,
        teacher: Any = None,
        unlabelled: Any = None,
    ) -> None:
        self.mix_ratio = mix_ratio
        self.auxiliary = auxiliary
        self.batch_size = batch_size
        self.loss_weight = loss_weight
        self.metric_weight = metric_weight
        self.reuse_head_with = reuse_head_with
        self.private_layers = private_layers
        self.teacher = teacher
        self.unlabelled = unlabelled


def finished_teacher(task: TaskSettings) -> Teacher | None:
    """The task's teacher, if it is one that needs no training."""
    return task.teacher if task.teacher and task.teacher.model is not None else None


class RunSettings(Settings):
    """The options of a run, which `MultiHeadTrainer` describes."""

    # These leave the result as it is, rounding and dropout masks aside, and so may change when a run is resumed.
    INCIDENTAL = (
        *("checkpoint", "hooks", "num_workers", "progress", "fused", "devices", "precision"),
        *("micro_batch_size", "micro_batch_tokens", "gradient_checkpointing", "deterministic"),
    )

    batch_size: Scheduler[int]
    frozen_layers: Scheduler[Any]
    mixing: Mixing | None
    lora: LoRA | None
    optimizer: AdamW
    checkpoint: Checkpointing
    evaluation: Evaluating
    _parsers = {
        "batch_size": _schedule_parser("batch_size", Count),
        "frozen_layers": _schedule_parser("frozen_layers", Whole | Literal["all", "gradual"], 0),
        "mixing": _parse_mixing,
        "balancing": lambda given: given or "none",
        "lora": _parse_lora,
        "optimizer": partial(_parse_section, "optimizer", AdamW),
        "checkpoint": partial(_parse_section, "checkpoint", Checkpointing),
        "evaluation": partial(_parse_section, "evaluation", Evaluating),
        "hooks": get_train_hooks,
        "devices": checked_devices,
    }

    def __init__(
        self,
        *,
        seed: Whole = 0,
        defaults: Literal[1, 2] | None = None,
        batch_size: Any = 32,
        max_len: Count | None = None,
        max_steps: Count | None = None,
        sampling: Literal["interleave", "random"] = "interleave",
        share_batches: bool = True,
        mixing: Any = None,
        balancing: Literal["none", "uncertainty", "pcgrad", "equal_norm"] | None = "none",
        batches_per_step: Count | None = None,
        frozen_layers: Any = None,
        lora: Any = None,
        start_from: str | Path | None = None,
        old_tasks: Literal["keep", "drop", "drift"] = "keep",
        unlabelled: Any = None,
        unlabelled_epochs: Epochs = "auto",
        optimizer: Any = None,
        checkpoint: Any = None,
        evaluation: Any = None,
        hooks: Any = (),
        num_workers: Whole = 0,
        devices: Any = "auto",
        precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
        micro_batch_size: Count | None = None,
        micro_batch_tokens: Count | None = None,
        gradient_checkpointing: bool = False,
        deterministic: bool = False,
        fused: bool = True,
        progress: bool = True,
    ) -> None:
        self.seed = seed
        self.defaults = defaults
        self.batch_size = batch_size
        self.max_len = max_len
        self.max_steps = max_steps
        self.sampling = sampling
        self.share_batches = share_batches
        self.mixing = mixing
        self.balancing = balancing or "none"
        self.batches_per_step = batches_per_step
        self.frozen_layers = frozen_layers
        self.lora = lora
        self.start_from = start_from
        self.old_tasks = old_tasks
        self.unlabelled = unlabelled
        self.unlabelled_epochs = unlabelled_epochs
        self.optimizer = optimizer
        self.checkpoint = checkpoint
        self.evaluation = evaluation
        self.hooks = hooks
        self.num_workers = num_workers
        self.devices = devices
        self.precision = precision
        self.micro_batch_size = micro_batch_size
        self.micro_batch_tokens = micro_batch_tokens
        self.gradient_checkpointing = gradient_checkpointing
        self.deterministic = deterministic
        self.fused = fused
        self.progress = progress

    def get_config(self) -> dict[str, Any]:
        """The options as they are now. Sections and hooks are given as their objects, which may be changed too."""
        parsed = ("mixing", "balancing", "lora", "optimizer", "checkpoint", "evaluation", "hooks")
        return super().get_config() | {name: getattr(self, name) for name in parsed}

    def frozen_schedule(self, depth: int, epochs: int) -> Scheduler[int]:
        """How many of the lowest layers are frozen in each epoch. The embeddings are frozen with the first."""

        def count(epoch: int) -> int:
            value = self.frozen_layers.at(epoch)
            if value == "gradual":  # from the top layer alone in the first epoch, evenly down to all in the last
                return (depth - 1) * (epochs - 1 - epoch) // max(1, epochs - 1)
            if value != "all" and value > depth:
                raise ConfigError(f'frozen_layers is {value}, but the backbone has {depth}. Set fewer, or "all".')
            return depth if value == "all" else int(value)

        return Scheduler(
            {epoch: count(epoch) for epoch in range(epochs) if epoch == 0 or count(epoch) != count(epoch - 1)}
        )
