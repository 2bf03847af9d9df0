"""The second stage: plans the tasks' steps. It needs no weights, and tokenizes nothing."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

from multihead.backbones.base import Backbone
from multihead.config.file import backbone_arguments
from multihead.config.sections import BASE_RATE, Evaluating, offer_rate
from multihead.config.settings import RunSettings, finished_teacher
from multihead.core.errors import ConfigError, unknown, warn
from multihead.core.options import Configurable, Settings
from multihead.core.scheduler import Scheduler
from multihead.model.task import warn_of_missing_sources
from multihead.planning.automatic import (
    LEAST_EPOCHS,
    MOST_PASSES,
    auto_epochs,
    auto_evaluation_interval,
    auto_rate,
    auto_taught_steps,
)
from multihead.planning.budgets import TaskRequest, budget_warnings, exact
from multihead.planning.plan import Plan
from multihead.planning.planner import make_plan
from multihead.training.data.soft_targets import TaughtTask
from multihead.training.data.tasks import PreparedTask, PreparedTasks
from multihead.training.optim.balancing import BALANCERS
from multihead.training.setup.reading import Definitions, Sources, read_tasks
from multihead.training.setup.teachers import FinishedTeacher, Splits, taught_tasks
from multihead.training.setup.warm_start import WarmStart


@dataclass(frozen=True)
class PlannedRun:
    """All that the settings and the data settle. `dev_rows` are the records that each task holds out.

    `taught` has the tasks' parts that train on soft targets, and `finished_teachers` is by student.
    """

    settings: RunSettings
    backbone: Backbone
    tasks: PreparedTasks
    warm_start: WarmStart
    plan: Plan
    num_epochs: float
    frozen_layers: Scheduler[int]
    dev_rows: Mapping[str, Sequence[int]]
    auto_evaluation_interval: int | None
    sources: Sources
    taught: Mapping[str, TaughtTask]
    finished_teachers: Mapping[str, FinishedTeacher]

    @property
    def trained(self) -> PreparedTasks:
        """All that the plan's steps train, by the plan's names."""
        return {**self.tasks, **self.taught}

    def is_labelled(self, task: str) -> bool:
        """Whether a task has training data. If not, it learns from its teacher alone."""
        return bool(self.tasks[task].data.at(0).examples)

    def teacher_options(self, name: str) -> dict[str, Any]:
        """All the options of a teacher that is to be trained, with what it takes from its student filled in.

        It takes them as the user gave them, so what is "auto" is decided anew for the teacher.
        """
        task, settings = self.tasks[name], self.settings
        assert task.settings.teacher is not None
        own = task.settings.teacher.get_config()
        optimizer = Settings.get_config(settings.optimizer) | ({"lr": "auto"} if own["backbone"] else {})
        # A schedule of data is laid out over the run's epochs, and the teacher must see all of it.
        is_scheduled = own["num_epochs"] == "auto" and len(task.data.values) > 1
        return {
            "backbone": own["backbone"] and backbone_arguments(own["backbone"]),
            "num_epochs": float(self.num_epochs) if is_scheduled else own["num_epochs"],
            "batch_size": own["batch_size"],
            "max_len": own["max_len"] or task.reader.get_config().get("max_len") or settings.max_len or "auto",
            "head": Configurable.get_config(task.head) | (own["head"] or {}),
            "optimizer": optimizer | (own["optimizer"] or {}),
            "evaluation": settings.evaluation.get_config() | (own["evaluation"] or {}),
            "lora": own["lora"],
        }

    @property
    def evaluation(self) -> Evaluating:
        """The settings of evaluation, with the interval that an automatic length calls for if none was given."""
        given = self.settings.evaluation
        if given.every or not self.auto_evaluation_interval:
            return given
        spaced = copy.copy(given)
        spaced.every = self.auto_evaluation_interval
        return spaced


def plan_run(
    settings: RunSettings,
    definitions: Definitions,
    sources: Sources,
    reference: str | None,
    num_epochs: float | Literal["auto"],
    dev_rows: Mapping[str, Sequence[int]] | None = None,
    splits: Splits | None = None,
) -> PlannedRun:
    """Reads the data and plans. With no `reference`, the first task that has labelled data is the sampling reference.

    The texts of `splits` are kept from the teachers.
    """
    if reference and reference not in definitions:
        raise ConfigError(unknown("sampling_reference", reference, definitions))
    if settings.mixing and reference:
        warn("sampling_reference has no effect with `mixing`, which goes by every task's size. Leave it out.")
    backbone = next(iter(definitions.values())).backbone
    warm_start, legacy = WarmStart.open(settings, backbone, definitions), settings.defaults == 1
    teachers = {
        name: FinishedTeacher.describe(name, teacher, backbone)
        for name, task in definitions.items()
        if (teacher := finished_teacher(task))
    }
    tasks, dev_rows = read_tasks(settings, definitions, sources, warm_start, dev_rows or {}, teachers)
    warn_of_missing_sources({**warm_start.tasks, **tasks})
    taught, about_texts = taught_tasks(settings, tasks, teachers, splits or {})
    requests = [_request(task) for name, task in tasks.items() if name not in taught]
    if reference in taught:
        raise ConfigError(f"sampling_reference is {reference!r}, which has no `train` data. Choose a task with some.")
    reference, notes = reference or next(iter([*(r.name for r in requests), *tasks])), [*warm_start.notes(tasks)]
    notes += about_texts
    for name, task in tasks.items():
        if count := len(task.data.at(0).label_examples):
            notes.append(f"{name} has few examples of {count:,} labels, and is also trained on their names.")

    if num_epochs != "auto":
        epochs = num_epochs
    elif not requests:
        epochs = max(1, *(_taught_steps(t, settings.unlabelled_epochs) // _one_pass(t) for t in taught.values()))
    elif legacy:
        epochs = LEAST_EPOCHS
    else:
        epochs = auto_epochs(requests, reference, settings.mixing)
        notes.append(f"num_epochs is {epochs}, chosen from the size of the data.")
    # With no labelled data, an epoch can only mean a pass over the unlabelled text.
    passes = settings.unlabelled_epochs if requests or settings.unlabelled_epochs != "auto" else epochs
    requests += [_taught_request(task, passes, epochs) for task in taught.values()]
    if offer_rate(settings.optimizer, BASE_RATE if legacy else auto_rate(backbone.info)) and not legacy:
        notes.append(f"optimizer.lr is {settings.optimizer.lr:g}, chosen from the size of the backbone.")
    depth = max(1, backbone.info.depth)  # the embeddings freeze with the first layer, even where there is none
    frozen = warm_start.frozen_layers(settings, settings.frozen_schedule(depth, math.ceil(epochs)), depth)
    if settings.lora and min(frozen.values.values()) == depth:
        warn("frozen_layers freezes the adapters too, so lora has no effect. Drop one of the two.")

    for name, task in tasks.items() if min(frozen.values.values()) == depth else ():
        if not (task.head._has_weights or task.settings.private_layers):
            warn(
                f"Task {name!r} learns nothing: the encoder is frozen, and its head has no weights. Set private_layers."
            )

    loss_weights = {f"{name}.loss_weight": task.settings.loss_weight for name, task in tasks.items()}
    per_task_gradients = BALANCERS[settings.balancing].combines_gradients
    plan = make_plan(
        requests,
        reference=reference,
        num_epochs=epochs,
        seed=settings.seed,
        sampling=settings.sampling,
        share=settings.share_batches,
        max_steps=settings.max_steps,
        mixing=settings.mixing,
        batches_per_step=settings.batches_per_step or ("groups" if per_task_gradients else 1),
        schedules={"frozen_layers": frozen} | loss_weights,
    )
    _check_everything_trains(plan, {**tasks, **taught})
    if per_task_gradients and _tasks_never_meet(plan):
        warn(f"balancing: {settings.balancing} has no effect, as no step holds two tasks. Leave batches_per_step out.")
    if num_epochs == "auto" and epochs > MOST_PASSES and plan.total_steps != settings.max_steps:
        # A small reference task is repeated for a larger one's sake, and so many epochs are not the user's wish.
        plan = replace(plan, warnings=tuple(budget_warnings(plan.tasks, exact(MOST_PASSES))))
    for warning in plan.warnings:
        warn(warning)
    interval = auto_evaluation_interval(plan.epoch_ends) if num_epochs == "auto" else None
    plan = replace(plan, notes=(*notes, *plan.notes))
    return PlannedRun(
        settings, backbone, tasks, warm_start, plan, epochs, frozen, dev_rows, interval, sources, taught, teachers
    )


def _request(task: PreparedTask) -> TaskRequest:
    summaries, labels = task.data.map(lambda data: data.summary), task.reader.schema.labels
    return TaskRequest(task.name, summaries, task.batch_size, task.settings.mix_ratio, labels, task.auxiliary)


def _taught_request(task: TaughtTask, passes: float | Literal["auto"], epochs: float) -> TaskRequest:
    """Its `mix_ratio` counts only where it is 0, or else tasks on the same texts could not share their batches."""
    taking_part = task.settings.mix_ratio.map(lambda ratio: float(ratio > 0))
    rate = Fraction(_taught_steps(task, passes)) / (exact(epochs) or 1)
    return replace(_request(task), mix_ratio=taking_part, rate=rate)


def _taught_steps(task: TaughtTask, passes: float | Literal["auto"]) -> int:
    if passes != "auto":
        return math.ceil(exact(passes) * _one_pass(task))
    pool = task.examples.pool
    return auto_taught_steps(_one_pass(task), max(1, (len(pool) - pool.copies) // task.batch_size.at(0)))


def _one_pass(task: PreparedTask) -> int:
    return _request(task).steps_per_epoch(0)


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
