"""How many batches each task gets, in exact arithmetic, and whether that looks like too few or too many."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from multihead.config.sections import Mixing
from multihead.core.errors import ConfigError
from multihead.core.scheduler import Scheduler
from multihead.planning.plan import TaskPlan

MAX_STEPS = 100_000_000
# A task is drowned out if it has fewer steps than this, and the busiest has more than this many times as many.
_FEW_STEPS, _OUTNUMBERED = 100, 20
# A task is repeated too often past this many passes, and this many for each epoch.
_MANY_PASSES, _PASSES_AN_EPOCH = 10, 4

# Decimal powers are the same on every machine, which those of floats are not. Rounding them makes whole roots whole.
_FINE, _ROUNDED = Context(prec=40), Context(prec=20)


@dataclass(frozen=True)
class DataSummary:
    """A data set as the plan sees it. `texts` is equal for sets with the same texts in the same order."""

    examples: int
    texts: str
    file: str | None = None


@dataclass(frozen=True)
class TaskRequest:
    """What one task asks of the plan. With a `rate`, it gets that many batches an epoch, whatever others get."""

    name: str
    data: Scheduler[DataSummary]
    batch_size: Scheduler[int]
    mix_ratio: Scheduler[float]
    labels: tuple[str, ...] = ()
    auxiliary: bool = False
    rate: Fraction | None = None

    def steps_per_epoch(self, epoch: int) -> int:
        return max(1, self.data.at(epoch).examples // self.batch_size.at(epoch))


def exact(number: float) -> Fraction:
    """The fraction that was meant: 0.29 is 29/100, and 0.3333333333333333 is 1/3."""
    return Fraction(number).limit_denominator(10**9)


def phase_budgets(
    requests: Sequence[TaskRequest], reference: str, mixing: Mixing | None, spans: Sequence[tuple[int, Fraction]]
) -> list[dict[str, int]]:
    """Each span's batches by task. The running total is what gets rounded down, so phases lose none."""
    owed = {task.name: Fraction(0) for task in requests}
    budgets, at_ratio_one = [], dict(owed)
    for start, stop in spans:
        before, rates = dict(owed), batch_rates(requests, reference, mixing, start, math.ceil(spans[-1][1]))
        for task in requests:
            at_ratio_one[task.name] += (stop - start) * rates[task.name]
            owed[task.name] += (stop - start) * rates[task.name] * exact(task.mix_ratio.at(start))
        budgets.append({name: math.floor(owed[name]) - math.floor(before[name]) for name in owed})
    if (total := sum(owed.values())) > MAX_STEPS:
        raise ConfigError(
            f"That makes {float(total):.3g} steps; the limit is {MAX_STEPS:,}. Lower num_epochs or mix_ratio."
        )
    for name, steps in owed.items():
        if steps < 1:
            whole = at_ratio_one[name]
            giver = "the mixing gives it" if mixing else f"the reference task {reference!r} has"
            raise ConfigError(
                f"Task {name!r} gets no step: {giver} {float(whole):g} in all. "
                f"It needs a mix_ratio of at least {math.ceil(10**6 / whole) / 10**6:g}, or more epochs."
            )
    return budgets


def batch_rates(
    requests: Sequence[TaskRequest], reference: str, mixing: Mixing | None, epoch: int, epochs: int
) -> dict[str, Fraction]:
    """Each task's batches in an epoch, before its mix_ratio."""
    fixed = {task.name: task.rate for task in requests if task.rate is not None}
    if not (requests := [task for task in requests if task.rate is None]):
        return fixed
    if mixing is None:
        steps = next(task for task in requests if task.name == reference).steps_per_epoch(epoch)
        return {task.name: Fraction(steps) for task in requests} | fixed
    # Tasks on the same texts have one share between them, and a task that sits the epoch out has none.
    sets = {task.name: (task.data.at(epoch).texts, task.batch_size.at(epoch)) for task in requests}
    sizes = {sets[task.name]: task.steps_per_epoch(epoch) for task in requests if task.mix_ratio.at(epoch)}
    shares = _mixed_shares(mixing, sizes, epoch, epochs) if sizes else {}
    return {task.name: shares.get(sets[task.name], Fraction(task.steps_per_epoch(epoch))) for task in requests} | fixed


def budget_warnings(tasks: Mapping[str, TaskPlan], epochs: Fraction) -> Iterator[str]:
    """Names the tasks that are starved, and those that are repeated very often. An auxiliary one may starve."""
    tasks = {name: task for name, task in tasks.items() if not task.taught}
    if len(tasks) < 2:
        return
    busiest = max(tasks, key=lambda name: tasks[name].steps)
    for name, task in tasks.items():
        if task.passes > _MANY_PASSES and task.passes > _PASSES_AN_EPOCH * epochs:
            yield (
                f"Task {name!r} is repeated very often: {task.passes:.0f} passes over {task.examples:,} examples, "
                "which it may learn by heart. Lower its mix_ratio, or choose a `mixing` nearer to proportional."
            )
        elif task.auxiliary:
            continue
        elif 2 * task.steps < math.floor(min(Fraction(1), epochs) * task.steps_per_epoch):
            yield (
                f"Task {name!r} is starved: it sees {task.passes:.0%} of its {task.examples:,} examples. "
                "Raise its mix_ratio, or choose a `mixing` nearer to proportional."
            )
        elif task.steps < min(_FEW_STEPS, tasks[busiest].steps / _OUTNUMBERED):
            yield (
                f"Task {name!r} is starved: it has {task.steps} steps, against {tasks[busiest].steps:,} for "
                f"{busiest!r}. Raise its mix_ratio, or choose a `mixing` with a higher temperature."
            )


def size_exponent(mixing: Mixing, epoch: int, epochs: int) -> Fraction:
    """The power to which a task's size is raised in an epoch."""
    last = 1 / Fraction(str(mixing.temperature))
    return 1 + (last - 1) * Fraction(epoch, max(1, epochs - 1)) if mixing.type == "annealed" else last


def _mixed_shares(mixing: Mixing, sizes: Mapping[Any, int], epoch: int, epochs: int) -> dict[Any, Fraction]:
    """Divides the sum of the sizes anew, in proportion to a power of each."""
    power = size_exponent(mixing, epoch, epochs)
    exponent = _FINE.divide(power.numerator, power.denominator)
    weights = {key: Fraction(_ROUNDED.plus(_FINE.power(Decimal(size), exponent))) for key, size in sizes.items()}
    unit = sum(sizes.values()) / sum(weights.values(), Fraction(0))
    return {key: weight * unit for key, weight in weights.items()}
