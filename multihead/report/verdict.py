"""What a run's dev scores are worth: each beside its baselines, with what its curve shows and what to try."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from multihead.core.example_file import labelled_among
from multihead.core.records import Example
from multihead.inference.evaluation import EvalResult
from multihead.inference.intervals import Estimate, estimate
from multihead.report.markup import counted

COLUMNS = ("task", "metric", "dev score", "95% interval", "commonest answer", "frozen fit")
# A curve is still rising if it gained after this share of the run.
_LATE = 0.75
# However large the dev set, a change of less than this share of the score is not worth another run.
_LEAST_CHANGE = 0.005
_NOT_OVER_FROZEN = "does not beat the frozen fit that it started from"


@dataclass(frozen=True)
class FrozenFit:
    """The dev score before the first step, of a head that was fitted on this many training examples."""

    score: float
    examples: int


@dataclass(frozen=True)
class Verdict:
    """Of a dev set, or of a task that has none. `findings` has sentences for the user, each under its kind."""

    estimate: Estimate | None = None
    examples: int = 0
    commonest_answer: float | None = None
    frozen_fit: FrozenFit | None = None
    findings: Mapping[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Its entry in `scores.json`."""
        entry = asdict(self)
        found = entry.pop("estimate") or {}
        return {key: found.get(key) for key in ("metric", "score", "interval")} | entry

    def cells(self) -> list[str]:
        """Its row under `COLUMNS`, after the name."""
        found, frozen = self.estimate, self.frozen_fit
        if found is None:
            return ["-", "no dev data", "-", "-", "-"]
        commonest = "none" if self.commonest_answer is None else show_score(self.commonest_answer)
        fit = f"{show_score(frozen.score)} on {counted(frozen.examples, 'example')}" if frozen else "none"
        return [found.metric, show_score(found.score), show_interval(found), commonest, fit]


@dataclass(frozen=True)
class Point:
    """An evaluation: a set's metrics, and its task's mean training loss since the evaluation before."""

    step: int
    metrics: Mapping[str, float]
    loss: float


def show_score(value: float) -> str:
    return f"{value:.4f}" if abs(value) < 100 else f"{value:,.1f}" if abs(value) < 1e6 else f"{value:.3g}"


def show_interval(found: Estimate) -> str:
    return " to ".join(map(show_score, found.interval)) if found.interval else "none"


def verdicts(
    results: Mapping[str, EvalResult],
    training: Mapping[str, Sequence[Example]],
    frozen: Mapping[str, Mapping[str, Any]],
    history: Iterable[Mapping[str, Any]],
    saved_step: int,
    taught: Collection[str] = (),
) -> dict[str, Verdict]:
    """By dev set, in the order of `training`, which has each task's examples.

    `frozen` has the `scores` of a set's frozen fit, and its `examples`. `history` is `metrics.jsonl`. Of the
    `taught` tasks it is known how well they agree with their teachers.
    """
    curves, found = _curves(history), {}
    for task, examples in training.items():
        sets = {name: result for name, result in results.items() if result.task.name == task and result.metrics}
        for name, result in sets.items():
            found[name] = _verdict(name, result, examples, frozen.get(name), curves.get(name, []), saved_step)
        if not sets:
            known = (
                "only its agreement with its teacher is known" if task in taught else "nothing shows how well it does"
            )
            advice = f"{task} has no dev data, so {known}. Give it `dev`{' or `dev_fraction`' if examples else ''}."
            found[task] = Verdict(findings={"no_dev_data": advice})
    return found


def _verdict(
    name: str,
    result: EvalResult,
    training: Sequence[Example],
    frozen: Mapping[str, Any] | None,
    curve: Sequence[Point],
    saved_step: int,
) -> Verdict:
    found = estimate(result.task.decoder, result.judged, result.metrics)
    commonest, fit = _commonest_score(result, training, found.metric), None
    if frozen and found.metric in frozen["scores"]:
        fit = FrozenFit(float(frozen["scores"][found.metric]), frozen["examples"])
    findings = [*_against_baselines(found, commonest, fit), *curve_findings(found, curve, saved_step)]
    return Verdict(found, len(result.judged), commonest, fit, {kind: f"{name} {text}" for kind, text in findings})


