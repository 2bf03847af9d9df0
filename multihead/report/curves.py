"""The charts of a run, as inline SVG: each task's loss and dev score, the learning rate, and the mix of tasks.

A chart's colours are those of the element around it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from multihead.planning.plan import Plan
from multihead.report.markup import Markup, clipped, tag

Points = Sequence[tuple[float, float]]
History = Sequence[Mapping[str, Any]]
Series = dict[str, list[tuple[float, float]]]

_WIDTH, _HEIGHT = 520, 150
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 508, 16, 128
_MOST_POINTS, _MOST_DOTS = 300, 30
_COLOURS, _DASHES = 8, 4
_MOST_STRETCHES, _STRETCH_STEPS = 60, 40


@dataclass(frozen=True)
class Line:
    """`look` holds classes of the style sheet. A line that is `dotted` shows its points too, if they are few."""

    points: np.ndarray
    look: str
    dotted: bool = False


@dataclass(frozen=True)
class Steps:
    """The axis that all the charts share: steps from 0 to `last`, with a mark at the one that was `saved`."""

    last: int
    saved: int

    def x(self, step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / max(self.last, 1), 1)


def thinned(points: Points) -> np.ndarray:
    """The finite points as an array [points, 2]. A long run's are averaged in equal stretches."""
    array = np.array(points, np.float64).reshape(-1, 2)
    array = array[np.isfinite(array[:, 1])]
    if len(array) <= _MOST_POINTS:
        return array
    return np.array([part.mean(0) for part in np.array_split(array, _MOST_POINTS)])


def smoothed(points: np.ndarray) -> np.ndarray:
    """A centred moving average. Its window narrows towards the ends, so that it neither lags nor misses the start."""
    last = len(points) - 1
    reaches = (min(len(points) // 25, max(at, 1), max(last - at, 2)) for at in range(len(points)))
    means = [points[max(at - reach, 0) : at + reach + 1, 1].mean() for at, reach in enumerate(reaches)]
    return np.column_stack([points[:, 0], means])


def line_chart(title: str, steps: Steps, lines: Sequence[Line], *, from_zero: bool = False) -> Markup:
    values = [value for line in lines for value in line.points[:, 1].tolist()] + ([0.0] if from_zero else [])
    ticks = _ticks(min(values, default=0), max(values, default=0), 4)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    def marks(line: Line) -> Iterator[Markup]:
        points = line.points.tolist()
        yield tag(f"polyline.{line.look}", points=" ".join(f"{steps.x(step)},{y(value)}" for step, value in points))
        for step, value in points if len(points) == 1 or (line.dotted and len(points) <= _MOST_DOTS) else ():
            tip = tag("title", f"step {step:,.0f}: {value:.4g}")
            yield tag("circle", tip, cx=steps.x(step), cy=y(value), r=4 if step == steps.saved else 2.4)

    return _framed(
        title, steps, {tick: _tick(tick) for tick in ticks}, y, [mark for line in lines for mark in marks(line)]
    )


def share_chart(title: str, steps: Steps, edges: Sequence[int], shares: np.ndarray, looks: Sequence[str]) -> Markup:
    """`shares` is [bands, stretches], and a stretch runs from one of `edges` to the next."""

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value, 1)

    def outline(heights: np.ndarray) -> list[str]:
        return [f"{steps.x(x)},{y(height)}" for at, height in enumerate(heights.tolist()) for x in edges[at : at + 2]]

    tops = shares.cumsum(0)
    bands = [
        tag(f"polygon.{look}", points=" ".join([*outline(top), *reversed(outline(top - share))]))
        for look, top, share in zip(looks, tops, shares, strict=True)
    ]
    return _framed(title, steps, {0: "0%", 0.5: "50%", 1: "100%"}, y, bands)


def _framed(
    title: str, steps: Steps, levels: dict[float, str], y: Callable[[float], float], marks: Sequence[Markup]
) -> Markup:
    frame = []
    for level, name in levels.items():
        frame.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=y(level), y2=y(level)))
        frame.append(tag("text", name, x=_LEFT - 7, y=round(y(level) + 3.5, 1), text_anchor="end"))
    for step in _ticks(0, max(steps.last, 1), 6):
        if step <= steps.last and step.is_integer():
            frame.append(tag("text", _tick(step), x=steps.x(step), y=_BOTTOM + 16, text_anchor="middle"))
    at = steps.x(steps.saved)
    saved = [
        tag("line.saved", x1=at, x2=at, y1=_TOP - 4, y2=_BOTTOM),
        tag("text", "saved", x=min(at, _WIDTH - 17), y=_TOP - 7, text_anchor="middle"),
    ]
    return tag("svg", frame, marks, saved, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)


def _ticks(low: float, high: float, about: int) -> list[float]:
    """Round numbers, evenly spaced, from `low` or below to `high` or above."""
    if high - low <= 1e-4 * abs(high):
        low, high = (low - 0.05 * abs(low), high + 0.05 * abs(high)) if high else (0, 1)
    rough = (high - low) / about
    unit = 10.0 ** math.floor(math.log10(rough))
    gap = unit * next((times for times in (1, 2, 5) if times * unit >= rough * 0.999), 10)
    return [at * gap for at in range(math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9) + 1)]


def _tick(value: float) -> str:
    if 1e4 <= abs(value) < 1e9:
        return f"{value / 1e3:g}k" if abs(value) < 1e6 else f"{value / 1e6:g}M"
    if value and not 1e-3 <= abs(value) < 1e9:
        digits, power = f"{value:.2e}".split("e")
        return f"{float(digits):g}e{int(power)}"
    return f"{value:g}"


def colour(plan: Plan, task: str) -> str:
    """The class that gives a task its colour, all through the page."""
    return f"c{list(plan.tasks).index(task.partition('/')[0]) % _COLOURS}"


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
        elif scores and "/" not in task:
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
