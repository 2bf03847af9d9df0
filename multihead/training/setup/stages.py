"""The stages of a run with teachers: the run that trains each teacher, and what every stage costs."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from multihead.backbones.base import Backbone
from multihead.backbones.loading import open_backbone
from multihead.config.sections import Teacher
from multihead.config.settings import RunSettings
from multihead.core.encoder import EncoderInfo
from multihead.core.errors import ConfigError, MultiheadWarning
from multihead.core.records import Example
from multihead.core.saved import MODEL
from multihead.model.task import Task
from multihead.planning.plan import Stage
from multihead.training.data.sets import Source
from multihead.training.data.tasks import TaskDefinition
from multihead.training.setup.building import check_buildable
from multihead.training.setup.planning import PlannedRun, plan_run

# The others are the teacher's own, or are about the student's mix of tasks and which of its weights learn.
_INHERITED = {"seed", "defaults", "batch_size", "max_steps", *RunSettings.INCIDENTAL} - {"hooks"}
# The length of a set's texts is judged by so many of them.
_SAMPLE = 64
# A step runs the encoder forward, and then backward at twice the cost.
_PASSES_A_STEP = 3


def plan_teacher(run: PlannedRun, name: str, *, has_dev: bool, weights: bool) -> PlannedRun:
    """The run that trains a task's teacher. It holds out the same dev rows as the student's."""
    task, own = run.tasks[name], run.teacher_options(name)
    backbone, head = open_backbone(**_backbone_of(run, name), weights=weights), type(task.head)(**own["head"])
    definition = TaskDefinition(name, backbone, head, batch_size=own["batch_size"] or task.settings.batch_size)

    options = {key: value for key, value in run.settings.get_config().items() if key in _INHERITED}
    options |= {key: own[key] for key in ("optimizer", "evaluation", "lora")}
    if not (has_dev or name in run.dev_rows):
        options["evaluation"] |= {"patience": None}
    if own["backbone"] is None and name in run.warm_start.tasks:
        options |= {"start_from": run.warm_start.run, "old_tasks": "drop"}
    options["max_len"] = None if own["max_len"] == "auto" else own["max_len"]
    sources = {name: run.sources[name].map(Source.without_max_len)}
    return plan_run(RunSettings(**options), {name: definition}, sources, None, own["num_epochs"], run.dev_rows)


def teacher_of(run: PlannedRun, name: str) -> Teacher:
    teacher = run.tasks[name].settings.teacher
    assert teacher is not None
    return teacher


def teacher_name(run: PlannedRun, name: str) -> str:
    """A task's teacher, as the plan and the report call it."""
    if name in run.finished_teachers:
        model = teacher_of(run, name).model
        return _short(model) if isinstance(model, str | os.PathLike) else "a predictor"
    return f"{_short(_backbone_of(run, name)['name'])}, alone"


def student_name(backbone: Backbone) -> str:
    layers = f", {backbone.info.depth} of its layers" if "layers" in backbone.origin else ""
    return _short(backbone.origin.get("name", type(backbone).__name__)) + layers


def with_stages(run: PlannedRun) -> PlannedRun:
    """The run with its stages in its plan. A teacher that could not be trained is refused now."""
    return replace(run, plan=replace(run.plan, stages=tuple(_stages(run)))) if run.taught else run


def _stages(run: PlannedRun) -> Iterator[Stage]:
    for taught in run.taught.values():
        name, pool = taught.student, taught.examples.pool
        if finished := run.finished_teachers.get(name):
            task, encoder = finished.task, finished.encoder
        else:
            with warnings.catch_warnings(action="ignore", category=MultiheadWarning):  # the student's were the same
                planned = plan_teacher(run, name, has_dev=False, weights=False)
            check_buildable(planned)
            yield _training("train teacher", planned, teacher_name(run, name))
            task, encoder = planned.tasks[name], planned.backbone.info
        work = len(pool) * _work(task, pool, encoder) if encoder else None
        yield Stage("label", (name,), teacher_name(run, name), None, len(pool), work)
    yield _training("train student", run, student_name(run.backbone))


def _training(kind: str, run: PlannedRun, model: str) -> Stage:
    examples, work = 0, 0.0
    for phase in run.plan.phases:
        for group in phase.groups:
            first = group.tasks[0]
            task, drawn = run.trained[first], group.steps * group.batch_size
            texts = run.taught[first].examples.pool if first in run.taught else task.data.at(phase.first_epoch).examples
            examples, work = examples + drawn, work + _PASSES_A_STEP * drawn * _work(task, texts, run.backbone.info)
    return Stage(kind, tuple(run.tasks), model, run.plan.total_steps, examples, work)


def _work(task: Task, examples: Sequence[Example], encoder: EncoderInfo) -> float:
    """The operations of a forward pass over one text: two for each weight and token, and 12 width² weights a layer."""
    sample = examples[:: -(-len(examples) // _SAMPLE)]
    tokens = len(task.collate(sample, "predict", [0] * len(sample)).tokens.token_ids) / len(sample)
    return 2 * 12 * encoder.depth * encoder.width**2 * tokens


def _backbone_of(run: PlannedRun, name: str) -> dict[str, Any]:
    if given := run.teacher_options(name)["backbone"]:
        return {"name": None, **given}
    if not run.backbone.origin:
        raise ConfigError(
            f"The teacher of task {name!r} needs a backbone of its own, but the student's did not come from "
            "backbones.load, and so cannot be loaded again. Name one, as in teacher={'backbone': NAME}."
        )
    return run.backbone.origin | {"layers": None}


def _short(name: str | os.PathLike[str]) -> str:
    """The last part of a name on the hub, or of a folder's path. A run's `model` folder goes by its run's."""
    path = Path(name)
    return f"{path.parent.name}/{path.name}" if path.name == MODEL else path.name or str(path)
