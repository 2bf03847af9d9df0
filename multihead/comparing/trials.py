"""Trains each run of a comparison, unless another process or an earlier comparison does."""

import functools
import gc
from collections.abc import Callable
from dataclasses import dataclass

from multihead.comparing.alone import alone
from multihead.comparing.measuring import Survey, survey
from multihead.comparing.run_cache import RunCache, trained_elsewhere
from multihead.config.file import ConfigFile
from multihead.core.errors import ConfigError
from multihead.core.jsonable import to_jsonable
from multihead.training.cached_runs import CachedRun, Finished, RunKey
from multihead.training.from_config import start_config, train_config
from multihead.training.validation import dev_sets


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


class ReadyRun:
    """A run that is ready to train. It holds a backbone and the data, so there is never more than one."""

    def __init__(self, config_file: ConfigFile) -> None:
        self.config_file = config_file
        self.session = start_config(config_file)
        self.setup = self.session.setup
        self.dev = dev_sets(self.setup.tasks, config_file.readers("dev"), self.setup.settings)
        self.run_key = RunKey.of(self.setup, self.dev)


class Trials:
    """`finished` and `run_keys` fill up as `run` goes. The first seed's models are measured, so they must be there."""

    def __init__(
        self, config_file: ConfigFile, cache: RunCache, tasks: list[str], seeds: range, say: Callable[[str], None]
    ) -> None:
        self._config_file = config_file
        self._cache = cache
        self._tasks = tasks
        self._seeds = seeds
        self._say = say
        self._hooks = to_jsonable(config_file.content.get("hooks") or None)
        self._taken: list[tuple[Trial, ConfigFile, CachedRun]] = []
        self.finished: dict[Trial, Finished] = {}
        self.run_keys: dict[Trial, RunKey] = {}

    def run(self) -> Survey:
        """Gives the survey of the first joint run, which is taken before anything is trained."""
        for seed in self._seeds:
            joint = self.joint(seed)
            if seed == self._seeds[0]:
                found = survey(joint.setup, joint.dev, self._tasks)
            config_files = {Trial(seed, name): alone(joint.config_file, joint.setup, name) for name in self._tasks}
            self._offer(Trial(seed, None), joint)
            del joint
            for trial, config_file in config_files.items():
                gc.collect()  # a trainer's parts refer to one another, so nothing else would free it in time
                self._offer(trial, ReadyRun(config_file))
            gc.collect()
        # Any run that has come free is taken up before this process waits for one that has not.
        for wait in (False, True):
            for trial, config_file, cached in [taken for taken in self._taken if taken[0] not in self.finished]:
                if wait:
                    self._say(f"{trial}: waiting for the process that is training it.")
                self._complete(trial, cached, functools.partial(ReadyRun, config_file), wait=wait)
                gc.collect()
        return found

    def joint(self, seed: int) -> ReadyRun:
        return ReadyRun(self._config_file.with_content(self._config_file.content | {"seed": seed}))

    def _offer(self, trial: Trial, ready: ReadyRun) -> None:
        self.run_keys[trial] = ready.run_key
        if trial.task is not None:
            self._check_same_dev(trial)
        cached = self._cache.find(trial.label, ready.run_key)
        if trial.task is None and self._usable(trial, cached) is None:
            steps, patience = ready.setup.plan.total_steps, ready.setup.settings.evaluation.patience
            if found := trained_elsewhere(self._config_file.output, ready.run_key, steps, patience):
                self._say(f"{self._place(trial)}: reusing {found.folder}.")
                self.finished[trial] = found
                return
        if not self._complete(trial, cached, lambda: ready, wait=False):
            self._say(f"{self._place(trial)}: another process is training it.")
            self._taken.append((trial, ready.config_file, cached))

    def _complete(self, trial: Trial, cached: CachedRun, prepare: Callable[[], ReadyRun], *, wait: bool) -> bool:
        with cached.claimed(wait=wait) as claimed:
            if not claimed:
                return False
            if self._usable(trial, cached):
                self._say(f"{self._place(trial)}: reusing {cached.path}.")
                cached.tidy()
            else:
                self._say(f"{self._place(trial)}: training in {cached.path}.")
                self._train(trial, cached, prepare())
        if (found := cached.finished()) is None:
            raise ConfigError(f"{cached.path} was removed while the comparison ran. Run it again.")
        self.finished[trial] = found
        return True

    def _train(self, trial: Trial, cached: CachedRun, ready: ReadyRun) -> None:
        if not ready.run_key.matches(self.run_keys[trial]):
            raise ConfigError(f"{trial}: the data or the backbone changed while the comparison ran. Run it again.")
        with cached.attempt() as resume:
            result = train_config(ready.config_file, ready.session, cached.path, resume=resume, overwrite=not resume)
        cached.close(result.steps, result.scores, self._hooks if result.steps < ready.setup.plan.total_steps else None)

    def _usable(self, trial: Trial, cached: CachedRun) -> Finished | None:
        if (found := cached.finished()) is None or found.hooks not in (None, self._hooks):
            return None
        return found if found.has_model or trial.seed != self._seeds[0] else None

    def _check_same_dev(self, trial: Trial) -> None:
        single, joint = self.run_keys[trial].identity, self.run_keys[Trial(trial.seed, None)].identity
        if any(single[key] != joint.get(key) for key in (f"tasks.{name}.dev" for name in single["dev sets"])):
            raise ConfigError(
                f"Task {trial.task!r} would be scored on other examples alone than together. Either its files changed "
                "just now, or it sits out the first epochs, which settle its dev data. Let it train from epoch 0."
            )

    def _place(self, trial: Trial) -> str:
        each = len(self._tasks) + 1
        number = self._seeds.index(trial.seed) * each + [None, *self._tasks].index(trial.task) + 1
        return f"[{number}/{each * len(self._seeds)}] {trial}"
