"""The trainers that users hold: one for each task, and one that mixes them."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from multihead.config.settings import NEWEST_DEFAULTS, Epochs, RunSettings, TaskSettings, finished_teacher
from multihead.core.errors import ConfigError, listing, unknown, warn
from multihead.core.files import atomic_dir, checked_path
from multihead.core.jsonable import to_jsonable
from multihead.core.options import checked, parameters
from multihead.core.saved import has_manifest
from multihead.core.scheduler import Scheduler
from multihead.distributed.collectives import get_world
from multihead.distributed.world import World
from multihead.engine import devices
from multihead.inference.predictor import Predictor
from multihead.model.manifest import describe_task
from multihead.model.store import write_model
from multihead.planning.plan import Plan
from multihead.runs.layout import defaults_of, first_release_tokenizer
from multihead.text.tokenizer import digest_of
from multihead.training.data.feeder import StepBatch
from multihead.training.data.sets import sources_of
from multihead.training.data.tasks import TaskDefinition
from multihead.training.loop import Result, Session
from multihead.training.progress import StepRecord
from multihead.training.setup.building import set_up
from multihead.training.setup.identity import check_ranks_agree
from multihead.training.setup.planning import PlannedRun, plan_run
from multihead.training.setup.stages import with_stages
from multihead.training.teaching import Teaching

Place = str | os.PathLike[str]


# The loop reads these as it goes. Every other setting is built into the plan, the network or the optimizer.
_READ_BY_THE_LOOP = (
    *("checkpoint", "evaluation", "hooks", "num_workers", "progress"),
    *("micro_batch_size", "micro_batch_tokens", "metric_weight"),
)


def start_session(settings: RunSettings, plan: Callable[[], PlannedRun]) -> Session:
    """Plans and sets up a run in every process, and gives them all the same weights."""
    devices.select(settings.devices)
    with (world := get_world()).synchronized():
        setup = set_up(with_stages(plan()), world)
        check_ranks_agree(setup)
        world.broadcast_from_main(setup.network.weights().values())
    return Session(setup, Teaching(setup) if setup.taught else None)


def keep_defaults_of(run: Path, settings: RunSettings, world: World) -> None:
    """A run that is resumed keeps the defaults that it began with, unless the settings name others."""
    if settings.defaults is None and (began := world.run_on_main(lambda: defaults_of(run))) not in (
        None,
        NEWEST_DEFAULTS,
    ):
        settings.defaults = began


@dataclass(frozen=True)
class _Fitted:
    """`settings` are those that the session was set up with, and `plan` plans it again."""

    session: Session
    settings: Mapping[str, Any]
    plan: Callable[[], PlannedRun]


class MultiHeadTrainer(RunSettings):
    """Trains several tasks on the backbone that they share. The options are those at the top level of a config.

    `batch_size` and `frozen_layers` take a value or a `Scheduler`. `optimizer`, `checkpoint` and `evaluation` take a
    dict of their own options, and `mixing` that or its type. `lora` takes a dict too, or a rank, or True.

    `defaults` is the edition of the automatic choices: 1 is that of the first release. Left out, it is the newest, or
    on a resume the one that the run began with.

    `start_from` is a finished run, whose backbone the tasks must have. `old_tasks` says what becomes of those of its
    tasks that this run does not train: "keep" them as they are, which freezes the trunk, "drop" them, or let them
    "drift" on a trunk that trains. Nothing else is frozen unless `frozen_layers` says so.

    `unlabelled` is the text for each task that has a `teacher` and none of its own: a path, a mapping with a `path` and
    its columns, a list of either, or inputs as `predict` takes them. `unlabelled_epochs` is the passes over it.

    Each option is an attribute too. If one changes between fitting and the first step, the run is planned again.
    Under a launch of several processes, each must make the same calls to fit and to train.
    """

    def __init__(
        self,
        trainers: Any,
        *,
        num_epochs: Epochs = "auto",
        sampling_reference: str | None = None,
        output: str | Path | None = None,
        **options: Any,
    ) -> None:
        """The three named options stand in where `fit_readers_with_mixratio` and `train` are not given their own."""
        super().__init__(**options)
        self.num_epochs = num_epochs
        self.sampling_reference = sampling_reference
        self.output = output
        if not (isinstance(trainers, list | tuple) and trainers and all(isinstance(t, Trainer) for t in trainers)):
            raise ConfigError("MultiHeadTrainer takes a list of one or more Trainers.")
        self.trainers: dict[str, Trainer] = {trainer.name: trainer for trainer in trainers}
        if len(self.trainers) < len(trainers):
            raise ConfigError(f"Two tasks have one name: {listing(t.name for t in trainers)}. Give each its own.")
        if any(trainer.backbone is not trainers[0].backbone for trainer in trainers):
            raise ConfigError("The tasks have different backbones. Load one, and give that object to every Trainer.")
        if all(trainer.auxiliary for trainer in trainers):
            raise ConfigError("Every task is auxiliary. Leave `auxiliary` off for at least one.")
        if self.old_tasks != "keep" and self.start_from is None:
            raise ConfigError(
                "old_tasks is about the tasks of start_from, which is not set. Set it, or drop old_tasks."
            )
        self._fitted: _Fitted | None = None
        self._fetched = 0
        self._splits: dict[str, Mapping[str, Any]] = {"dev": {}, "test": {}}

    def fit_readers_with_mixratio(
        self,
        readers: Mapping[str, Any] | Sequence[Any],
        sampling_reference: str | None = None,
        num_epochs: float | Literal["auto"] | None = None,
    ) -> Plan:
        """Binds each task's reader, or `Scheduler` of readers, and plans the run.

        `readers` is a dict by task, or a list in the trainers' order. A task with a finished teacher needs none. A
        task's budget is `floor(num_epochs * mix_ratio * steps_per_epoch(sampling_reference))`, unless `mixing` is set.
        """
        names = list(self.trainers)
        if not isinstance(readers, Mapping):
            if not isinstance(readers, list | tuple) or len(readers) != len(names):
                raise ConfigError(f"Give one reader for each of the tasks {listing(names)}, in a dict or a list.")
            readers = dict(zip(names, readers, strict=True))
        for name in readers:
            if name not in names:
                raise ConfigError(unknown("task", name, names))
        taught = [name for name, task in self.trainers.items() if finished_teacher(task)]
        if missing := [name for name in names if name not in readers and name not in taught]:
            raise ConfigError(f"These tasks have no reader: {listing(missing)}. Give one for each.")
        given = [name for name in names if name not in taught or readers.get(name) is not None]
        sources = {name: sources_of(name, readers[name]) for name in given}

        def plan() -> PlannedRun:
            epochs = checked("num_epochs", self.num_epochs if num_epochs is None else num_epochs, Epochs)
            reference = sampling_reference or self.sampling_reference
            return plan_run(self, self.trainers, sources, reference, epochs, splits=self._splits)

        return self._fit(plan).setup.plan

    @property
    def plan(self) -> Plan:
        """Which tasks train at each step."""
        # One process may ask on its own, and planning again takes them all.
        return (self._session if self._as_fitted.session.setup.world.size == 1 else self._as_fitted.session).setup.plan

    def train(
        self,
        output: Place | None = None,
        *,
        dev: Mapping[str, Any] | None = None,
        test: Mapping[str, Any] | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> Result:
        """Runs the plan, and saves the run in `output` if there is one. The trainer ends with the weights saved.

        `dev` gives a task a reader, or a dict of them by name. `test` is only checked and written down, for
        `multihead evaluate`. The texts of both are left out of any unlabelled text.
        """
        output = self.output if output is None else output
        path = None if output is None else checked_path(checked("output", output, str | Path))
        if resume and path is not None:
            setup = self._as_fitted.session.setup
            keep_defaults_of(path, self, setup.world)
            if began_with := setup.world.run_on_main(lambda: first_release_tokenizer(path)):
                setup.backbone.tokenizer = began_with
        self._splits, fitted = {"dev": dev or {}, "test": test or {}}, self._as_fitted
        if fitted.session.teachers and (dev or test or self._fetched) and not fitted.session.stepper.global_step:
            self._fit(fitted.plan)  # the texts were chosen, and maybe labelled, before these sets were known
        return self._session.train(path, self._splits, resume=resume, overwrite=overwrite)

    def get_one_batch(self) -> StepBatch:
        """The plan's next batch, for a loop of one's own."""
        session = self._session
        index = self._within_plan(max(self._fetched, session.stepper.global_step))
        self._fetched = index + 1
        with session.setup.world.synchronized():
            if session.teachers:
                session.teachers.teach(None, {})
            return session.feeder.batch(index)

    def train_one_step(self, batch: StepBatch) -> StepRecord:
        """Trains on a batch from `get_one_batch`. The record has each task's loss."""
        session = self._session
        if not isinstance(batch, StepBatch):
            raise ConfigError(f"train_one_step takes a batch from get_one_batch, not a {type(batch).__name__}.")
        self._within_plan(session.stepper.global_step)
        with session.setup.world.synchronized():
            return session.stepper.step(batch)

    def predictor(self) -> Predictor:
        """A predictor over the weights in training, which follows them as they change."""
        setup = self._as_fitted.session.setup
        return Predictor(setup.network, setup.model_tasks)

    def save(self, folder: Place, *, overwrite: bool = False) -> None:
        """Saves the model as it is now, for `mh.load`. `train` does this by itself.

        Of several processes only the first writes, and the others do not wait for it.
        """
        session, path = self._as_fitted.session, checked_path(folder)
        target = path.absolute() if path.is_symlink() else path.resolve()
        if not session.setup.world.is_main:
            return
        if target.is_file() or (target.exists() and any(target.iterdir())):
            if not has_manifest(target, "tasks"):
                raise ConfigError(f"{target} holds something other than a model. Choose a new folder.")
            if not overwrite:
                raise ConfigError(f"{target} holds an earlier model. Choose a new folder, or pass overwrite=True.")
        lost: list[str] = []
        for task in session.setup.tasks.values():
            describe_task(task, lost)
        if lost:
            warn(f"The saved model leaves out what cannot be written down: {listing(lost)}.")
        with atomic_dir(target) as partial, session.stepper.optimizer.averaged():
            write_model(partial, session.setup.network, session.setup.model_tasks)
            if others := [path.name for path in target.glob("*") if not (partial / path.name).exists()]:
                raise ConfigError(f"{target} also holds {listing(others)}, which would be lost. Choose a new folder.")

    def _fit(self, plan: Callable[[], PlannedRun]) -> Session:
        session = start_session(self, plan)
        session.fit_heads()
        self._fitted, self._fetched = _Fitted(session, self._built_in_settings(), plan), 0
        return session

    @property
    def _as_fitted(self) -> _Fitted:
        if self._fitted is None:
            raise ConfigError("The trainer has no data yet. Call fit_readers_with_mixratio first.")
        return self._fitted

    @property
    def _session(self) -> Session:
        """Until training begins, it follows the settings as they change."""
        fitted = self._as_fitted
        begun = self._fetched or fitted.session.stepper.global_step
        replaced = fitted.session.stepper.optimizer.settings is not self.optimizer
        if not begun and (replaced or fitted.settings != self._built_in_settings()):
            return self._fit(fitted.plan)
        return fitted.session

    def _built_in_settings(self) -> dict[str, Any]:
        def values(part: Any, keys: Iterable[str]) -> dict[str, Any]:
            return {key: getattr(part, key) for key in keys if key not in _READ_BY_THE_LOOP}

        tasks = {name: values(trainer, parameters(TaskSettings)) for name, trainer in self.trainers.items()}
        found = values(self, [*parameters(RunSettings), "num_epochs", "sampling_reference"]) | {"tasks": tasks}
        tokenizer = next(iter(self.trainers.values())).backbone.tokenizer
        return dict(to_jsonable(found), tokenizer=digest_of(tokenizer))

    def _within_plan(self, index: int) -> int:
        if index >= self.plan.total_steps:
            raise ConfigError(f"All {index} steps of the plan are used up. Loop over range(plan.total_steps).")
        return index


