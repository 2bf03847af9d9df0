"""Works out the plan from counts and ratios, in exact arithmetic."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations
from typing import Any

import numpy as np

from multihead.core.errors import ConfigError, warn
from multihead.core.scheduler import Scheduler
from multihead.core.seeds import derive
from multihead.training.plan import Group, Phase, Plan, TaskPlan
from multihead.training.shuffle import permutation

MAX_STEPS = 100_000_000


@dataclass(frozen=True)
class Supply:
    """A data set as the plan sees it. `texts` is equal for sets with the same texts in the same order."""

    examples: int
    texts: str
    file: str | None = None


@dataclass(frozen=True)
class Demand:
    """What one task asks of the plan."""

    name: str
    data: Scheduler[Supply]
    batch_size: Scheduler[int]
    mix_ratio: Scheduler[float]
    labels: tuple[str, ...] = ()
    auxiliary: bool = False

    def steps_per_epoch(self, epoch: int) -> int:
        return max(1, self.data.at(epoch).examples // self.batch_size.at(epoch))


def exact(number: float) -> Fraction:
    """The fraction that was meant: 0.29 is 29/100, and 0.3333333333333333 is 1/3."""
    return Fraction(number).limit_denominator(10**9)


def make_plan(
    demands: Sequence[Demand],
    *,
    reference: str,
    num_epochs: float,
    seed: int = 0,
    sampling: str = "interleave",
    share: bool = True,
    max_steps: int | None = None,
    schedules: Mapping[str, Scheduler[Any]] | None = None,
) -> Plan:
    """`schedules` holds, by name, other values whose changes should open a phase and be shown with it."""
    schedules = dict(schedules or {})
    for d in demands:
        schedules[f"{d.name}.mix_ratio"], schedules[f"{d.name}.batch_size"] = d.mix_ratio, d.batch_size
        schedules[f"{d.name}.examples"] = d.data.map(lambda supply: supply.examples)
    epochs = exact(num_epochs)
    if not epochs:
        raise ConfigError(f"num_epochs is {num_epochs}, which leaves no step. Raise it.")
    for name, schedule in schedules.items():
        if (last := max(schedule.values)) >= epochs:
            warn(f"{name} changes at epoch {last}, but the run ends before that. Epochs count from 0.")
    starts = sorted({epoch for schedule in schedules.values() for epoch in schedule.values if epoch < epochs})
    spans = list(zip(starts, [*map(Fraction, starts[1:]), epochs], strict=True))
    budgets = _budgets(demands, next(d for d in demands if d.name == reference), spans)

    phases: list[Phase] = []
    ends: list[int] = []
    places, seen = _Places(), dict.fromkeys(budgets[0], 0.0)
    for (first, stop), budget in zip(spans, budgets, strict=True):
        done = ends[-1] if ends else 0
        groups = [places.group(members, first, budget) for members in _sharing(demands, first, budget, share)]
        order, turns = _order([group.steps for group in groups], derive(seed, "order", first), sampling)
        if not len(order):
            raise ConfigError(f"There is nothing to train in epoch {first}. Give some task a higher mix_ratio there.")
        parts = range(1, math.ceil(stop - first) + 1)
        ends += [done + min(len(order), math.ceil(len(order) * part / (stop - first))) for part in parts]
        if max_steps is not None:
            order = order[: max_steps - done]
            groups = [replace(group, steps=int((order == index).sum())) for index, group in enumerate(groups)]
        changes = {name: s.at(first) for name, s in schedules.items() if len(s.values) > 1 and first in s.values}
        phases.append(Phase(first, done, tuple(groups), changes, order, turns))
        for d in demands:
            seen[d.name] += phases[-1].budgets.get(d.name, 0) * d.batch_size.at(first) / d.data.at(first).examples
        if max_steps is not None and ends[-1] >= max_steps:
            ends = [*(end for end in ends if end < max_steps), max_steps]
            break

    tasks = {
        d.name: TaskPlan(
            examples=d.data.at(0).examples,
            steps_per_epoch=d.steps_per_epoch(0),
            steps=sum(phase.budgets.get(d.name, 0) for phase in phases),
            passes=round(seen[d.name], 3),
            labels=d.labels,
            auxiliary=d.auxiliary,
        )
        for d in demands
    }
    return Plan(tasks, reference, tuple(phases), tuple(ends), tuple(_why_apart(demands, budgets[0], share)))


def _budgets(
    demands: Sequence[Demand], reference: Demand, spans: Sequence[tuple[int, Fraction]]
) -> list[dict[str, int]]:
    """Each phase's steps by task. The running total is what gets rounded down, so phases lose no step."""
    owed = {d.name: Fraction(0) for d in demands}
    budgets, whole = [], Fraction(0)
    for start, stop in spans:
        steps, before = (stop - start) * reference.steps_per_epoch(start), dict(owed)
        whole += steps
        for d in demands:
            owed[d.name] += exact(d.mix_ratio.at(start)) * steps
        budgets.append({name: math.floor(owed[name]) - math.floor(before[name]) for name in owed})
    if (total := sum(owed.values())) > MAX_STEPS:
        raise ConfigError(
            f"That makes {float(total):.3g} steps; the limit is {MAX_STEPS:,}. Lower num_epochs or mix_ratio."
        )
    for name, steps in owed.items():
        if steps < 1:
            raise ConfigError(
                f"Task {name!r} gets no step: the reference task {reference.name!r} has {float(whole):g} in all. "
                f"It needs a mix_ratio of at least {math.ceil(10**6 / whole) / 10**6:g}, or more epochs."
            )
    return budgets


