"""Searches a config's rate, length and mixing ratios with Optuna, and keeps the trials in a folder to resume from."""

import gc
import math
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from multihead.config.file import ConfigFile
from multihead.config.yaml_text import dump_yaml, overridden
from multihead.core.errors import ConfigError, DataError
from multihead.core.files import atomic_write
from multihead.core.seeds import derive_seed
from multihead.improving.folds import fold_configs, for_trials, without_test
from multihead.runs.folder import RunFolder
from multihead.training.cached_runs import RunKey, digest
from multihead.training.from_config import splits_of, start_config
from multihead.training.hooks.base import Hook, Run
from multihead.training.progress import StepRecord
from multihead.training.setup.building import TrainingSetup
from multihead.training.setup.identity import run_config
from multihead.training.validation import dev_sets, mean_merit, merit_weights

BEST, JOURNAL = "best.yaml", "trials.log"
_TRIAL_RUN, _BEST_RUN = "trial", "best"
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
# Trials differ in length, so they are compared after each quarter of their own steps. The first is too early to tell.
_STAGES, _FIRST_STAGE_TO_PRUNE = 4, 2
_RANDOM_TRIALS, _TRIALS_BEFORE_PRUNING = 5, 3


@dataclass(frozen=True)
class Dimension:
    """A number to search, on a log scale around the config's own `value`. All the dotted `keys` get it."""

    keys: Sequence[str]
    value: float
    down: float
    up: float

    @property
    def distribution(self) -> FloatDistribution:
        return FloatDistribution(self.value / self.down, self.value * self.up, log=True)

    def settings(self, drawn: float) -> dict[str, float]:
        return dict.fromkeys(self.keys, drawn if drawn == self.value else float(f"{drawn:.2g}"))


def search_space(setup: TrainingSetup) -> dict[str, Dimension]:
    """A length or a ratio that changes by epoch is left alone. Tasks that share their batches keep doing so."""
    plan, settings = setup.plan, setup.settings
    space = [Dimension(["optimizer.lr"], settings.optimizer.lr, 4, 4)] if settings.optimizer.lr else []
    if len(plan.phases) == 1:
        space += [] if settings.max_steps else [Dimension(["num_epochs"], setup.num_epochs, 3, 2)]
        reference = plan.sampling_reference or plan.groups[0][0]
        for group in (group for group in plan.groups if reference not in group):
            if all(name in setup.tasks and setup.is_labelled(name) for name in group):
                ratio = float(setup.tasks[group[0]].settings.mix_ratio.at(0))
                space += [Dimension([f"tasks.{name}.mix_ratio" for name in group], ratio, 3, 3)] if ratio else []
    return {dimension.keys[0]: dimension for dimension in space}


class _OutOfTimeError(Exception):
    pass


