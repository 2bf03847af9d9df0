"""Charts over the steps of a run, as inline SVG. Their colours are those of the element around them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from multihead.report.markup import Markup, tag

Points = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT = 520, 150
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 508, 16, 128
_MOST_POINTS, _MOST_DOTS = 300, 30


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
