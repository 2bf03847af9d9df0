"""The config that trains one task by itself, on the budget that it has among the others."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from multihead.config.file import ConfigFile
from multihead.core.errors import ConfigError
from multihead.core.registry import HEADS
from multihead.core.scheduler import as_schedule
from multihead.model.private import private_count
from multihead.planning.budgets import exact
from multihead.training.setup.stages import Course

# These settle a task's budget or how it gets on with others. Left out, a change to them retrains only the joint run.
_RUN_KEYS = ("sampling_reference", "sampling", "share_batches", "mixing", "batches_per_step", "max_steps")
_TASK_KEYS = ("loss_weight", "metric_weight", "reuse_head_with", "private_layers")


@dataclass(frozen=True)
class _Stretch:
    """Some epochs of the joint run in which none of the task's own settings changes."""

    first: int
    epochs: Fraction
    steps: int


def varied(recipe: ConfigFile, config: Mapping[str, Any]) -> ConfigFile:
    """A recipe with another config, whose paths are found as those of the first are."""
    other = copy.copy(recipe)
    other.config = dict(config)
    return other


def alone(recipe: ConfigFile, course: Course, name: str) -> ConfigFile:
    """`course` is the recipe's own. Epochs are kept, so the task is scored as often as it is among the others."""
    stretches = _stretches(course, name)
    # Where the task sat out some stretch, the later ones move up.
    starts = {int(sum(one.epochs for one in stretches[:at])): stretch for at, stretch in enumerate(stretches)}

    def moved(value: Any) -> Any:
        return _schedule({start: as_schedule(value).at(stretch.first) for start, stretch in starts.items()})

    config = {key: value for key, value in recipe.config.items() if key not in _RUN_KEYS} | {"balancing": "none"}
    task = {key: value for key, value in recipe.tasks[name].items() if key not in _TASK_KEYS}
    for options, key in ((config, "batch_size"), (task, "batch_size"), (task, "train"), (task, "ops")):
        if len(as_schedule(options.get(key)).values) > 1:
            options[key] = moved(options[key])
    if len(as_schedule(frozen := config.get("frozen_layers")).values) > 1 or frozen == "gradual" or course.start.run:
        config["frozen_layers"] = moved(course.frozen_layers)
    if course.start.run:
        # Kept, the other tasks would be carried over, and that would freeze a trunk which the joint run trains.
        config["old_tasks"] = "drop"
    head = course.network.heads[name]
    # In place of frozen layers, private ones are no matter of sharing: without them the task could train fewer.
    if private_count(head) > course.network.backbone.info.depth - max(course.frozen_layers.values.values()):
        task["private_layers"] = private_count(head)
    if recipe.tasks[name].get("reuse_head_with"):
        task["head"] = {"type": HEADS.name_of(type(head)), **head.get_config()}
    task["mix_ratio"] = _schedule({start: _ratio(course, name, stretch) for start, stretch in starts.items()})
    config["num_epochs"] = float(sum(stretch.epochs for stretch in stretches))
    evaluation = course.settings.evaluation
    if evaluation.every:
        times = math.ceil(course.plan.total_steps / evaluation.every)
        config["evaluation"] = evaluation.get_config() | {"every": math.ceil(sum(s.steps for s in stretches) / times)}
    return varied(recipe, config | {"tasks": {name: task}})


def batch_size(course: Course, name: str, epoch: int) -> int:
    return int((course.trainers[name].batch_size or course.settings.batch_size).at(epoch))


def _stretches(course: Course, name: str) -> list[_Stretch]:
    """Those in which the task trains. A step in which its loss has no weight is not one of its own."""
    plan, found, before = course.plan, list[_Stretch](), None
    end = min(exact(course.num_epochs), Fraction(len(plan.epoch_ends)))
    for phase, stop in zip(plan.phases, [*(Fraction(p.first_epoch) for p in plan.phases[1:]), end], strict=True):
        first = phase.first_epoch
        own = id(course.data[name].at(first)), batch_size(course, name, first), course.frozen_layers.at(first)
        steps = phase.budgets.get(name, 0) if course.trainers[name].loss_weight.at(first) else 0
        if own == before:
            first, steps = found[-1].first, found.pop().steps + steps
        found.append(_Stretch(first, stop - first, steps))
        before = own
    if not any(stretch.steps for stretch in found):
        raise ConfigError(
            f"Task {name!r} is never trained, so there is nothing to compare. Raise max_steps or its loss_weight."
        )
    return [stretch for stretch in found if stretch.steps]


def _ratio(course: Course, name: str, stretch: _Stretch) -> float:
    examples = course.data[name].at(stretch.first).supply.examples
    return float(stretch.steps / (stretch.epochs * max(1, examples // batch_size(course, name, stretch.first))))


def _schedule(values: Mapping[int, Any]) -> Any:
    """As YAML writes one, with only the epochs at which the value changes."""
    kept: dict[int, Any] = {}
    for epoch, value in values.items():
        if not kept or kept[max(kept)] != value:
            kept[epoch] = value
    return kept if len(kept) > 1 else kept[0]
