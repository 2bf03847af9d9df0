"""Sees to it that each run of a comparison is trained: by this process, by another, or long ago."""

import functools
import gc
from collections.abc import Callable
from dataclasses import dataclass

from multihead.comparing.alone import alone, varied
from multihead.comparing.shelf import Finished, Shelf, Slot, trained_elsewhere
from multihead.comparing.stamp import Stamp
from multihead.comparing.survey import Survey, survey
from multihead.config.file import ConfigFile
from multihead.core.errors import ConfigError
from multihead.core.jsonable import to_jsonable
from multihead.training.setup.stages import Course
from multihead.training.trainer import parts_of
from multihead.training.validation import Validation, dev_sets


@dataclass(frozen=True)
class Trial:
    """One run. `task` is None for all the tasks together."""

    seed: int
    task: str | None

    @property
    def label(self) -> str:
        return f"{'together' if self.task is None else f'alone-{self.task}'}-seed{self.seed}"

    def __str__(self) -> str:
        return f"{'All together' if self.task is None else f'{self.task} alone'}, seed {self.seed}"


class Fitted:
    """A trainer that is ready to run. It holds a backbone and the data, so there is never more than one."""

    def __init__(self, recipe: ConfigFile) -> None:
        self.recipe = recipe
        self.trainer = recipe.trainer()
        self.course: Course = parts_of(self.trainer)[0].course
        self.dev = Validation(self.course, dev_sets(self.course, recipe.readers("dev"))).sets
        self.stamp = Stamp.of(self.course, self.dev)


class Trials:
    """`finished` and `stamps` fill up as `run` goes. The first seed's models are measured, so they must be there."""

    def __init__(
        self, recipe: ConfigFile, shelf: Shelf, tasks: list[str], seeds: range, say: Callable[[str], None]
    ) -> None:
        self._recipe = recipe
        self._shelf = shelf
        self._tasks = tasks
        self._seeds = seeds
        self._say = say
        self._hooks = to_jsonable(recipe.config.get("hooks") or None, "", [])
        self._taken: list[tuple[Trial, ConfigFile, Slot]] = []
        self.finished: dict[Trial, Finished] = {}
        self.stamps: dict[Trial, Stamp] = {}

    def run(self) -> Survey:
        """Gives the survey of the first joint run, which is taken before anything is trained."""
        for seed in self._seeds:
            joint = self.joint(seed)
            if seed == self._seeds[0]:
                found = survey(joint.course, joint.dev, self._tasks)
            recipes = {Trial(seed, name): alone(joint.recipe, joint.course, name) for name in self._tasks}
            self._offer(Trial(seed, None), joint)
            del joint
            for trial, recipe in recipes.items():
                gc.collect()  # a trainer's parts refer to one another, so nothing else would free it in time
                self._offer(trial, Fitted(recipe))
            gc.collect()
        # Any run that has come free is taken up before this process waits for one that has not.
        for wait in (False, True):
            for trial, recipe, slot in [one for one in self._taken if one[0] not in self.finished]:
                if wait:
                    self._say(f"{trial}: waiting for the process that is training it.")
                self._complete(trial, slot, functools.partial(Fitted, recipe), wait=wait)
                gc.collect()
        return found

    def joint(self, seed: int) -> Fitted:
        return Fitted(varied(self._recipe, self._recipe.config | {"seed": seed}))

    def _offer(self, trial: Trial, fitted: Fitted) -> None:
        self.stamps[trial] = fitted.stamp
        if trial.task is not None:
            self._check_same_dev(trial)
        slot = self._shelf.slot(trial.label, fitted.stamp)
        if trial.task is None and self._usable(trial, slot) is None:
            steps, patience = fitted.course.plan.total_steps, fitted.course.settings.evaluation.patience
            if found := trained_elsewhere(self._recipe.output, fitted.stamp, steps, patience):
                self._say(f"{self._place(trial)}: reusing {found.folder}.")
                self.finished[trial] = found
                return
        if not self._complete(trial, slot, lambda: fitted, wait=False):
            self._say(f"{self._place(trial)}: another process is training it.")
            self._taken.append((trial, fitted.recipe, slot))

    def _complete(self, trial: Trial, slot: Slot, fit: Callable[[], Fitted], *, wait: bool) -> bool:
        with slot.claimed(wait=wait) as mine:
            if not mine:
                return False
            if self._usable(trial, slot):
                self._say(f"{self._place(trial)}: reusing {slot.path}.")
                slot.tidy()
            else:
                self._say(f"{self._place(trial)}: training in {slot.path}.")
                self._train(trial, slot, fit())
        if (found := slot.finished()) is None:
            raise ConfigError(f"{slot.path} was removed while the comparison ran. Run it again.")
        self.finished[trial] = found
        return True

    def _train(self, trial: Trial, slot: Slot, fitted: Fitted) -> None:
        if not fitted.stamp.matches(self.stamps[trial]):
            raise ConfigError(f"{trial}: the data or the backbone changed while the comparison ran. Run it again.")
        splits = {split: fitted.recipe.readers(split) for split in ("dev", "test")}
        with slot.attempt() as resume:
            result = fitted.trainer.train(slot.path, **splits, resume=resume, overwrite=not resume)
        slot.close(result.steps, result.scores, self._hooks if result.steps < fitted.course.plan.total_steps else None)

    def _usable(self, trial: Trial, slot: Slot) -> Finished | None:
        if (found := slot.finished()) is None or found.hooks not in (None, self._hooks):
            return None
        return found if found.has_model or trial.seed != self._seeds[0] else None

    def _check_same_dev(self, trial: Trial) -> None:
        own, joint = self.stamps[trial].identity, self.stamps[Trial(trial.seed, None)].identity
        if any(own[key] != joint.get(key) for key in (f"tasks.{name}.dev" for name in own["dev sets"])):
            raise ConfigError(
                f"Task {trial.task!r} would be scored on other examples alone than together. Either its files changed "
                "just now, or it sits out the first epochs, which settle its dev data. Let it train from epoch 0."
            )

    def _place(self, trial: Trial) -> str:
        each = len(self._tasks) + 1
        number = self._seeds.index(trial.seed) * each + [None, *self._tasks].index(trial.task) + 1
        return f"[{number}/{each * len(self._seeds)}] {trial}"
