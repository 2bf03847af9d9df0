"""The plan is a value: which tasks train at each step, and on which stretch of their data."""

import bisect
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

STAGE_COLUMNS = ("stage", "tasks", "model", "steps", "examples", "TFLOP", "share")


@dataclass(frozen=True)
class Draw:
    """One group's batch: `size` rows from place `start` in the first task's stream."""

    tasks: tuple[str, ...]
    start: int
    size: int


@dataclass(frozen=True)
class Step:
    """One update, on one batch or on several. `index` and `epoch` count from 0."""

    index: int
    epoch: int
    draws: tuple[Draw, ...]

    @property
    def tasks(self) -> tuple[str, ...]:
        """The names of the tasks that it trains."""
        return tuple(dict.fromkeys(task for draw in self.draws for task in draw.tasks))

    @property
    def start(self) -> int:
        """That of the first batch."""
        return self.draws[0].start

    @property
    def size(self) -> int:
        """The number of examples in all its batches."""
        return sum(draw.size for draw in self.draws)


@dataclass(frozen=True)
class Group:
    """Tasks that share each batch, its encoder pass and its update. Most groups have one task."""

    tasks: tuple[str, ...]
    batch_size: int
    steps: int
    start: int


@dataclass(frozen=True)
class Phase:
    """A stretch of epochs in which no scheduled value changes. `changes` gives those that changed as it began.

    Its n-th batch is the `turns[n]`-th of the group `order[n]`. Each step takes the next `batches_per_step` of them.
    """

    first_epoch: int
    first_step: int
    groups: tuple[Group, ...]
    changes: Mapping[str, Any]
    order: np.ndarray = field(repr=False, compare=False)
    turns: np.ndarray = field(repr=False, compare=False)
    batches_per_step: int = 1

    @property
    def budgets(self) -> dict[str, int]:
        """The number of steps that each task gets in this phase."""
        return {task: group.steps for group in self.groups for task in group.tasks}


@dataclass(frozen=True)
class TaskPlan:
    """`examples` and `steps_per_epoch` are those of the first epoch. `passes` is how often the data is seen.

    If it is `taught`, the examples are texts that a teacher labels. A task that has labelled data too has a second
    entry for those, named `TASK/unlabelled`.
    """

    examples: int
    steps_per_epoch: int
    steps: int
    passes: float
    labels: tuple[str, ...]
    auxiliary: bool
    taught: bool = False


@dataclass(frozen=True)
class Stage:
    """A part of a run with teachers. `kind` is "train teacher", "label" or "train student".

    `work` is a rough count of the encoder's floating-point operations, or None for an export, whose size is not known.
    """

    kind: str
    tasks: tuple[str, ...]
    model: str
    steps: int | None
    examples: int
    work: float | None


@dataclass(frozen=True)
class Plan:
    """`epoch_ends` gives the number of steps done as each epoch ends.

    `notes` say why tasks do not share a pass, and `warnings` name those that are starved or repeated very often.
    With a `mixing` there is no `sampling_reference`. A run with teachers has `stages`, of which it plans the last.
    """

    tasks: Mapping[str, TaskPlan]
    sampling_reference: str | None
    phases: tuple[Phase, ...]
    epoch_ends: tuple[int, ...]
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    stages: tuple[Stage, ...] = ()

    @property
    def total_steps(self) -> int:
        """The number of updates in the run. A step that several tasks share counts once."""
        return self.epoch_ends[-1]

    @property
    def budgets(self) -> dict[str, int]:
        """The number of steps that each task gets in the run."""
        return {name: task.steps for name, task in self.tasks.items()}

    @property
    def groups(self) -> list[list[str]]:
        """The names of the tasks in each group, with a task that shares with none on its own."""
        return [list(tasks) for tasks in dict.fromkeys(g.tasks for phase in self.phases for g in phase.groups)]

    def step(self, index: int) -> Step:
        """Which tasks and examples a step trains on. `index` counts from 0."""
        if not 0 <= index < self.total_steps:
            raise IndexError(f"The plan has the steps 0 to {self.total_steps - 1}, and no step {index}.")
        phase = next(phase for phase in reversed(self.phases) if phase.first_step <= index)
        return Step(index, bisect.bisect_right(self.epoch_ends, index), _draws(phase, index))

    def to_dict(self) -> dict[str, Any]:
        """The plan as `multihead plan --json` prints it."""
        return {
            "total_steps": self.total_steps,
            "groups": self.groups,
            "tasks": {name: asdict(task) | {"labels": list(task.labels)} for name, task in self.tasks.items()},
            "sampling_reference": self.sampling_reference,
            "epoch_ends": list(self.epoch_ends),
            "phases": [
                {"first_epoch": p.first_epoch, "first_step": p.first_step, "steps": p.budgets, "changes": p.changes}
                for p in self.phases
            ],
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "stages": [asdict(stage) | {"tasks": list(stage.tasks)} for stage in self.stages],
        }


def _draws(phase: Phase, step: int) -> tuple[Draw, ...]:
    first = (step - phase.first_step) * phase.batches_per_step
    places = slice(first, first + phase.batches_per_step)
    groups, turns = [phase.groups[at] for at in phase.order[places]], phase.turns[places].tolist()
    return tuple(
        Draw(group.tasks, group.start + turn * group.batch_size, group.batch_size)
        for group, turn in zip(groups, turns, strict=True)
    )


def roles(plan: Plan, task: str) -> list[str]:
    held = {"reference": task == plan.sampling_reference, "auxiliary": plan.tasks[task].auxiliary}
    return [role for role, holds in held.items() if holds]


def stage_rows(plan: Plan) -> list[list[str]]:
    """The cells of the stages, under `STAGE_COLUMNS`."""
    total = sum(stage.work or 0 for stage in plan.stages)
    return [
        [
            *(f"{number}. {stage.kind}", ", ".join(stage.tasks), stage.model),
            *("-" if stage.steps is None else f"{stage.steps:,}", f"{stage.examples:,}"),
            *((f"{stage.work / 1e12:,.1f}", f"{stage.work / total:.0%}") if stage.work else ("unknown", "-")),
        ]
        for number, stage in enumerate(plan.stages, 1)
    ]


def remarks(plan: Plan) -> list[str]:
    """What a table of the tasks leaves unsaid, in sentences."""
    lines = [f"{' and '.join(group)} share each batch and its encoder pass." for group in plan.groups if len(group) > 1]
    if (width := max(phase.batches_per_step for phase in plan.phases)) > 1:
        lines.append(f"Each step takes up to {width} batches. The table counts a task's batches.")
    return [*lines, *plan.notes]
