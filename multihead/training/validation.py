"""The dev sets: which rows are scored, which step is the best so far, and when to stop."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from multihead.config.sections import Evaluating
from multihead.config.settings import RunSettings
from multihead.core.errors import ConfigError, warn
from multihead.core.seeds import derive_seed, permutation
from multihead.distributed.world import World
from multihead.inference.evaluation import EvalResult, LabelledSet, checked_set, evaluate, read_sets
from multihead.inference.loading import load_model
from multihead.inference.runtime import Runtime
from multihead.planning.plan import Plan
from multihead.text.cache import TokenCache
from multihead.training.data.tasks import PreparedTasks

Results = Mapping[str, EvalResult]


def dev_sets(tasks: PreparedTasks, given: Mapping[str, Any], settings: RunSettings) -> list[LabelledSet]:
    """The sets given, and the held-out part of each task that was given none, in the tasks' order.

    Where `evaluation.max_steps` caps a set, it has the same random rows at every evaluation.
    """
    sets, cache = read_sets({name: task.for_model() for name, task in tasks.items()}, given), TokenCache()
    for name, task in tasks.items():
        if held_out := task.data.at(0).held_out:
            if name in given:
                raise ConfigError(f"Task {name!r} has both a dev set and a dev_fraction. Keep one of them.")
            sets.append(checked_set(name, task.for_model(), held_out, cache))
        elif name not in given and (trouble := task.decoder._warning_without_dev()):
            warn(f"Task {name!r} has no dev set, so {trouble}. Add `dev` or `dev_fraction`.")
    sets.sort(key=lambda data: list(tasks).index(data.task.name))
    if (batches := settings.evaluation.max_steps) is None:
        return sets
    return [_sample(data, batches * tasks[data.task.name].batch_size.at(0), settings.seed) for data in sets]


def _sample(data: LabelledSet, size: int, seed: int) -> LabelledSet:
    labelled = [example for example in data.examples if example.target is not None]
    rows = sorted(permutation(len(labelled), derive_seed(seed, "sample"))[:size])
    return replace(data, examples=[labelled[row] for row in rows])


def _with_spare_decoder(data: LabelledSet) -> LabelledSet:
    """The set with a copy of its decoder, which can be tuned without a trace on the run."""
    decoder = copy.copy(data.task.decoder)
    decoder.state = copy.deepcopy(decoder.state)
    return replace(data, task=replace(data.task, decoder=decoder))


def merit_weights(tasks: PreparedTasks, sets: Iterable[str]) -> dict[str, float]:
    """How much each task that has one of these sets counts in the choice of a model."""
    scored = (tasks[name.partition("/")[0]] for name in sets)
    return {task.name: task.settings.metric_weight for task in scored if not task.auxiliary}


def mean_merit(tasks: PreparedTasks, scores: Mapping[str, Mapping[str, float]]) -> float | None:
    """The weighted mean of the tasks' main metrics, where a task with several sets counts once."""
    total, weights = 0.0, merit_weights(tasks, scores)
    for task, weight in weights.items():
        merits = [tasks[task].decoder.merit(found) for name, found in scores.items() if name.partition("/")[0] == task]
        total += weight * sum(merits) / len(merits)
    return total / sum(weights.values()) if any(weights.values()) else None


class Validation:
    """`best` and `last` each hold a `step`, its `scores` by set, and their `merit`, which ranks them.

    `frozen` has, by set, the `scores` of a fitted head before the first step, and the `examples` of that fit.
    `start` has, by set, the scores of the finished model that the run starts from.
    """

    def __init__(self, sets: Sequence[LabelledSet], tasks: PreparedTasks, plan: Plan, settings: Evaluating) -> None:
        self.sets = sets
        self.best: dict[str, Any] | None = None
        self.last: dict[str, Any] | None = None
        self.frozen: dict[str, dict[str, Any]] = {}
        self.start: dict[str, dict[str, float]] = {}
        self._plan = plan
        self._settings = settings
        self._to_beat: float | None = None
        self._stale = 0
        self._tasks = tasks
        if settings.patience and not any(merit_weights(tasks, (data.name for data in sets)).values()):
            raise ConfigError("evaluation.patience needs dev data for a task that is not auxiliary. Add some.")

    @property
    def best_step(self) -> int | None:
        return self.best["step"] if self.best else None

    @property
    def out_of_patience(self) -> bool:
        return self._settings.patience is not None and self._stale >= self._settings.patience

    def due(self, step: int) -> bool:
        every, plan = self._settings.every, self._plan
        return bool(self.sets) and (
            step == plan.total_steps or (step % every == 0 if every else step in plan.epoch_ends)
        )

    def merit(self, results: Results) -> float | None:
        return mean_merit(self._tasks, {name: found.metrics for name, found in results.items()})

    def better_step(self, results: Results) -> int | None:
        """The step whose weights should be kept in place of those that gave these results, if there is one."""
        merit = self.merit(results)
        if self._settings.select == "last" or merit is None or self.best is None or merit >= self.best["merit"]:
            return None
        return self.best_step

    def score_frozen(self, runtime: Runtime, fitted_on: Mapping[str, int], world: World) -> None:
        """Scores the tasks whose heads were just fitted. It is a baseline, and never a candidate for the best step."""
        if sets := [_with_spare_decoder(data) for data in self.sets if data.task.name in fitted_on]:
            for name, found in evaluate(runtime, sets, tune=True, world=world).items():
                self.frozen[name] = {"scores": found.metrics, "examples": fitted_on[found.task.name]}

    def score_start(self, folder: Path, saved: Collection[str], world: World) -> None:
        """Scores the `saved` tasks of a finished model, which answers as it was saved and is tuned on nothing."""
        if sets := [data for data in self.sets if data.task.name in saved]:
            model = load_model(folder)
            theirs = [replace(data, task=model.tasks[data.task.name]) for data in sets]
            self.start = {name: found.metrics for name, found in evaluate(model.runtime, theirs, world=world).items()}

    def record(self, step: int, results: Results) -> None:
        merit = self.merit(results)
        self.last = {"step": step, "scores": {name: found.metrics for name, found in results.items()}, "merit": merit}
        if merit is None:
            return
        # Of two equal scores the later wins: the tasks without dev data have trained for longer.
        if self.best is None or merit >= self.best["merit"]:
            self.best = self.last
        if self._to_beat is None or merit > self._to_beat + self._settings.min_delta:
            self._to_beat, self._stale = merit, 0
        else:
            self._stale += 1

    def state_dict(self) -> dict[str, Any]:
        ranking = {"best": self.best, "last": self.last, "to_beat": self._to_beat, "stale": self._stale}
        return ranking | {"frozen": self.frozen} | ({"start": self.start} if self.start else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.best, self.last, self._to_beat, self._stale = (state[key] for key in ("best", "last", "to_beat", "stale"))
        self.frozen, self.start = dict(state.get("frozen", {})), dict(state.get("start", {}))
