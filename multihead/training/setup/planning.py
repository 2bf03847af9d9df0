"""The second stage: plans the tasks' steps. It needs no weights, and tokenizes nothing."""

import math
from dataclasses import dataclass, replace

from multihead.backbones.base import Backbone
from multihead.config.settings import RunSettings
from multihead.core.errors import ConfigError, unknown, warn
from multihead.core.scheduler import Scheduler
from multihead.planning.budgets import TaskRequest
from multihead.planning.plan import Plan
from multihead.planning.planner import make_plan
from multihead.training.data.tasks import PreparedTask, PreparedTasks
from multihead.training.optim.balancing import BALANCERS
from multihead.training.setup.reading import Definitions, Sources, read_tasks
from multihead.training.setup.warm_start import WarmStart


@dataclass(frozen=True)
class PlannedRun:
    """All that the settings and the data settle."""

    settings: RunSettings
    backbone: Backbone
    tasks: PreparedTasks
    warm_start: WarmStart
    plan: Plan
    num_epochs: float
    frozen_layers: Scheduler[int]


def plan_run(
    settings: RunSettings, definitions: Definitions, sources: Sources, reference: str | None, num_epochs: float
) -> PlannedRun:
    """Reads the data and plans. With no `reference`, the first task is the sampling reference."""
    if reference and reference not in definitions:
        raise ConfigError(unknown("sampling_reference", reference, definitions))
    if settings.mixing and reference:
        warn("sampling_reference has no effect with `mixing`, which goes by every task's size. Leave it out.")
    backbone = next(iter(definitions.values())).backbone
    warm_start = WarmStart.open(settings, backbone, definitions)
    depth = max(1, backbone.info.depth)  # the embeddings freeze with the first layer, even where there is none
    frozen = warm_start.frozen_layers(settings, settings.frozen_schedule(depth, math.ceil(num_epochs)), depth)
    if settings.lora and min(frozen.values.values()) == depth:
        warn("frozen_layers freezes the adapters too, so lora has no effect. Drop one of the two.")

    tasks = read_tasks(settings, definitions, sources, warm_start)
    loss_weights = {f"{name}.loss_weight": task.settings.loss_weight for name, task in tasks.items()}
    per_task_gradients = BALANCERS[settings.balancing].combines_gradients
    plan = make_plan(
        [_request(task) for task in tasks.values()],
        reference=reference or next(iter(tasks)),
        num_epochs=num_epochs,
        seed=settings.seed,
        sampling=settings.sampling,
        share=settings.share_batches,
        max_steps=settings.max_steps,
        mixing=settings.mixing,
        batches_per_step=settings.batches_per_step or ("groups" if per_task_gradients else 1),
        schedules={"frozen_layers": frozen} | loss_weights,
    )
    _check_everything_trains(plan, tasks)
    if per_task_gradients and _tasks_never_meet(plan):
        warn(f"balancing: {settings.balancing} has no effect, as no step holds two tasks. Leave batches_per_step out.")
    for warning in plan.warnings:
        warn(warning)
    plan = replace(plan, notes=(*warm_start.notes(tasks), *plan.notes))
    return PlannedRun(settings, backbone, tasks, warm_start, plan, num_epochs, frozen)


def _request(task: PreparedTask) -> TaskRequest:
    summaries, labels = task.data.map(lambda data: data.summary), task.reader.schema.labels
    return TaskRequest(task.name, summaries, task.batch_size, task.settings.mix_ratio, labels, task.auxiliary)


def _tasks_never_meet(plan: Plan) -> bool:
    apart = all(phase.batches_per_step == 1 for phase in plan.phases) and all(len(group) == 1 for group in plan.groups)
    return apart and any(len(phase.groups) > 1 for phase in plan.phases)


def _check_everything_trains(plan: Plan, tasks: PreparedTasks) -> None:
    for phase in plan.phases:
        if not any(tasks[name].settings.loss_weight.at(phase.first_epoch) for name in phase.budgets):
            raise ConfigError(f"There is nothing to train in epoch {phase.first_epoch}: every loss_weight is 0 there.")
    for name, steps in plan.budgets.items():
        if not steps:
            warn(f"max_steps ends the run before the first step of task {name!r}, which learns nothing in it.")
