"""Binds readers, the backbone and heads into tasks, and plans their training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from multihead.backbones.base import Backbone
from multihead.config.settings import RunSettings
from multihead.core.errors import ConfigError, warn
from multihead.core.records import Schema
from multihead.core.scheduler import Scheduler, as_schedule
from multihead.core.spec import check_io
from multihead.distributed.world import World
from multihead.engine import devices
from multihead.engine.precision import Precision
from multihead.heads.base import Head
from multihead.model.manifest import new_task
from multihead.model.network import Network
from multihead.model.task import Task
from multihead.planning.budgets import Demand
from multihead.planning.plan import Plan
from multihead.planning.planner import make_plan
from multihead.readers.base import Reader
from multihead.training.data.sets import TrainingSet, read_phases, surveyed
from multihead.training.optim.balancing import BALANCERS
from multihead.training.setup.network import build_parts, head_owners
from multihead.training.setup.warm_start import Start, earlier_tasks

if TYPE_CHECKING:
    from multihead.training.trainer import Trainer


@dataclass(frozen=True)
class Course:
    """All that is settled before the first step. The readers in `data` are bound.

    `sizes` gives each example's tokens, before any augmentation. `trained_before` names the parts that an earlier
    run has changed. `tasks` are those that train, and `model_tasks` adds those carried over from `start`.
    """

    settings: RunSettings
    trainers: Mapping[str, "Trainer"]
    tasks: Mapping[str, Task]
    data: Mapping[str, Scheduler[TrainingSet]]
    network: Network
    plan: Plan
    num_epochs: float
    frozen_layers: Scheduler[int]
    sizes: Mapping[str, Scheduler[np.ndarray]]
    world: World
    start: Start
    model_tasks: Mapping[str, Task]
    backbone_digest: str
    trained_before: tuple[str, ...]


def make_course(
    settings: RunSettings,
    trainers: Mapping[str, "Trainer"],
    given: Mapping[str, Any],
    reference: str,
    epochs: float,
    world: World,
) -> Course:
    backbone = next(iter(trainers.values())).backbone
    start = Start.open(settings, trainers)
    depth = max(1, backbone.info.depth)  # the embeddings freeze with the first layer, even where there is none
    frozen = start.frozen_layers(settings, settings.frozen_schedule(depth, math.ceil(epochs)), depth)
    if settings.lora and min(frozen.values.values()) == depth:
        warn("frozen_layers freezes the adapters too, so lora has no effect. Drop one of the two.")
    owners = head_owners(trainers)
    earlier = earlier_tasks(start, owners)
    heads: dict[str, Head] = {name: trainers[owner].head for name, owner in owners.items()}
    readers = {name: _phases(name, given[name]) for name in trainers}
    for name, schedule in readers.items():
        for reader in schedule.values.values():
            if name in earlier:
                earlier[name].check(name, reader, heads[name])
            check_io(name, reader, backbone, heads[name])

    data = {name: read_phases(name, schedule, settings.seed) for name, schedule in readers.items()}
    tasks, schemas = {}, _schemas(data, owners)
    schemas |= {
        name: one.schema(name, schemas[name], data[name].at(0).reader.own_facts) for name, one in earlier.items()
    }
    for name, trainer in trainers.items():
        max_len = settings.max_len or (start.tasks[name].reader.max_len if name in start.tasks else None)
        data[name] = Scheduler(
            {at: _bound(name, one, backbone, schemas[name], max_len) for at, one in data[name].values.items()}
        )
        reader = data[name].at(0).reader
        tasks[name] = new_task(name, reader, heads[name], head_of=owners[name], auxiliary=trainer.auxiliary)
        if name in earlier:
            earlier[name].go_on(tasks[name], data[name].values.values())

    demands = [
        Demand(
            name,
            data[name].map(lambda one: one.supply),
            trainer.batch_size or settings.batch_size,
            trainer.mix_ratio,
            tasks[name].reader.schema.labels,
            trainer.auxiliary,
        )
        for name, trainer in trainers.items()
    ]
    plan = make_plan(
        demands,
        reference=reference,
        num_epochs=epochs,
        seed=settings.seed,
        sampling=settings.sampling,
        share=settings.share_batches,
        max_steps=settings.max_steps,
        mixing=settings.mixing,
        batches_per_step=settings.batches_per_step or ("groups" if BALANCERS[settings.balancing].blends else 1),
        schedules={"frozen_layers": frozen} | {f"{name}.loss_weight": t.loss_weight for name, t in trainers.items()},
    )
    plan = replace(plan, notes=(*start.notes(list(trainers)), *plan.notes))
    _check_every_phase_trains(plan, trainers)
    _check_gradients_meet(plan, settings.balancing)
    for doubt in plan.warnings:
        warn(doubt)
    data, sizes = surveyed(tasks, data)
    lineage = build_parts(settings, trainers, owners, heads, schemas, earlier)
    heads = start.all_heads(heads)
    precision = Precision.resolve(settings.precision)
    network = Network(
        backbone,
        heads,
        precision.backend(settings.fused),
        precision=precision,
        recompute=settings.gradient_checkpointing,
    )
    devices.move_to_device(network.parts().values())
    every = start.all_tasks(tasks, heads)
    return Course(settings, trainers, tasks, data, network, plan, epochs, frozen, sizes, world, start, every, *lineage)


def _phases(name: str, given: Any) -> Scheduler[Reader]:
    """A task's readers by epoch, from a schedule of them, from the schedules within one, or from both."""
    outer = as_schedule(given)
    for reader in outer.values.values():
        if not isinstance(reader, Reader):
            raise ConfigError(f"Task {name!r} got {reader!r:.60}. Give it a reader, as in ClassifyReader(path).")
    inner = outer.map(lambda reader: reader.phases())
    changes = {epoch for one in inner.values.values() for epoch in one.values if inner.at(epoch) is one}
    return Scheduler({epoch: inner.at(epoch).at(epoch) for epoch in {*outer.values, *changes}})


