"""Sets a task's scores alone and together side by side, and says whether they differ by more than chance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from multihead.decoding.base import Decoder

Metrics = Mapping[str, float]
Verdict = Literal["helped", "hurt", "within noise", "unknown"]

# The 95th percentile of Student's t by its degrees of freedom. Those between take the next value up.
_T = {1: 6.314, 2: 2.920, 3: 2.353, 4: 2.132, 5: 2.015, 6: 1.943, 7: 1.895, 8: 1.860, 9: 1.833, 14: 1.761, 29: 1.699}


@dataclass(frozen=True)
class Paired:
    """One metric's scores, seed by seed. A seed gives both ways the same dev split and the same first head."""

    alone: Sequence[float]
    together: Sequence[float]

    @classmethod
    def of(cls, metric: str, alone: Sequence[Metrics], together: Sequence[Metrics]) -> "Paired":
        return cls([one[metric] for one in alone], [one[metric] for one in together])

    @property
    def difference(self) -> float:
        return mean(self.together) - mean(self.alone)

    @property
    def margin(self) -> float | None:
        """Half the width of the difference's 90% confidence interval."""
        deviation, seeds = spread(np.subtract(self.together, self.alone).tolist()), len(self.alone)
        return None if deviation is None else _T[max(n for n in _T if n < seeds)] * deviation / math.sqrt(seeds)


@dataclass(frozen=True)
class Judgement:
    """`metric` is the one that the verdict rests on, and `margin` the noise in its difference."""

    metric: str
    margin: float | None
    verdict: Verdict


def mean(values: Sequence[float]) -> float:
    return float(np.mean(values))


def spread(values: Sequence[float]) -> float | None:
    """The sample's standard deviation."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def judge(decoder: Decoder, alone: Sequence[Metrics], together: Sequence[Metrics], dev_examples: int) -> Judgement:
    """Goes by the metric that chooses the task's best weights, which for nearly every decoder is the main one."""
    sample, merit = alone[0], decoder.merit(alone[0])
    gains = {
        name: decoder.merit({**sample, name: value + 0.01 * (1 + abs(value))}) - merit for name, value in sample.items()
    }
    metric = next((name for name, gain in gains.items() if gain), next(iter(sample)))
    lower = metric in decoder.lower_is_better or gains[metric] < 0
    paired = Paired.of(metric, alone, together)
    if paired.margin is None:
        return Judgement(metric, None, "unknown")
    # On a small dev set every seed may differ by the same one example, which looks like no noise at all.
    margin = paired.margin if lower else max(paired.margin, 1 / dev_examples)
    if not abs(paired.difference) > margin + 1e-9:
        return Judgement(metric, margin, "within noise")
    return Judgement(metric, margin, "helped" if (paired.difference < 0) == lower else "hurt")
