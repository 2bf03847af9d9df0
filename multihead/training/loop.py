"""The training loop, and how a run starts and ends around it.

Every process steps and scores. The main one alone reads and writes the folder, runs the hooks and shows progress.
"""

import json
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from multihead.config.yaml_text import dump_yaml
from multihead.core.errors import ConfigError, listing, warn
from multihead.core.files import atomic_dir, atomic_write
from multihead.core.saved import MANIFEST, MODEL
from multihead.inference.evaluation import EvalResult, evaluate, read_sets
from multihead.model.store import write_model
from multihead.report.run_report import write_report
from multihead.report.teachers import TEACHER_COLUMNS, TeacherAndStudent, teacher_rows
from multihead.report.terminal import show_plan, show_table, show_verdicts
from multihead.report.verdict import verdicts
from multihead.runs.folder import RunFolder
from multihead.runs.layout import REPORT, SCORES, check_apart
from multihead.training.checkpoints import Checkpoints, Stateful
from multihead.training.data.feeder import Feeder
from multihead.training.hooks.base import HookChain, Run
from multihead.training.progress import Clock, Display, Interrupts, StepRecord, exit_for
from multihead.training.setup.building import TrainingSetup
from multihead.training.setup.head_fitting import HeadFit, fit_new_heads, whole_fits
from multihead.training.setup.identity import check_ranks_agree, run_config, run_identity
from multihead.training.setup.teachers import Splits
from multihead.training.step import Stepper
from multihead.training.validation import Validation, dev_sets


@dataclass(frozen=True)
class Result:
    """`scores` are the dev scores of the weights that were kept, which are those of `best_step`."""

    output: Path | None
    steps: int
    best_step: int
    scores: Mapping[str, Mapping[str, float]]


class Teachers(Protocol):
    """The stages of a run that come before its first step."""

    def teach(self, run: Path | None, dev: Mapping[str, Any]) -> None:
        """Trains the teachers and has them label their texts, once. Every process must call this."""

    def beside_students(self, results: Mapping[str, EvalResult]) -> dict[str, TeacherAndStudent]:
        """Measures each teacher and its student, whose dev `results` these are."""


class Session:
    """A set-up run, with the feeder and the stepper that carry it out."""

    def __init__(self, setup: TrainingSetup, teachers: Teachers | None = None) -> None:
        network, tasks, settings, world, plan = setup.network, setup.trained, setup.settings, setup.world, setup.plan
        self.setup = setup
        self.teachers = teachers
        self._fits: Mapping[str, HeadFit] | None = None
        self.feeder = Feeder(tasks, plan, network, settings, world)
        self.stepper = Stepper(
            network, tasks, settings, world, total_steps=plan.total_steps, frozen_layers=setup.frozen_layers
        )

    def fit_heads(self) -> Mapping[str, HeadFit]:
        """Fits the new heads, once and before the first step. Gives the fits by task."""
        if self._fits is None:
            self._fits = fit_new_heads(self.setup)
        return self._fits

    def train(self, output: Path | None, splits: Splits, *, resume: bool, overwrite: bool) -> Result:
        """`splits` has the dev and test data by task. With no `output`, a scratch folder holds the best weights."""
        setup, lost = self.setup, list[str]()
        if output is None and resume:
            raise ConfigError("There is nothing to resume without an output folder. Give the run's.")
        if output is not None:
            check_apart(output, setup.backbone.saved_in)
        with setup.world.synchronized():
            sets = dev_sets(setup.tasks, splits["dev"], setup.settings)
            validation = Validation(sets, setup.tasks, setup.plan, setup.evaluation)
            read_sets(setup.tasks, splits["test"])
            check_ranks_agree(setup, sets)
        config = run_config(setup, output, splits, lost)
        if lost and output is not None:
            warn(
                f"config.yaml cannot repeat this run, as it leaves out: {listing(dict.fromkeys(lost))}. "
                "A saved model lacks any op that is left out, too."
            )
        with ExitStack() as stack:
            folder = RunFolder(output or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="multihead-"))))
            return _Loop(self, validation, folder, config, output, splits["dev"]).run(
                resume=resume, overwrite=overwrite
            )


