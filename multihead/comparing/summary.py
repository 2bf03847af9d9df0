"""What a comparison found: each task's scores alone and together, and whether they differ by more than chance."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from multihead.comparing.measuring import Serving
from multihead.decoding.base import Decoder
from multihead.training.cached_runs import Finished

Metrics = Mapping[str, float]
Verdict = Literal["helped", "hurt", "within noise", "unknown"]

# The 95th percentile of Student's t by its degrees of freedom. Those between take the next value up.
_T = {1: 6.314, 2: 2.920, 3: 2.353, 4: 2.132, 5: 2.015, 6: 1.943, 7: 1.895, 8: 1.860, 9: 1.833, 14: 1.761, 29: 1.699}


@dataclass(frozen=True)
class Paired:
    """One metric's scores, seed by seed. A seed gives both arms the same dev split and the same first head."""

    alone: Sequence[float]
    together: Sequence[float]

    @classmethod
    def of(cls, metric: str, alone: Sequence[Metrics], together: Sequence[Metrics]) -> "Paired":
        return cls([run[metric] for run in alone], [run[metric] for run in together])

    @property
    def difference(self) -> float:
        return mean(self.together) - mean(self.alone)

    @property
    def margin(self) -> float | None:
        """Half the width of the difference's 90% confidence interval."""
        deviation, seeds = std(np.subtract(self.together, self.alone).tolist()), len(self.alone)
        return None if deviation is None else _T[max(n for n in _T if n < seeds)] * deviation / math.sqrt(seeds)


@dataclass(frozen=True)
class Significance:
    """`metric` is the one that the verdict rests on, and `margin` the noise in its difference."""

    metric: str
    margin: float | None
    verdict: Verdict


def mean(values: Sequence[float]) -> float:
    return float(np.mean(values))


def std(values: Sequence[float]) -> float | None:
    """The sample's standard deviation."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None


def decide_verdict(
    decoder: Decoder, alone: Sequence[Metrics], together: Sequence[Metrics], dev_examples: int
) -> Significance:
    """Goes by the metric that chooses the task's best weights, which for nearly every decoder is the main one."""
    sample, merit = alone[0], decoder.merit(alone[0])
    gains = {
        name: decoder.merit({**sample, name: value + 0.01 * (1 + abs(value))}) - merit for name, value in sample.items()
    }
    metric = next((name for name, gain in gains.items() if gain), next(iter(sample)))
    lower = metric in decoder.lower_is_better or gains[metric] < 0
    paired = Paired.of(metric, alone, together)
    if paired.margin is None:
        return Significance(metric, None, "unknown")
    # On a small dev set every seed may differ by the same one example, which looks like no noise at all.
    margin = paired.margin if lower else max(paired.margin, 1 / dev_examples)
    if not abs(paired.difference) > margin + 1e-9:
        return Significance(metric, margin, "within noise")
    return Significance(metric, margin, "helped" if (paired.difference < 0) == lower else "hurt")


@dataclass(frozen=True)
class Arm:
    """One side of a comparison: the runs of one task alone, or of all together, by seed."""

    runs: Sequence[Finished]
    serving: Serving

    @property
    def cost(self) -> dict[str, Any]:
        """That of one run. The seconds are None if none was timed."""
        timed = [run.seconds for run in self.runs if run.seconds is not None]
        steps = round(mean([run.steps for run in self.runs]))
        return {"steps": steps, "seconds": mean(timed) if timed else None} | asdict(self.serving)

    def scores(self, sets: Sequence[str]) -> list[Metrics]:
        """Each run's metrics, as means over these dev sets."""
        by_run = [[run.scores[name] for name in sets] for run in self.runs]
        return [{key: mean([scores[key] for scores in by_set]) for key in _shared_keys(by_set)} for by_set in by_run]


@dataclass(frozen=True)
class TaskComparison:
    """`metrics` has the main one first. `sets` has that one on each named dev set."""

    metrics: Mapping[str, Paired]
    sets: Mapping[str, Paired]
    lower_is_better: bool
    significance: Significance
    budget: int
    alone: Arm

    @classmethod
    def of(
        cls, decoder: Decoder, dev_sizes: Mapping[str, int], budget: int, alone: Arm, together: Arm
    ) -> "TaskComparison":
        both = alone.scores(list(dev_sizes)), together.scores(list(dev_sizes))
        names = _shared_keys([*both[0], *both[1]])
        sets = {
            name.partition("/")[2]: Paired.of(names[0], alone.scores([name]), together.scores([name]))
            for name in dev_sizes
            if "/" in name
        }
        metrics = {name: Paired.of(name, *both) for name in names}
        significance = decide_verdict(decoder, *both, sum(dev_sizes.values()))
        return cls(metrics, sets, names[0] in decoder.lower_is_better, significance, budget, alone)

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))


@dataclass(frozen=True)
class Comparison:
    """`gradients` is the content of `gradients.json`, and `inputs` the number that serving was timed on."""

    folder: Path
    seeds: Sequence[int]
    tasks: Mapping[str, TaskComparison]
    together: Arm
    gradients: Mapping[str, Any]
    inputs: int

    @property
    def costs(self) -> dict[str, dict[str, Any]]:
        """Of each arm as a whole: a model for each task, or one for all."""
        each = [task.alone.cost for task in self.tasks.values()]
        by_key = {key: [cost[key] for cost in each] for key in each[0]}
        total = {key: None if None in values else sum(values) for key, values in by_key.items()}
        return {"alone": total, "together": self.together.cost}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """The comparison as `multihead compare --json` prints it."""
        return {name: self._entry(task) for name, task in self.tasks.items()}

    def _entry(self, task: TaskComparison) -> dict[str, Any]:
        main, arms = task.metrics[task.metric], {"alone": task.alone, "together": self.together}
        return {
            **_means(main),
            "metric": task.metric,
            "lower_is_better": task.lower_is_better,
            "alone_spread": std(main.alone),
            "together_spread": std(main.together),
            "difference": main.difference,
            "verdict": task.significance.verdict,
            "verdict_metric": task.significance.metric,
            "margin": task.significance.margin,
            "seeds": list(self.seeds),
            "alone_scores": list(main.alone),
            "together_scores": list(main.together),
            "metrics": {name: _means(paired) for name, paired in task.metrics.items()},
            "sets": {name: _means(paired) for name, paired in task.sets.items()},
            "budget": task.budget,
            **{f"{name}_cost": arm.cost for name, arm in arms.items()},
            **{f"{name}_runs": [str(run.folder) for run in arm.runs] for name, arm in arms.items()},
        }


def _shared_keys(metrics: Sequence[Metrics]) -> list[str]:
    return [key for key in metrics[0] if all(key in other for other in metrics)]


def _means(paired: Paired) -> dict[str, float]:
    return {"alone": mean(paired.alone), "together": mean(paired.together)}
