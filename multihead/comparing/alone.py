"""The config that trains one task by itself, on the budget that it has among the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from multihead.config.file import ConfigFile
from multihead.core.errors import ConfigError
from multihead.core.registry import HEADS
from multihead.core.scheduler import as_schedule
from multihead.planning.automatic import MOST_PASSES
from multihead.planning.budgets import exact
from multihead.planning.plan import Plan
from multihead.training.data.soft_targets import TAUGHT_SUFFIX
from multihead.training.setup.building import TrainingSetup

# These settle a task's budget or how it gets on with others. Left out, a change to them retrains only the joint run.
_RUN_KEYS = ("sampling_reference", "sampling", "share_batches", "mixing", "batches_per_step", "max_steps")
_TASK_KEYS = ("loss_weight", "metric_weight", "reuse_head_with", "private_layers")
# Alone, a task is a plain model, which learns from its labelled data and nothing else.
_TEACHING_KEYS = ("teacher", "unlabelled", "unlabelled_epochs")


@dataclass(frozen=True)
class _Stretch:
    """Some epochs of the joint run in which none of the task's own settings changes."""

    first: int
    epochs: Fraction
    steps: int


def alone(config_file: ConfigFile, setup: TrainingSetup, name: str) -> ConfigFile:
    """`setup` is the config file's own. Epochs are kept, so the task is scored as often as it is among the others."""
    stretches = _stretches(setup, name)
    # Where the task sat out some stretch, the later ones move up.
    starts = {int(sum(earlier.epochs for earlier in stretches[:at])): stretch for at, stretch in enumerate(stretches)}

    def moved(value: Any) -> Any:
        return _schedule({start: as_schedule(value).at(stretch.first) for start, stretch in starts.items()})

    config = {key: value for key, value in config_file.content.items() if key not in (*_RUN_KEYS, *_TEACHING_KEYS)}
    config["balancing"] = "none"
    dropped = (*_TASK_KEYS, *(_TEACHING_KEYS if setup.tasks[name].settings.teacher else ()))
    task = {key: value for key, value in config_file.tasks[name].items() if key not in dropped}
    for options, key in ((config, "batch_size"), (task, "batch_size"), (task, "train"), (task, "ops")):
        if len(as_schedule(options.get(key)).values) > 1:
            options[key] = moved(options[key])
    frozen = config.get("frozen_layers")
    if len(as_schedule(frozen).values) > 1 or frozen == "gradual" or setup.warm_start.run:
        config["frozen_layers"] = moved(setup.frozen_layers)
    if setup.warm_start.run:
        # Kept, the other tasks would be carried over, and that would freeze a trunk which the joint run trains.
        config["old_tasks"] = "drop"
    head, private = setup.network.heads[name], setup.network.private_layers(name)
    # In place of frozen layers, private ones are no matter of sharing: without them the task could train fewer.
    if private > setup.network.backbone.info.depth - max(setup.frozen_layers.values.values()):
        task["private_layers"] = private
    if config_file.tasks[name].get("reuse_head_with"):
        task["head"] = {"type": HEADS.name_of(type(head)), **head.get_config()}
    task["mix_ratio"] = _schedule({start: _ratio(setup, name, stretch) for start, stretch in starts.items()})
    config["num_epochs"] = float(sum(stretch.epochs for stretch in stretches))
    evaluation = setup.evaluation
    if evaluation.every:
        times = math.ceil(setup.plan.total_steps / evaluation.every)
        config["evaluation"] = evaluation.get_config() | {"every": math.ceil(sum(s.steps for s in stretches) / times)}
    single = config_file.with_content(config | {"tasks": {name: task}})
    single.dev_rows = setup.dev_rows
    return single


def _stretches(setup: TrainingSetup, name: str) -> list[_Stretch]:
    """Those in which the task trains. A step in which its loss has no weight is not one of its own."""
    plan, task = setup.plan, setup.tasks[name]
    found, before, longer = list[_Stretch](), None, _for_taught_steps(plan, name)
    end = min(exact(setup.num_epochs), Fraction(len(plan.epoch_ends)))
    for phase, stop in zip(plan.phases, [*(Fraction(p.first_epoch) for p in plan.phases[1:]), end], strict=True):
        first = phase.first_epoch
        settings = id(task.data.at(first)), task.batch_size.at(first), setup.frozen_layers.at(first)
        steps = phase.budgets.get(name, 0) if task.settings.loss_weight.at(first) else 0
        steps = round(steps * longer)
        if settings == before:
            first, steps = found[-1].first, found.pop().steps + steps
        found.append(_Stretch(first, stop - first, steps))
        before = settings
    if not any(stretch.steps for stretch in found):
        raise ConfigError(
            f"Task {name!r} is never trained, so there is nothing to compare. Raise max_steps or its loss_weight."
        )
    return [stretch for stretch in found if stretch.steps]


def _for_taught_steps(plan: Plan, name: str) -> float:
    """How many times its steps a taught task gets alone, so that a gain is not just that of longer training.

    Its steps on unlabelled text count too, for as many passes as its labelled data can make use of.
    """
    labelled, taught = plan.tasks[name], plan.budgets.get(name + TAUGHT_SUFFIX, 0)
    steps = min(labelled.steps + taught, MOST_PASSES * labelled.steps_per_epoch)
    return max(1.0, steps / max(labelled.steps, 1))


def _ratio(setup: TrainingSetup, name: str, stretch: _Stretch) -> float:
    examples = setup.tasks[name].data.at(stretch.first).summary.examples
    return float(stretch.steps / (stretch.epochs * max(1, examples // setup.tasks[name].batch_size.at(stretch.first))))


def _schedule(values: Mapping[int, Any]) -> Any:
    """As YAML writes one, with only the epochs at which the value changes."""
    kept: dict[int, Any] = {}
    for epoch, value in values.items():
        if not kept or kept[max(kept)] != value:
            kept[epoch] = value
    return kept if len(kept) > 1 else kept[0]