class _Referee(Hook):
    """Ends a trial that falls behind the others, or that outlasts the budget."""

    deadline: float
    report: Callable[[int, Mapping[str, Mapping[str, float]]], None]

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        if time.monotonic() > self.deadline:
            raise _OutOfTimeError

    def on_evaluation(self, run: Run, step: int, scores: Mapping[str, Mapping[str, float]]) -> None:
        if _FIRST_STAGE_TO_PRUNE <= (stage := _STAGES * step // run.plan.total_steps) < _STAGES:
            self.report(stage, scores)


class Search:
    """A trial's score is the one by which a run chooses its best step, and with `folds` the mean of theirs."""

    def __init__(self, config: ConfigFile, folder: Path, folds: int | None, say: Callable[[str], None]) -> None:
        self._config, self._folder, self._say = config, folder, say
        whole = for_trials(config, "tune")
        self._folds = fold_configs(whole, folds) if folds else [whole]
        setup = start_config(whole).setup
        first = start_config(self._folds[0]).setup if folds else setup
        sets = dev_sets(first.tasks, self._folds[0].readers("dev"), first.settings)
        if not any(merit_weights(first.tasks, (data.name for data in sets)).values()):
            raise ConfigError(f"{config.path} has no dev data to tune on. Add `dev` or `dev_fraction`, or use --folds.")
        self._space, self._seed, self._key = search_space(setup), setup.settings.seed, RunKey.of(first, sets)
        # A stated length would otherwise lose the spacing of evaluations that an automatic one has.
        self._evaluation = setup.evaluation.get_config()
        # A teacher would otherwise take each trial's rate, and be trained again for it.
        tasks = run_config(setup, None, {}, [])["tasks"]
        self._teachers = {name: {"teacher": task["teacher"]} for name, task in tasks.items() if task.get("teacher")}

    def run(self, trials: int, seconds: float | None) -> dict[str, Any]:
        """Goes on until the study has that many trials, or the time is up. Gives all the trials, and the best."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        with RunFolder(self._folder).locked():
            study = self._open_study()
            while (done := len(study.get_trials(states=_ENDED))) < trials and time.monotonic() < deadline:
                # Seeded by its number, a trial is the same whether or not the search was resumed before it.
                seed = derive_seed(self._seed, "trial", done) % 2**32
                study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
                try:
                    self._try(study, deadline, f"Trial {done + 1} of {trials}")
                except _OutOfTimeError:
                    self._say("The time is up. The same command goes on from here.")
            if not study.get_trials(states=[TrialState.COMPLETE]):
                raise ConfigError("The time was up before one trial had ended. Raise --minutes.")
            self._write_best(study.best_trial)
        found = [self._describe(trial) for trial in study.get_trials(states=_ENDED)]
        return {"config": str(self._folder / BEST), "best": self._describe(study.best_trial), "trials": found}

    def _open_study(self) -> optuna.Study:
        """The one on this data and these settings. It begins with the config as it is, and repeats a broken trial."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        storage = JournalStorage(JournalFileBackend(str(self._folder / JOURNAL)))
        name = digest([self._key.identity, len(self._folds)])
        for earlier in optuna.get_all_study_summaries(storage, include_best_trial=False):
            saved = earlier.user_attrs
            if saved.get("folds") == len(self._folds) and self._key.matches(RunKey(**saved["key"])):
                name = earlier.study_name
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_TRIALS_BEFORE_PRUNING)
        study = optuna.create_study(
            storage=storage, study_name=name, pruner=pruner, direction="maximize", load_if_exists=True
        )
        if not study.trials:
            study.set_user_attr("key", asdict(self._key))
            study.set_user_attr("folds", len(self._folds))
            study.enqueue_trial({name: dimension.value for name, dimension in self._space.items()})
        for broken in study.get_trials(states=[TrialState.RUNNING]):
            study.enqueue_trial(broken.system_attrs.get("fixed_params") or broken.params)
            study.tell(broken.number, state=TrialState.FAIL)
        return study

    def _try(self, study: optuna.Study, deadline: float, title: str) -> None:
        trial = study.ask({name: dimension.distribution for name, dimension in self._space.items()})
        title += ": " + ", ".join(f"{key}={value:g}" for key, value in self._settings(trial.params).items())
        scores: list[float] = []
        try:
            for number, fold in enumerate(self._folds):
                if number:
                    _report(trial, number * _STAGES, statistics.mean(scores))
                scores.append(self._train(self._changed(fold, trial.params), trial, scores, deadline))
        except (optuna.TrialPruned, ConfigError, DataError) as error:
            if not study.get_trials(states=_ENDED):
                raise  # it is the config's own fault, and not that of settings that diverge or leave a task no step
            study.tell(trial, state=TrialState.PRUNED)
            self._say(f"{title}: stopped early. {error}".strip())
        else:
            study.tell(trial, statistics.mean(scores))
            self._say(f"{title}: {statistics.mean(scores):.4f}")
        gc.collect()  # a model's parts refer to one another, so nothing else would free it in time

    def _train(self, fold: ConfigFile, trial: optuna.Trial, earlier: Sequence[float], deadline: float) -> float:
        referee = _Referee()
        fold.content["hooks"] = [referee]
        with warnings.catch_warnings(action="ignore"):  # they were given when the config was first planned
            session = start_config(fold)

            def merit(scores: Mapping[str, Mapping[str, float]]) -> float:
                return mean_merit(session.setup.tasks, scores) or 0.0

            def report(stage: int, scores: Mapping[str, Mapping[str, float]]) -> None:
                _report(trial, len(earlier) * _STAGES + stage, statistics.mean([*earlier, merit(scores)]))

            referee.deadline, referee.report = deadline, report
            # A folder keeps the teachers and their targets for later trials.
            output = self._folder / _TRIAL_RUN if session.teachers else None
            return merit(session.train(output, splits_of(fold), resume=False, overwrite=True).scores)

    def _settings(self, params: Mapping[str, float]) -> dict[str, float]:
        return {
            key: value for name, drawn in params.items() for key, value in self._space[name].settings(drawn).items()
        }

    def _changed(self, config: ConfigFile, params: Mapping[str, float]) -> ConfigFile:
        tasks = {name: task | self._teachers.get(name, {}) for name, task in config.tasks.items()}
        content = config.content | {"evaluation": self._evaluation, "tasks": tasks}
        for key, value in self._settings(params).items():
            section, *rest = key.split(".", 1)  # a task's name may have dots of its own
            content = overridden(content, [section, *(rest[0].rsplit(".", 1) if rest else ())], value)
        return config.with_content(content)

    def _describe(self, trial: FrozenTrial) -> dict[str, Any]:
        """One that was stopped early has no score."""
        score = trial.value if trial.state == TrialState.COMPLETE else None
        return {"settings": self._settings(trial.params), "score": score}

    def _write_best(self, trial: FrozenTrial) -> None:
        """It is whole, as a run's `config.yaml` is, so that it works from any folder."""
        best = self._changed(self._config, trial.params)
        with warnings.catch_warnings(action="ignore"):
            setup = start_config(without_test(best)).setup
        atomic_write(self._folder / BEST, dump_yaml(run_config(setup, self._folder / _BEST_RUN, splits_of(best), [])))


def _report(trial: optuna.Trial, stage: int, score: float) -> None:
    """Only the first score of a stage counts."""
    with warnings.catch_warnings(action="ignore"):
        trial.report(score, stage)
    if trial.should_prune():
        raise optuna.TrialPruned