def _commonest_score(result: EvalResult, training: Sequence[Example], metric: str) -> float | None:
    decoder, examples = result.task.decoder, [example for example, _ in result.judged]
    try:
        answers = decoder.commonest_answers(labelled_among(training), examples)
        if answers is None:
            return None
        score = float(decoder.metrics(list(zip(examples, answers, strict=True)))[metric])
    except Exception:  # A user's decoder may inherit answers that do not fit its own targets or metrics.
        return None
    return score if math.isfinite(score) else None


def _against_baselines(found: Estimate, commonest: float | None, fit: FrozenFit | None) -> Iterator[tuple[str, str]]:
    ends = found.interval or (found.score,)
    # This comes first: a fit that beats the commonest answer shows that the data is not to blame.
    is_fit_sound = fit is not None and (commonest is None or found.gain(fit.score, commonest) > 0)
    if fit and is_fit_sound and max(found.gain(end, fit.score) for end in ends) < 0:
        yield "no_better_than_frozen", f"{_NOT_OVER_FROZEN}, so training the encoder did harm. Lower `optimizer.lr`."
    elif commonest is not None and found.gain(found.score, commonest) <= 0:
        yield (
            "no_better_than_commonest",
            "does not beat always giving the commonest answer. Check its columns and labels with `multihead inspect`. "
            "If they are right, add examples of the rarer answers, or raise `num_epochs`.",
        )
    elif commonest is not None and min(found.gain(end, commonest) for end in ends) <= 0:
        yield (
            "close_to_commonest",
            "does not clearly beat always giving the commonest answer, whose score is within its interval. "
            "More dev data would tell them apart, and more training data should widen the gap.",
        )
    # Where the frozen fit makes no mistake, there is nothing to beat.
    elif fit and found.gain(found.score, fit.score) <= 0 and found.score != (0 if found.lower_is_better else 1):
        advice = "More examples, or a larger backbone, are likeliest to help."
        yield "no_better_than_frozen", f"{_NOT_OVER_FROZEN}, though the gap is within noise. {advice}"


def curve_findings(found: Estimate, curve: Sequence[Point], saved_step: int) -> Iterator[tuple[str, str]]:
    """What the evaluations show that the luck of the dev set cannot explain, each as its kind and its sentence."""
    curve = [point for point in curve if math.isfinite(point.metrics.get(found.metric, math.nan))]
    if found.interval is None or len(curve) < 2:
        return

    def score(point: Point) -> float:
        return point.metrics[found.metric]

    def best(points: Iterable[Point]) -> Point:
        return max(points, key=lambda point: (found.gain(score(point), 0), point.step))

    def change(start: Point) -> str:
        before, after = (f"{show_score(score(point))} at step {point.step:,}" for point in (start, last))
        return f"its {found.metric} went from {before} to {after}"

    noise = max((found.interval[1] - found.interval[0]) / 2, _LEAST_CHANGE * abs(found.score))
    peak, last = best(curve), curve[-1]
    early = [point for point in curve if point.step <= _LATE * last.step]
    # The peak is the luckiest of the evaluations: the more there are, the larger a fall from it must be to count.
    if found.gain(score(peak), score(last)) > noise * (1 + math.sqrt(math.log(len(curve))) / 2):
        kept = " The saved weights are from before the fall." if saved_step <= peak.step else ""
        if last.loss < peak.loss:
            advice = "Add training data, or lower `num_epochs`, or its `mix_ratio` if other tasks need the steps."
            yield "overfitted", f"has overfitted: {change(peak)}, while its training loss fell.{kept} {advice}"
        else:
            advice = "Lower `optimizer.lr`, or raise its `mix_ratio` if other tasks crowd it out."
            yield "got_worse", f"got worse: {change(peak)}, and its training loss did not fall.{kept} {advice}"
    elif early and peak is last and found.gain(score(last), score(best(early))) > noise:
        yield "still_improving", f"was still improving: {change(best(early))}. Raise `num_epochs`."


def _curves(history: Iterable[Mapping[str, Any]]) -> dict[str, list[Point]]:
    curves: dict[str, list[Point]] = {}
    losses: dict[str, list[float]] = {}
    for record in history:
        for task, loss in record["losses"].items():
            losses.setdefault(task, []).append(loss)
        if "dev" in record:
            for name, metrics in record["dev"].items():
                loss = fmean(losses.get(name.partition("/")[0], [math.nan]))
                curves.setdefault(name, []).append(Point(record["step"], metrics, loss))
            losses = {}
    return curves