class Trainer(TaskDefinition):
    """One task: a head on a backbone.

    `mix_ratio`, `batch_size` and `loss_weight` each take a value or a `Scheduler`. `private_layers` is how many of the
    backbone's top layers the task has its own copy of. Left out, it has those of the head that it reuses or goes on
    from, and otherwise none.

    `teacher` is "alone", a finished model, or a dict of a `Teacher`'s options. It labels the task's `unlabelled` text,
    which by default is the run's. With none, or with False, it labels the training texts.

    A task that reuses a head, goes on from its namesake in `start_from` or has a finished teacher needs no head.
    After `fit_reader` it trains alone, with the methods of a `MultiHeadTrainer`.
    """

    def __init__(self, name: str, backbone: Any, head: Any = None, **options: Any) -> None:
        super().__init__(name, backbone, head, **options)
        self._solo: MultiHeadTrainer | None = None

    def fit_reader(self, reader: Any, num_epochs: float | Literal["auto"] = "auto", **options: Any) -> Plan:
        """Plans `num_epochs` over this task alone, whatever its `mix_ratio`. `options` are a `MultiHeadTrainer`'s."""
        alone = copy.copy(self)
        alone.mix_ratio, alone.auxiliary = Scheduler({0: 1.0}), False
        trainer = MultiHeadTrainer([alone], **options)
        plan = trainer.fit_readers_with_mixratio([reader], num_epochs=num_epochs)
        self._solo, self.head = trainer, alone.head
        return plan

    def train(self, output: Place | None = None, *, dev: Any = None, test: Any = None, **options: Any) -> Result:
        """`dev` and `test` are each a reader, or a dict of them by name."""
        return self._alone.train(output, dev=self._by_task(dev), test=self._by_task(test), **options)

    def get_one_batch(self) -> StepBatch:
        """The plan's next batch, for a loop of your own."""
        return self._alone.get_one_batch()

    def train_one_step(self, batch: StepBatch) -> StepRecord:
        """Trains on a batch from `get_one_batch`. The record has the loss."""
        return self._alone.train_one_step(batch)

    def predictor(self) -> Predictor:
        """A predictor over the weights in training, which follows them as they change."""
        return self._alone.predictor()

    def save(self, folder: Place, *, overwrite: bool = False) -> None:
        """Saves the model as it is now, for `mh.load`."""
        self._alone.save(folder, overwrite=overwrite)

    @property
    def _alone(self) -> MultiHeadTrainer:
        if self._solo is None:
            raise ConfigError(f"Task {self.name!r} has no data of its own. Call fit_reader first.")
        # It trains a copy of this task, which must follow the settings as they change.
        [alone] = self._solo.trainers.values()
        for key in parameters(TaskSettings).keys() - {"mix_ratio", "auxiliary"}:
            setattr(alone, key, self.get_config()[key])
        return self._solo

    def _by_task(self, given: Any) -> Mapping[str, Any] | None:
        keyed = isinstance(given, Mapping) and list(given) == [self.name]
        return given if given is None or keyed else {self.name: given}
