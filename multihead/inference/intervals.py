"""How far a score could be from the one that endless data of the same kind would give."""

import functools
import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from multihead.core.seeds import derive_seed, permutation
from multihead.decoding.base import Decoder, Judged

_Z = 1.96
# These bound the work whatever the size of the set. They count examples and not seconds, so that results repeat.
_MOST_DRAWS, _LEAST_DRAWS, _DRAW_EXAMPLES, _LEAST_GROUPS = 200, 30, 100, 8
_PAIRED_EXAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """A set's score in one metric, with its 95% interval if it has one."""

    metric: str
    score: float
    interval: tuple[float, float] | None
    lower_is_better: bool

    def gain(self, score: float, over: float) -> float:
        """By how much one value of the metric is better than another."""
        return over - score if self.lower_is_better else score - over


def main_metric(decoder: Decoder, metrics: Mapping[str, float]) -> tuple[str, bool]:
    """The metric that the decoder's merit goes by, which is nearly always the first, and whether lower is better."""
    name, slopes = next(iter(metrics)), dict[str, float]()
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # A user's merit may fail in any way.
        merit = decoder.merit(metrics)
        slopes = {key: decoder.merit({**metrics, key: value * 1.01 + 0.01}) - merit for key, value in metrics.items()}
    name = next((key for key, slope in slopes.items() if slope), name)
    return name, slopes.get(name, 0) < 0 or name in decoder.lower_is_better


def estimate(decoder: Decoder, judged: Judged, metrics: Mapping[str, float]) -> Estimate:
    (name, lower_is_better), interval = main_metric(decoder, metrics), None
    # A user's decoder may fail in any way, and an interval is not worth a finished run.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        interval = _interval(decoder, judged, name, float(metrics[name]))
    return Estimate(name, float(metrics[name]), interval, lower_is_better)


def change_intervals(old: Decoder, before: Judged, new: Decoder, after: Judged) -> dict[str, tuple[float, float]]:
    """By metric, the 95% interval of the new score less the old. Both models' examples must be in one order.

    Each sample has the same examples for both, so that what the two agree on adds nothing to the width.
    """
    groups = _groups(new, after)
    size = min(len(groups) // 2, max(_LEAST_GROUPS, _PAIRED_EXAMPLES * len(groups) // len(after)))

    def changes(rows: Sequence[int]) -> dict[str, float]:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # a metric may be undefined on a sample
            was, now = old.metrics([before[row] for row in rows]), new.metrics([after[row] for row in rows])
            return {key: now[key] - was[key] for key in now.keys() & was.keys() if math.isfinite(now[key] - was[key])}
        return {}

    draws = (permutation(len(groups), derive_seed("change", draw))[:size] for draw in range(_MOST_DRAWS if size else 0))
    samples, intervals = [changes([row for at in draw for row in groups[at]]) for draw in draws], {}
    for key, change in changes(range(len(after))).items():
        if len(found := [sample[key] for sample in samples if key in sample]) >= _MOST_DRAWS / 2:
            reach = _Z * float(np.std(found)) * math.sqrt(size / (len(groups) - size))
            intervals[key] = change - reach, change + reach
    return intervals


def _interval(decoder: Decoder, judged: Judged, name: str, score: float) -> tuple[float, float] | None:
    """A half-sample bootstrap gives the standard error. A large set's samples are smaller, and scaled for that.

    No sample has an example twice, which a metric that groups its examples would count as once.
    """
    groups = _groups(decoder, judged)
    count, mean_size = len(groups), len(judged) / len(groups)
    size = min(count // 2, max(_LEAST_GROUPS, round(_DRAW_EXAMPLES / mean_size)))
    draws = min(_MOST_DRAWS, max(_LEAST_DRAWS, round(_MOST_DRAWS * _DRAW_EXAMPLES / (size * mean_size)))) if size else 0
    samples, shuffles = list[np.ndarray](), 0
    while len(samples) < draws:
        order = permutation(count, derive_seed("interval", shuffles))
        samples += np.split(order[: min(count // size, draws) * size], min(count // size, draws))
        shuffles += 1
    # A set of a few long texts has only a few different samples.
    score_of = functools.cache(
        lambda sample: _score(decoder, [judged[row] for at in sample for row in groups[at]], name)
    )
    scores = [score_of(tuple(sample.tolist())) for sample in samples]
    found = np.array([value for value in scores if math.isfinite(value)])
    if not math.isfinite(score) or len(found) < draws / 2:
        return None
    error = float(found.std()) * math.sqrt(size / (count - size)) if draws else 0.0
    least, most = min([score, *found]), max([score, *found])
    if least >= 0 and most <= 1:
        # Where every sample scores the same, as at 100%, only the size of the set says how sure that is.
        return _wilson(score, score * (1 - score) / error**2 if error > 1e-9 and 0 < score < 1 else count)
    if error <= 1e-9:
        return None
    floor, ceiling = (-1.0, 1.0) if least >= -1 and most <= 1 else (0.0 if least >= 0 else -math.inf, math.inf)
    return max(floor, score - _Z * error), min(ceiling, score + _Z * error)


def _groups(decoder: Decoder, judged: Judged) -> list[list[int]]:
    """The rows that are drawn together."""
    groups: dict[Hashable, list[int]] = {}
    for row, pair in enumerate(judged):
        key = decoder.resampling_group(pair[0])
        groups.setdefault(row if key is None else (key,), []).append(row)
    return list(groups.values())


def _score(decoder: Decoder, sample: Judged, name: str) -> float:
    try:
        return float(decoder.metrics(sample)[name])
    except Exception:  # A user's metric may be undefined on a sample, as a correlation is on equal values.
        return math.nan


def _wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's interval, which stays between 0 and 1, and keeps a width at either end."""
    centre = (share * trials + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(share * (1 - share) * trials + _Z**2 / 4) / (trials + _Z**2)
    return max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach))
