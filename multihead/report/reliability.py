"""The reliability plot: whether answers that score 0.8 are right 80% of the time."""

import math

from multihead.decoding.base import confidences_of
from multihead.decoding.calibration import Bin, calibration_error, reliability
from multihead.inference.evaluation import EvalResult
from multihead.report.markup import Markup, counted, table, tag

_WIDTH, _HEIGHT = 520, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 506, 12, 248
_TICKS = (0, 0.2, 0.4, 0.6, 0.8, 1)


def reliability_plot(result: EvalResult) -> list[Markup]:
    """The plot beside its numbers, or nothing for a decoder that gives no confidences."""
    if not (pairs := confidences_of(result.task.decoder, result.judged)):
        return []
    bins = reliability(pairs)
    note = f"{counted(len(pairs), 'answer')}, with an expected calibration error of {calibration_error(pairs):.3f}"
    rows = ([f"{b.low:.1f} to {b.high:.1f}", f"{b.count:,}", f"{b.confidence:.3f}", f"{b.accuracy:.1%}"] for b in bins)
    caption = tag("p.quiet", "Below the dashed line, scores are too high. A dot's size shows its share of the answers.")
    return [
        tag("h3", "Reliability", tag("span", note)),
        tag("div.pair", tag("figure", _chart(bins), caption), table(["score", "answers", "mean score", "right"], rows)),
    ]


def _chart(bins: list[Bin]) -> Markup:
    marks = []
    for tick in _TICKS:
        marks.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=_y(tick), y2=_y(tick)))
        marks.append(tag("text", f"{tick:.0%}", x=_LEFT - 7, y=_y(tick) + 3.5, text_anchor="end"))
        marks.append(tag("text", f"{tick:g}", x=_x(tick), y=_BOTTOM + 16, text_anchor="middle"))
    marks += [
        tag("text", "score", x=_x(0.5), y=_BOTTOM + 34, text_anchor="middle"),
        tag("text", "answers that are right", transform=f"translate(10 {_y(0.5)}) rotate(-90)", text_anchor="middle"),
        tag("line.saved", x1=_x(0), y1=_y(0), x2=_x(1), y2=_y(1)),
        tag("polyline", points=" ".join(f"{_x(part.confidence)},{_y(part.accuracy)}" for part in bins)),
    ]
    total = sum(part.count for part in bins)
    for part in bins:
        tip = tag("title", f"{counted(part.count, 'answer')} near {part.confidence:.2f}: {part.accuracy:.1%} right")
        radius = round(2 + 7 * math.sqrt(part.count / total), 1)
        marks.append(tag("circle", tip, cx=_x(part.confidence), cy=_y(part.accuracy), r=radius))
    return tag("svg", marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label="Reliability")


def _x(score: float) -> float:
    return round(_LEFT + (_RIGHT - _LEFT) * score, 1)


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)