class _Loop:
    def __init__(
        self,
        session: Session,
        validation: Validation,
        folder: RunFolder,
        config: Mapping[str, Any],
        output: Path | None,
        dev: Mapping[str, Any],
    ) -> None:
        self._setup = setup = session.setup
        self._stepper = stepper = session.stepper
        self._world = world = setup.world
        self._feeder = session.feeder
        self._fit_heads = session.fit_heads
        self._teachers = session.teachers
        self._dev = dev
        self._validation = validation
        self._folder = folder
        self._config = config
        self._output = output
        self._hooks = HookChain(setup.settings.hooks if world.is_main else ())
        self._display = Display(setup.plan, on=setup.settings.progress and world.is_main)
        self._interrupts = Interrupts()
        parts: dict[str, Stateful] = {
            "loss_scale": stepper.loss_scale,
            "balancer": stepper.balancer,
            "validation": validation,
            "hooks": self._hooks,
        }
        identity = run_identity(setup, validation.sets)
        self._checkpoints = Checkpoints(
            folder.path, world, setup.network, setup.model_tasks, stepper.optimizer, parts, identity
        )
        self._interrupted_teaching = False
        self._saved_step = -1
        self._last_results: tuple[int, dict[str, EvalResult]] = (-1, {})

    @property
    def _step(self) -> int:
        return self._stepper.global_step

    def run(self, *, resume: bool, overwrite: bool) -> Result:
        with self._world.synchronized(), ExitStack() as held:
            self._begin(held, resume=resume, overwrite=overwrite)
            run = Run(self._output, self._setup.plan, self._step)
            with self._interrupts.deferred(), self._hooks.running(run), self._display.running(self._step):
                self._train(run)
                signal = next(filter(None, self._world.all_gather(self._interrupts.caught)), None)
            if signal is None:
                return self._finish()
        if self._world.is_main:
            how = " and saved it. To continue, run the same command with --resume (in Python, resume=True)"
            self._display.alert(f"Stopped after step {self._step}{how if self._output else ''}.")
        raise exit_for(signal)

    def _train(self, run: Run) -> None:
        # The ranks save together, so the main one's settings decide when.
        saves, every = self._world.all_gather((bool(self._output), self._setup.settings.checkpoint.every))[0]
        with self._feeder.prefetching(range(self._step, self._setup.plan.total_steps)) as batches:
            while not self._should_stop(run):
                clock = Clock()
                with clock("data"):
                    batch = next(batches)
                record = self._stepper.step(batch, clock)
                self._display.step(record)
                self._hooks.send("on_step_end", run, record)
                scores = self._validate(run, record) if self._validation.due(record.step) else {}
                if self._world.is_main:
                    self._folder.log.append(record.to_dict() | scores)
                if self._validation.best_step == record.step or (saves and every and record.step % every == 0):
                    self._save(run)
        if saves and self._saved_step != self._step:
            self._save(run)

    def _should_stop(self, run: Run) -> bool:
        finished = self._step == self._setup.plan.total_steps or self._validation.out_of_patience
        return any(self._world.all_gather(finished or run.stopping or self._interrupts.caught is not None))

    def _evaluate(self) -> dict[str, EvalResult]:
        return evaluate(self._setup.network, self._validation.sets, tune=True, world=self._world)

    def _validate(self, run: Run, record: StepRecord) -> dict[str, Any]:
        """Scores the dev sets, and gives what the step's line of the log says of that."""
        with self._stepper.optimizer.averaged():
            results = self._evaluate()
        self._validation.record(record.step, results)
        self._last_results = record.step, results
        scores = {name: dict(found.metrics) for name, found in results.items()}
        self._display.scores(record, scores)
        self._hooks.send("on_evaluation", run, record.step, {name: dict(metrics) for name, metrics in scores.items()})
        return {"dev": scores, "merit": self._validation.merit(results)}

    def _save(self, run: Run) -> None:
        self._saved_step = self._step
        self._stepper.optimizer.gather_moments()
        if self._world.is_main:
            self._folder.log.flush()
            folder = self._checkpoints.save(self._step)
            self._prune()
            self._hooks.send("on_checkpoint", run, self._step, folder)

    def _prune(self) -> None:
        self._checkpoints.prune(keep=self._setup.settings.checkpoint.keep, best=self._validation.best_step)

    def _begin(self, held: ExitStack, *, resume: bool, overwrite: bool) -> None:
        """Takes the folder, restores its newest checkpoint if that is asked for, and starts its files."""

        def take_folder() -> Any:
            held.enter_context(self._folder.locked())
            self._folder.check_free(resume=resume, overwrite=overwrite)
            return self._checkpoints.find_resumable() if resume else None

        def put_back() -> None:
            # An interrupted teacher is work to resume, although the student has no checkpoint yet.
            if not self._interrupted_teaching:
                self._folder.put_back()

        def start_files() -> None:
            held.callback(put_back)
            if overwrite:
                self._folder.set_aside()
            self._folder.begin(dump_yaml(self._config), self._setup.dev_rows, self._step)
            self._prune()

        if resumed := self._world.run_on_main(take_folder):
            folder, state = resumed
            self._checkpoints.restore(folder, state)
            self._stepper.global_step = self._saved_step = state.step
        elif self._step:
            raise ConfigError(
                f"This trainer has already taken {self._step} steps. To train its weights further, "
                "fit the readers again; to start over, load the backbone and build the trainers anew."
            )
        self._world.run_on_main(start_files)
        self._display.say(show_plan(self._setup.plan))
        if not self._step:
            self._score_start()
        self._teach()
        if resumed:
            self._display.say(f"Resuming from step {self._step}.")
        if not self._step:
            fits = self._fit_heads()
            fitted_on = {name: fit.examples for name, fit in fits.items()}
            for name, count in fitted_on.items():
                self._display.say(f"The head of {name} starts from a fit on the frozen encoder, on {count:,} examples.")
            with whole_fits(fits.values()):
                self._validation.score_frozen(self._setup.network, fitted_on, self._world)

    def _score_start(self) -> None:
        if (start := self._setup.warm_start).folder:
            self._validation.score_start(start.folder, start.tasks, self._world)
        for name, metrics in self._validation.start.items():
            metric, score = next(iter(metrics.items()))
            self._display.say(f"Before training, {start.run} scores {score:.4f} in {metric} on the dev set of {name}.")

    def _teach(self) -> None:
        try:
            if self._teachers:
                self._teachers.teach(self._output, self._dev)
        except (KeyboardInterrupt, SystemExit):
            self._interrupted_teaching = True
            raise

    def _finish(self) -> Result:
        setup, output = self._setup, self._output
        if self._validation.out_of_patience:
            self._display.say(f"Stopped early: no gain in {setup.settings.evaluation.patience} evaluations.")
        best_step, results = self._keep_best_weights()
        if output and self._world.is_main:
            with atomic_dir(output / MODEL, seal=MANIFEST) as folder:
                write_model(folder, setup.network, setup.model_tasks)
            self._folder.drop_previous()
        for name, before in self._validation.start.items() if self._world.is_main else ():
            now, merit = results[name].metrics, results[name].task.decoder.merit
            if merit(now) < merit(before):
                warn(f"On the dev set of {name}, the new model is worse than the one in {setup.warm_start.run}.")
        if self._world.is_main and (output or setup.settings.progress):
            self._report(best_step, results)
        return Result(output, self._step, best_step, {name: found.metrics for name, found in results.items()})

    def _report(self, best_step: int, results: Mapping[str, EvalResult]) -> None:
        """Gives the verdict, and writes the scores and the report if the run has a folder."""
        setup, history = self._setup, self._folder.log.history()
        training = {name: task.data.at(0).examples for name, task in setup.tasks.items()}
        teachers = self._teachers.beside_students(results) if self._teachers else {}
        agreeing = [name for name, pair in teachers.items() if pair.agreement]
        found = verdicts(results, training, self._validation.frozen, history, best_step, agreeing)
        if output := self._output:
            summary = {
                "steps": self._step,
                "best_step": best_step,
                "dev": {name: result.metrics for name, result in results.items()},
                "verdict": {name: verdict.to_dict() for name, verdict in found.items()},
            }
            summary |= {"start": self._validation.start} if self._validation.start else {}
            summary |= {"teachers": {name: asdict(pair) for name, pair in teachers.items()}} if teachers else {}
            atomic_write(output / SCORES, json.dumps(summary, indent=1) + "\n")
            write_report(output / REPORT, setup.plan, history, results, best_step, self._config, found, teachers)
            self._display.say(f"Saved the weights of step {best_step} to {output / MODEL}.")
        if teachers:
            self._display.say(show_table(TEACHER_COLUMNS, teacher_rows(teachers), texts=3))
        self._display.say(show_verdicts(found))

    def _keep_best_weights(self) -> tuple[int, dict[str, EvalResult]]:
        """Leaves the network with the weights to keep, and gives their step and their dev results."""
        self._stepper.optimizer.adopt_averages()
        results = self._last_results[1] if self._last_results[0] == self._step else self._evaluate()
        better = self._validation.better_step(results)
        if better is not None and self._checkpoints.restore_best(better):
            return better, self._evaluate()
        return self._step, results
