"""Scores the dev sets, knows the best step so far, and says when to stop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from multihead.core.errors import ConfigError
from multihead.core.seeds import derive_seed, permutation
from multihead.inference.evaluation import EvalResult, LabelledSet, checked_set, evaluate, read_sets
from multihead.text.cache import TokenCache
from multihead.training.setup.stages import Course


def dev_sets(course: Course, given: Mapping[str, Any]) -> list[LabelledSet]:
    """The sets given, and the held-out part of each task that was given none, in the tasks' order."""
    sets, memory = read_sets(course.tasks, given), TokenCache()
    for name, task in course.tasks.items():
        if held_out := course.data[name].at(0).held_out:
            if name in given:
                raise ConfigError(f"Task {name!r} has both a dev set and a dev_fraction. Keep one of them.")
            sets.append(checked_set(name, task, held_out, memory))
    return sorted(sets, key=lambda one: list(course.tasks).index(one.task.name))


class Validation:
    """`best` and `last` each hold a `step`, its `scores` by set, and their `merit`, which ranks them."""

    def __init__(self, course: Course, sets: Sequence[LabelledSet]) -> None:
        self._course = course
        self._settings = course.settings.evaluation
        self.sets = [self._sample(one) for one in sets]
        self.best: dict[str, Any] | None = None
        self.last: dict[str, Any] | None = None
        self._to_beat: float | None = None
        self._stale = 0
        self._weights = {
            one.task.name: course.trainers[one.task.name].metric_weight for one in sets if not one.task.auxiliary
        }
        if self._settings.patience and not any(self._weights.values()):
            raise ConfigError("evaluation.patience needs dev data for a task that is not auxiliary. Add some.")

    @property
    def out_of_patience(self) -> bool:
        return self._settings.patience is not None and self._stale >= self._settings.patience

    def due(self, step: int) -> bool:
        every, plan = self._settings.every, self._course.plan
        return bool(self.sets) and (
            step == plan.total_steps or (step % every == 0 if every else step in plan.epoch_ends)
        )

    def outcomes(self) -> dict[str, EvalResult]:
        return evaluate(self._course.network, self.sets, tune=True, world=self._course.world)

    def merit(self, outcomes: Mapping[str, EvalResult]) -> float | None:
        """The weighted mean of the tasks' main metrics, where a task with several sets counts once."""
        total = 0.0
        for name, weight in self._weights.items():
            own = [one.task.decoder.merit(one.metrics) for one in outcomes.values() if one.task.name == name]
            total += weight * sum(own) / len(own)
        return total / sum(self._weights.values()) if any(self._weights.values()) else None

    def record(self, step: int, outcomes: Mapping[str, EvalResult]) -> None:
        merit = self.merit(outcomes)
        self.last = {"step": step, "scores": {name: one.metrics for name, one in outcomes.items()}, "merit": merit}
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
        return {"best": self.best, "last": self.last, "to_beat": self._to_beat, "stale": self._stale}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.best, self.last, self._to_beat, self._stale = (state[key] for key in ("best", "last", "to_beat", "stale"))

    def _sample(self, one: LabelledSet) -> LabelledSet:
        """The same random rows at every evaluation, if `max_steps` caps it."""
        settings = self._course.settings
        if self._settings.max_steps is None:
            return one
        size = self._settings.max_steps * (self._course.trainers[one.task.name].batch_size or settings.batch_size).at(0)
        labelled = [example for example in one.examples if example.target is not None]
        rows = sorted(permutation(len(labelled), derive_seed(settings.seed, "sample"))[:size])
        return replace(one, examples=[labelled[row] for row in rows])
