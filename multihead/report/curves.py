"""The charts of a run: each task's loss and dev score, the learning rate, and the mix of tasks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from multihead.planning.plan import Plan
from multihead.report.charts import Line, Steps, line_chart, share_chart, smoothed, thinned
from multihead.report.markup import Markup, clipped, tag

History = Sequence[Mapping[str, Any]]
Series = dict[str, list[tuple[float, float]]]

_COLOURS, _DASHES = 8, 4
_MOST_STRETCHES, _STRETCH_STEPS = 60, 40


def colour(plan: Plan, task: str) -> str:
    """The class that gives a task its colour, all through the page."""
    return f"c{list(plan.tasks).index(task) % _COLOURS}"


def curves(plan: Plan, history: History, saved: int) -> Markup:
    if not history:
        return tag("p.quiet", "No step was recorded.")
    steps = Steps(max(history[-1]["step"], saved), saved)
    losses: Series = defaultdict(list)
    scores: Series = defaultdict(list)
    metrics: dict[str, str] = {}
    for record in history:
        for name, loss in record["losses"].items():
            losses[name].append((record["step"], loss))
        for name, dev_scores in record.get("dev", {}).items():
            for metrics[name], value in list(dev_scores.items())[:1]:
                scores[name].append((record["step"], value))

    def figures(task: str) -> Iterator[Markup]:
        look = colour(plan, task)
        yield _figure(look, task, "training loss", _loss(task, steps, losses[task]))
        if sets := [name for name in scores if name.partition("/")[0] == task]:
            lines = [Line(thinned(scores[name]), f"dash{at % _DASHES}", dotted=True) for at, name in enumerate(sets)]
            keys = {name.partition("/")[2]: line.look for name, line in zip(sets, lines, strict=True) if name != task}
            what = f"dev {metrics[sets[0]]}"
            yield _figure(look, task, what, line_chart(f"{task}: {what}", steps, lines), keys)
        elif scores:
            yield _figure(look, task, "dev score", tag("p.empty", "This task has no dev data."))

    rate = Line(thinned([(record["step"], record["lr"]) for record in history]), "dash0")
    return tag(
        "div.pair",
        map(figures, plan.tasks),
        _figure("neutral", "Learning rate", "", line_chart("Learning rate", steps, [rate], from_zero=True)),
        _mix(plan, history, steps),
    )


def _loss(task: str, steps: Steps, losses: Sequence[tuple[float, float]]) -> Markup:
    points = thinned(losses)
    if not len(points):
        return tag("p.empty", "This task was not trained.")
    lines = [Line(points, "faint"), Line(smoothed(points), "dash0")]
    return line_chart(f"{task}: training loss", steps, lines, from_zero=True)


def _mix(plan: Plan, history: History, steps: Steps) -> Markup:
    """Tasks that share their batches make one band."""
    places: dict[tuple[str, ...], int] = {}
    turns = [[places.setdefault(group, len(places)) for group in _groups(plan, record)] for record in history]
    # A short run has few stretches, or one of them could not show a share; a phase always starts its own.
    count = min(_MOST_STRETCHES, max(len(turns) // _STRETCH_STEPS, 1))
    starts = [phase.first_step for phase in plan.phases if phase.first_step < len(turns)]
    cuts = [0]
    for start, end in pairwise([*starts, len(turns)]):
        cuts += np.linspace(start, end, max(count * (end - start) // len(turns), 1) + 1).astype(int)[1:].tolist()
    cuts = sorted(set(cuts))
    stretches = [np.concatenate(turns[a:b]) for a, b in pairwise(cuts)]
    shares = np.array([np.bincount(stretch, minlength=len(places)) / len(stretch) for stretch in stretches]).T
    edges = [history[0]["step"] - 1, *(history[cut - 1]["step"] for cut in cuts[1:])]
    looks: list[str] = []
    for group in places:  # a task may lead one group in one phase and another in the next
        liked = [*(colour(plan, task) for task in group), *(f"c{at}" for at in reversed(range(_COLOURS)))]
        looks.append(next((look for look in liked if look not in looks), liked[0]))
    keys = {" + ".join(group): f"band.{look}" for group, look in zip(places, looks, strict=True)}
    chart = share_chart("Mix of tasks", steps, edges, shares, looks)
    return _figure("neutral", "Mix of tasks", "share of batches", chart, keys)


def _groups(plan: Plan, record: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """The tasks of each batch in a step."""
    if all(phase.batches_per_step == 1 for phase in plan.phases):
        return [tuple(record["tasks"])]
    return [draw.tasks for draw in plan.step(record["step"] - 1).draws]


def _figure(look: str, name: str, what: str, chart: Markup, keys: Mapping[str, str] | None = None) -> Markup:
    legend = [tag("span.key", tag(f"i.{style}"), clipped(key, 40)) for key, style in (keys or {}).items()]
    return tag(f"figure.{look}", tag("figcaption", tag("b", name), tag("span", what), legend), chart)
