"""Works out the plan: its phases, the tasks that share batches, and the order of the batches."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from typing import Any, Literal

import numpy as np

from multihead.config.sections import Mixing
from multihead.core.errors import ConfigError, warn
from multihead.core.scheduler import Scheduler
from multihead.core.seeds import derive_seed, permutation
from multihead.planning.budgets import DataSummary, TaskRequest, budget_warnings, exact, phase_budgets, size_exponent
from multihead.planning.plan import Group, Phase, Plan, TaskPlan


def make_plan(
    requests: Sequence[TaskRequest],
    *,
    reference: str,
    num_epochs: float,
    seed: int = 0,
    sampling: str = "interleave",
    share: bool = True,
    max_steps: int | None = None,
    mixing: Mixing | None = None,
    batches_per_step: int | Literal["groups"] = 1,
    schedules: Mapping[str, Scheduler[Any]] | None = None,
) -> Plan:
    """`schedules` holds, by name, other values whose changes should open a phase and be shown with it."""
    schedules = dict(schedules or {})
    for task in requests:
        schedules[f"{task.name}.mix_ratio"], schedules[f"{task.name}.batch_size"] = task.mix_ratio, task.batch_size
        schedules[f"{task.name}.examples"] = task.data.map(lambda summary: summary.examples)
    epochs = exact(num_epochs)
    if not epochs:
        raise ConfigError(f"num_epochs is {num_epochs}, which leaves no step. Raise it.")
    if mixing and mixing.type == "annealed":
        count = math.ceil(epochs)
        if count == 1:
            warn("Annealed mixing changes from epoch to epoch, so in a single epoch it is proportional.")
        schedules["mixing.temperature"] = Scheduler(
            {at: round(float(1 / size_exponent(mixing, at, count)), 2) for at in range(count)}
        )
    for name, schedule in schedules.items():
        if (last := max(schedule.values)) >= epochs:
            warn(f"{name} changes at epoch {last}, but the run ends before that. Epochs count from 0.")
    starts = sorted({epoch for schedule in schedules.values() for epoch in schedule.values if epoch < epochs})
    spans = list(zip(starts, [*map(Fraction, starts[1:]), epochs], strict=True))
    budgets = phase_budgets(requests, reference, mixing, spans)

    phases: list[Phase] = []
    ends: list[int] = []
    positions, seen = _Positions(), dict.fromkeys(budgets[0], 0.0)
    for (first, stop), budget in zip(spans, budgets, strict=True):
        done = ends[-1] if ends else 0
        groups = [positions.group(members, first, budget) for members in _sharing(requests, first, budget, share)]
        order, turns = _order([group.steps for group in groups], derive_seed(seed, "order", first), sampling)
        if not len(order):
            if phases and stop - first < 1 and any(task.mix_ratio.at(first) for task in requests):
                break  # the run ends on a part of an epoch that is too short for a batch
            raise ConfigError(f"There is nothing to train in epoch {first}. Give some task a higher mix_ratio there.")
        parts = range(1, math.ceil(stop - first) + 1)
        width = len(groups) if batches_per_step == "groups" else batches_per_step
        steps = -(-len(order) // width)
        ends += [done + min(steps, math.ceil(steps * part / (stop - first))) for part in parts]
        if max_steps is not None:
            order = order[: (max_steps - done) * width]
            groups = [replace(group, steps=int((order == index).sum())) for index, group in enumerate(groups)]
        changes = {name: s.at(first) for name, s in schedules.items() if len(s.values) > 1 and first in s.values}
        phases.append(Phase(first, done, tuple(groups), changes, order, turns, width))
        for task in requests:
            seen[task.name] += (
                phases[-1].budgets.get(task.name, 0) * task.batch_size.at(first) / task.data.at(first).examples
            )
        if max_steps is not None and ends[-1] >= max_steps:
            ends = [*(end for end in ends if end < max_steps), max_steps]
            break

    tasks = {
        task.name: TaskPlan(
            examples=task.data.at(0).examples,
            steps_per_epoch=task.steps_per_epoch(0),
            steps=sum(phase.budgets.get(task.name, 0) for phase in phases),
            passes=round(seen[task.name], 3),
            labels=task.labels,
            auxiliary=task.auxiliary,
            taught=task.rate is not None,
        )
        for task in requests
    }
    notes = tuple(_why_apart(requests, budgets[0], share))
    warnings = () if ends[-1] == max_steps else tuple(budget_warnings(tasks, epochs))
    return Plan(
        tasks, None if mixing or tasks[reference].taught else reference, tuple(phases), tuple(ends), notes, warnings
    )


def _sharing(
    requests: Sequence[TaskRequest], epoch: int, budget: Mapping[str, int], share: bool
) -> list[list[TaskRequest]]:
    groups = defaultdict(list)
    for task in requests:
        if budget[task.name]:
            groups[
                (task.data.at(epoch).texts, task.batch_size.at(epoch), budget[task.name]) if share else task.name
            ].append(task)
    return list(groups.values())


class _Positions:
    """How far each task has got in its stream. New data opens a new pass."""

    def __init__(self) -> None:
        self._reached: dict[str, tuple[DataSummary, int]] = {}

    def group(self, members: Sequence[TaskRequest], epoch: int, budget: Mapping[str, int]) -> Group:
        lead = members[0]
        data, size, steps = lead.data.at(epoch), lead.batch_size.at(epoch), budget[lead.name]
        before, start = self._reached.get(lead.name, (data, 0))
        if before.texts != data.texts:
            start = -(-start // before.examples) * data.examples
        self._reached |= dict.fromkeys((task.name for task in members), (data, start + steps * size))
        return Group(tuple(task.name for task in members), size, steps, start)


def _order(budgets: Sequence[int], seed: int, sampling: str) -> tuple[np.ndarray, np.ndarray]:
    """The group of each batch, and how many batches that group has had before."""
    owners = np.repeat(np.arange(len(budgets)), budgets)
    turns = np.concatenate([np.arange(budget) for budget in (0, *budgets)])
    if sampling == "random":
        order = owners[permutation(len(owners), seed)]
    else:
        order = owners[np.argsort((turns + 0.5) / np.repeat(budgets, budgets), kind="stable")]
    placed = np.empty_like(turns)
    placed[np.argsort(order, kind="stable")] = turns
    return order, placed


def _why_apart(requests: Sequence[TaskRequest], budget: Mapping[str, int], share: bool) -> list[str]:
    notes = []
    for a, b in combinations(requests, 2):
        first, second = a.data.at(0), b.data.at(0)
        if first.texts != second.texts and (first.file is None or first.file != second.file):
            continue
        reasons = {
            "share_batches is off": not share,
            f"they have {first.examples} and {second.examples} examples": first.examples != second.examples,
            "their texts differ": first.examples == second.examples and first.texts != second.texts,
            f"their batch sizes are {a.batch_size.at(0)} and {b.batch_size.at(0)}": (
                a.batch_size.at(0) != b.batch_size.at(0)
            ),
            f"their budgets are {budget[a.name]} and {budget[b.name]}": budget[a.name] != budget[b.name],
        }
        if why := [reason for reason, holds in reasons.items() if holds]:
            notes.append(f"{a.name} and {b.name} read the same data but do not share a pass: {'; '.join(why)}.")
    return notes