def _schemas(data: Mapping[str, Scheduler[TrainingSet]], owners: Mapping[str, str]) -> dict[str, Schema]:
    """A head's labels come from all the data that it will see, in every phase and every task that shares it."""
    schemas = {}
    for owner in dict.fromkeys(owners.values()):
        sets = [one for name in data if owners[name] == owner for one in data[name].values.values()]
        pooled = sets[0].reader.learn([example for one in sets for example in one.examples])
        sharing = [name for name in data if owners[name] == owner]
        for name in sharing:
            reader, facts = data[name].at(0).reader, dict(pooled.facts)
            if len(sharing) > 1 and reader.own_facts:
                own = reader.learn([example for one in data[name].values.values() for example in one.examples]).facts
                facts |= {key: own[key] for key in reader.own_facts if key in own}
            schemas[name] = replace(pooled, facts=facts)
    return schemas


def _bound(name: str, one: TrainingSet, backbone: Backbone, schema: Schema, max_len: int | None) -> TrainingSet:
    asked, limit = one.reader.get_config().get("max_len") or max_len, backbone.info.max_len
    if asked and asked > limit:
        raise ConfigError(f"Task {name!r} has max_len {asked}, but the backbone takes {limit} tokens. Lower it.")
    return replace(
        one, reader=one.reader.bind(backbone.tokenizer, schema, asked or min(one.reader.default_max_len, limit))
    )


def _check_gradients_meet(plan: Plan, balancing: str) -> None:
    apart = all(phase.batches_per_step == 1 for phase in plan.phases) and all(len(one) == 1 for one in plan.groups)
    if apart and any(len(phase.groups) > 1 for phase in plan.phases) and BALANCERS[balancing].blends:
        warn(f"balancing: {balancing} has no effect, as no step holds two tasks. Leave batches_per_step out.")


def _check_every_phase_trains(plan: Plan, trainers: Mapping[str, "Trainer"]) -> None:
    for phase in plan.phases:
        if not any(trainers[name].loss_weight.at(phase.first_epoch) for name in phase.budgets):
            raise ConfigError(f"There is nothing to train in epoch {phase.first_epoch}: every loss_weight is 0 there.")
    for name, steps in plan.budgets.items():
        if not steps:
            warn(f"max_steps ends the run before the first step of task {name!r}, which learns nothing in it.")