def _sharing(demands: Sequence[Demand], epoch: int, budget: Mapping[str, int], share: bool) -> list[list[Demand]]:
    groups = defaultdict(list)
    for d in demands:
        if budget[d.name]:
            groups[(d.data.at(epoch).texts, d.batch_size.at(epoch), budget[d.name]) if share else d.name].append(d)
    return list(groups.values())


class _Places:
    """How far each task has got in its stream. New data opens a new pass."""

    def __init__(self) -> None:
        self._reached: dict[str, tuple[Supply, int]] = {}

    def group(self, members: Sequence[Demand], epoch: int, budget: Mapping[str, int]) -> Group:
        lead = members[0]
        data, size, steps = lead.data.at(epoch), lead.batch_size.at(epoch), budget[lead.name]
        before, start = self._reached.get(lead.name, (data, 0))
        if before.texts != data.texts:
            start = -(-start // before.examples) * data.examples
        self._reached |= dict.fromkeys((d.name for d in members), (data, start + steps * size))
        return Group(tuple(d.name for d in members), size, steps, start)


def _order(budgets: Sequence[int], seed: int, sampling: str) -> tuple[np.ndarray, np.ndarray]:
    """The group at each step, and how many steps that group has had before."""
    owners = np.repeat(np.arange(len(budgets)), budgets)
    turns = np.concatenate([np.arange(budget) for budget in (0, *budgets)])
    if sampling == "random":
        order = owners[permutation(len(owners), seed)]
    else:
        order = owners[np.argsort((turns + 0.5) / np.repeat(budgets, budgets), kind="stable")]
    placed = np.empty_like(turns)
    placed[np.argsort(order, kind="stable")] = turns
    return order, placed


def _why_apart(demands: Sequence[Demand], budget: Mapping[str, int], share: bool) -> list[str]:
    notes = []
    for a, b in combinations(demands, 2):
        one, other = a.data.at(0), b.data.at(0)
        if one.texts != other.texts and (one.file is None or one.file != other.file):
            continue
        reasons = {
            "share_batches is off": not share,
            f"they have {one.examples} and {other.examples} examples": one.examples != other.examples,
            "their texts differ": one.examples == other.examples and one.texts != other.texts,
            f"their batch sizes are {a.batch_size.at(0)} and {b.batch_size.at(0)}": (
                a.batch_size.at(0) != b.batch_size.at(0)
            ),
            f"their budgets are {budget[a.name]} and {budget[b.name]}": budget[a.name] != budget[b.name],
        }
        if why := [reason for reason, holds in reasons.items() if holds]:
            notes.append(f"{a.name} and {b.name} read the same data but do not share a pass: {'; '.join(why)}.")
    return notes
