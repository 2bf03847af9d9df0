"""What a comparison found, task by task."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from multihead.comparing.serving import Serving
from multihead.comparing.shelf import Finished
from multihead.comparing.verdict import Judgement, Metrics, Paired, judge, mean, spread
from multihead.decoding.base import Decoder


@dataclass(frozen=True)
class Way:
    """The runs of one task alone, or of all together, by seed."""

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
        found = [[run.scores[name] for name in sets] for run in self.runs]
        return [{key: mean([one[key] for one in own]) for key in own[0] if all(key in o for o in own)} for own in found]


@dataclass(frozen=True)
class Finding:
    """`metrics` has the main one first. `sets` has that one on each named dev set."""

    metrics: Mapping[str, Paired]
    sets: Mapping[str, Paired]
    lower_is_better: bool
    judgement: Judgement
    budget: int
    alone: Way

    @classmethod
    def of(cls, decoder: Decoder, dev_sizes: Mapping[str, int], budget: int, alone: Way, together: Way) -> "Finding":
        both = alone.scores(list(dev_sizes)), together.scores(list(dev_sizes))
        names = [key for key in both[0][0] if all(key in one for way in both for one in way)]
        sets = {
            name.partition("/")[2]: Paired.of(names[0], alone.scores([name]), together.scores([name]))
            for name in dev_sizes
            if "/" in name
        }
        metrics = {name: Paired.of(name, *both) for name in names}
        judgement = judge(decoder, *both, sum(dev_sizes.values()))
        return cls(metrics, sets, names[0] in decoder.lower_is_better, judgement, budget, alone)

    @property
    def metric(self) -> str:
        return next(iter(self.metrics))


@dataclass(frozen=True)
class Comparison:
    """`gradients` is the content of `gradients.json`, and `inputs` the number that serving was timed on."""

    folder: Path
    seeds: Sequence[int]
    tasks: Mapping[str, Finding]
    together: Way
    gradients: Mapping[str, Any]
    inputs: int

    @property
    def costs(self) -> dict[str, dict[str, Any]]:
        """Of each way as a whole: a model for each task, or one for all."""
        each = [finding.alone.cost for finding in self.tasks.values()]
        total = {
            key: None if any(one[key] is None for one in each) else sum(one[key] for one in each) for key in each[0]
        }
        return {"alone": total, "together": self.together.cost}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """The comparison as `multihead compare --json` prints it."""
        return {name: self._entry(finding) for name, finding in self.tasks.items()}

    def _entry(self, finding: Finding) -> dict[str, Any]:
        main, ways = finding.metrics[finding.metric], {"alone": finding.alone, "together": self.together}
        return {
            **_means(main),
            "metric": finding.metric,
            "lower_is_better": finding.lower_is_better,
            "alone_spread": spread(main.alone),
            "together_spread": spread(main.together),
            "difference": main.difference,
            "verdict": finding.judgement.verdict,
            "verdict_metric": finding.judgement.metric,
            "margin": finding.judgement.margin,
            "seeds": list(self.seeds),
            "alone_scores": list(main.alone),
            "together_scores": list(main.together),
            "metrics": {name: _means(one) for name, one in finding.metrics.items()},
            "sets": {name: _means(one) for name, one in finding.sets.items()},
            "budget": finding.budget,
            **{f"{name}_cost": way.cost for name, way in ways.items()},
            **{f"{name}_runs": [str(run.folder) for run in way.runs] for name, way in ways.items()},
        }


def _means(paired: Paired) -> dict[str, float]:
    return {"alone": mean(paired.alone), "together": mean(paired.together)}
