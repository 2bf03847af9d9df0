"""The training loop, and how a run starts and ends around it.

Every process steps and scores. The leader alone reads and writes the folder, runs the hooks and shows progress.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multihead.config.yaml_text import dump_yaml
from multihead.core.errors import ConfigError, warn
from multihead.core.files import atomic_dir, atomic_write
from multihead.core.saved import DamagedError
from multihead.inference.evaluation import EvalResult
from multihead.model.store import write_model
from multihead.report.run_report import write_report
from multihead.report.terminal import show_plan
from multihead.runs.folder import RunFolder
from multihead.runs.layout import MODEL, REPORT, SCORES
from multihead.training.checkpoints import Checkpoints
from multihead.training.data.feeder import Feeder
from multihead.training.hooks.base import HookChain, Run
from multihead.training.interrupts import Interrupts, leave
from multihead.training.progress import Display
from multihead.training.record import Clock, StepRecord
from multihead.training.setup.identity import identity
from multihead.training.step import Stepper
from multihead.training.validation import Validation


@dataclass(frozen=True)
class Result:
    """`scores` are the dev scores of the weights that were kept, which are those of `best_step`."""

    output: Path | None
    steps: int
    best_step: int
    scores: Mapping[str, Mapping[str, float]]


class Loop:
    def __init__(
        self,
        stepper: Stepper,
        feeder: Feeder,
        validation: Validation,
        folder: RunFolder,
        config: Mapping[str, Any],
        *,
        kept: bool,
    ) -> None:
        """A folder that is not `kept` is scratch space, there to hold the best weights meanwhile."""
        self._kept = kept
        self._stepper = stepper
        self._course = course = stepper.course
        self._world = course.world
        self._feeder = feeder
        self._validation = validation
        self._folder = folder
        self._config = config
        self._checkpoints = Checkpoints(folder.path, stepper, identity(course, config, validation.sets))
        self._hooks = HookChain(course.settings.hooks if course.world.is_main else ())
        self._display = Display(course.plan, on=course.settings.progress and course.world.is_main)
        self._interrupts = Interrupts()
        self._saved = -1
        self._outcomes: tuple[int, dict[str, EvalResult]] = (-1, {})

    def run(self, *, resume: bool, overwrite: bool) -> Result:
        with self._world.synchronized(), ExitStack() as held:
            self._begin(self._world.run_on_main(lambda: self._open(held, resume, overwrite)))
            run = Run(self._folder.path if self._kept else None, self._course.plan, self._stepper.done)
            with self._interrupts.deferred(), self._hooks.running(run), self._display.running(self._stepper.done):
                self._train(run)
                caught = next(filter(None, self._world.all_gather(self._interrupts.caught)), None)
            if caught is None:
                return self._finish()
        self._say_interrupted()
        raise leave(caught)

    def _train(self, run: Run) -> None:
        stepper, every = self._stepper, self._course.settings.checkpoint.every
        steps = range(stepper.done, self._course.plan.total_steps)
        with self._feeder.prefetching(steps, self._course.settings.num_workers) as batches:
            while not self._over(run):
                clock = Clock()
                with clock("data"):
                    batch = next(batches)
                record = stepper.step(batch, clock)
                self._display.step(record)
                self._hooks.send("on_step_end", run, record)
                scores = self._evaluate(run, record) if self._validation.due(record.step) else {}
                if self._world.is_main:
                    self._folder.log(record.to_dict() | scores)
                if self._best_step == record.step or (self._kept and every and record.step % every == 0):
                    self._save(run)
        if self._kept and self._saved != stepper.done:
            self._save(run)

    def _over(self, run: Run) -> bool:
        finished = self._stepper.done == self._course.plan.total_steps or self._validation.out_of_patience
        return any(self._world.all_gather(finished or run.stopping or self._interrupts.caught is not None))

    @property
    def _best_step(self) -> int | None:
        return self._validation.best["step"] if self._validation.best else None

    def _evaluate(self, run: Run, record: StepRecord) -> dict[str, Any]:
        with self._stepper.optimizer.averaged():
            outcomes = self._validation.outcomes()
        self._validation.record(record.step, outcomes)
        self._outcomes = record.step, outcomes
        scores = {name: dict(one.metrics) for name, one in outcomes.items()}
        self._display.scores(record, scores)
        self._hooks.send("on_evaluation", run, record.step, {name: dict(own) for name, own in scores.items()})
        return {"dev": scores, "merit": self._validation.merit(outcomes)}

    def _save(self, run: Run) -> None:
        self._saved = self._stepper.done
        if self._world.is_main:
            self._folder.flush()
            parts = {"validation": self._validation.state_dict(), "hooks": self._hooks.state_dict()}
            folder = self._checkpoints.save(parts, best=self._best_step)
            self._hooks.send("on_checkpoint", run, self._saved, folder)

    def _open(self, held: ExitStack, resume: bool, overwrite: bool) -> dict[str, Any] | None:
        """Takes the folder, and gives the states of the checkpoint that was restored, if one was."""
        held.enter_context(self._folder.locked())
        self._folder.check_free(resume=resume, overwrite=overwrite)
        parts = self._checkpoints.resume() if resume else None
        if parts is None and self._stepper.done:
            raise ConfigError(
                f"This trainer has already taken {self._stepper.done} steps. To train its weights further, "
                "fit the readers again; to start over, load the backbone and build the trainers anew."
            )
        if overwrite:
            self._folder.clear()
        self._folder.begin(dump_yaml(self._config), self._stepper.done)
        return parts

    def _begin(self, parts: Mapping[str, Any] | None) -> None:
        self._display.say(show_plan(self._course.plan))
        if parts is not None:
            self._checkpoints.share(optimizer=True)
            self._saved = self._stepper.done
            self._validation.load_state_dict(parts["validation"])
            self._hooks.load_state_dict(parts["hooks"])
            self._world.run_on_main(lambda: self._checkpoints.prune(self._best_step))
            self._display.say(f"Resuming from step {self._stepper.done}.")

    def _say_interrupted(self) -> None:
        how = " and saved it. To continue, run the same command with --resume (in Python, resume=True)"
        if self._world.is_main:
            self._display.alert(f"Stopped after step {self._stepper.done}{how if self._kept else ''}.")

    def _finish(self) -> Result:
        course, steps = self._course, self._stepper.done
        if self._validation.out_of_patience:
            self._display.say(f"Stopped early: no gain in {course.settings.evaluation.patience} evaluations.")
        step, outcomes = self._settle_weights()
        result = Result(
            self._folder.path if self._kept else None, steps, step, {n: o.metrics for n, o in outcomes.items()}
        )
        if self._kept and self._world.is_main:
            with atomic_dir(self._folder.path / MODEL) as folder:
                write_model(folder, course.network, course.model_tasks)
            summary = {"steps": steps, "best_step": step, "dev": result.scores}
            atomic_write(self._folder.path / SCORES, json.dumps(summary, indent=1) + "\n")
            write_report(self._folder.path / REPORT, course.plan, self._folder.history(), outcomes, step, self._config)
            self._display.say(f"Saved the weights of step {step} to {self._folder.path / MODEL}.")
        return result

    def _settle_weights(self) -> tuple[int, dict[str, EvalResult]]:
        """Leaves the network with the weights to keep, and gives their step and their dev outcomes."""
        validation, step = self._validation, self._stepper.done
        self._stepper.optimizer.adopt_averages()
        outcomes = self._outcomes[1] if self._outcomes[0] == step else validation.outcomes()
        merit, best = validation.merit(outcomes), validation.best
        if self._course.settings.evaluation.select == "last" or merit is None or best is None or merit >= best["merit"]:
            return step, outcomes
        if not self._world.run_on_main(lambda: self._load_best(best["step"])):
            return step, outcomes
        self._checkpoints.share(optimizer=False)
        self._stepper.optimizer.restart_averages()
        return best["step"], validation.outcomes()

    def _load_best(self, step: int) -> bool:
        try:
            self._checkpoints.load_model(step)
        except DamagedError as error:
            warn(f"The best checkpoint is lost, so the last weights are kept in its place. {error}")
            return False
        return True
