"""How many batches each task gets, in exact arithmetic, and whether that looks like too few or too many."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from multihead.config.sections import Mixing
from multihead.core.errors import ConfigError
from multihead.core.scheduler import Scheduler
from multihead.planning.plan import TaskPlan

MAX_STEPS = 100_000_000
# A task is drowned out if it has fewer steps than this, and the busiest has more than this many times as many.
_FEW_STEPS, _OUTNUMBERED = 100, 20
# A task is repeated too often past this many passes, and this many for each epoch.
_MANY_PASSES, _PASSES_AN_EPOCH = 10, 4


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


def budgets_of(
    demands: Sequence[Demand], reference: str, mixing: Mixing | None, spans: Sequence[tuple[int, Fraction]]
) -> list[dict[str, int]]:
    """Each span's batches by task. The running total is what gets rounded down, so phases lose none."""
    owed = {d.name: Fraction(0) for d in demands}
    budgets, at_ratio_one = [], dict(owed)
    for start, stop in spans:
        before, rates = dict(owed), _rates(demands, reference, mixing, start, math.ceil(spans[-1][1]))
        for d in demands:
            at_ratio_one[d.name] += (stop - start) * rates[d.name]
            owed[d.name] += (stop - start) * rates[d.name] * exact(d.mix_ratio.at(start))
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


def _rates(
    demands: Sequence[Demand], reference: str, mixing: Mixing | None, epoch: int, epochs: int
) -> dict[str, Fraction]:
    """Each task's batches in an epoch, before its mix_ratio."""
    if mixing is None:
        steps = next(d for d in demands if d.name == reference).steps_per_epoch(epoch)
        return {d.name: Fraction(steps) for d in demands}
    # Tasks on the same texts have one share between them, and a task that sits the epoch out has none.
    sets = {d.name: (d.data.at(epoch).texts, d.batch_size.at(epoch)) for d in demands}
    sizes = {sets[d.name]: d.steps_per_epoch(epoch) for d in demands if d.mix_ratio.at(epoch)}
    shares = mixing.shared_out(sizes, epoch, epochs) if sizes else {}
    return {d.name: shares.get(sets[d.name], Fraction(d.steps_per_epoch(epoch))) for d in demands}


def doubts_about(tasks: Mapping[str, TaskPlan], epochs: Fraction) -> Iterator[str]:
    """Names the tasks that are starved, and those that are repeated very often. An auxiliary one may starve."""
    if len(tasks) == 1:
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
