"""The trainers that users hold: one for each task, and one that mixes them."""

import copy
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from multihead.backbones.base import Backbone
from multihead.backbones.saved import saved_in
from multihead.config.settings import RunSettings, TaskSettings
from multihead.core.errors import ConfigError, listing, unknown, warn
from multihead.core.files import atomic_dir, expand_path
from multihead.core.options import Positive, checked
from multihead.core.saved import MANIFEST
from multihead.core.scheduler import Scheduler
from multihead.distributed.collectives import get_world
from multihead.engine import devices
from multihead.heads.base import Head
from multihead.inference.evaluation import read_sets
from multihead.inference.predictor import Predictor
from multihead.model.manifest import describe_task
from multihead.model.store import write_model
from multihead.model.task import check_name
from multihead.planning.plan import Plan
from multihead.runs.folder import RunFolder
from multihead.runs.layout import check_apart
from multihead.training.data.feeder import Feeder, StepBatch
from multihead.training.loop import Loop, Result
from multihead.training.record import StepRecord
from multihead.training.setup.identity import check_alike, run_config, warn_of_lost
from multihead.training.setup.stages import make_course
from multihead.training.step import Stepper
from multihead.training.validation import Validation, dev_sets

Place = str | os.PathLike[str]


class MultiHeadTrainer(RunSettings):
    """Trains several tasks on the backbone that they share. The options are those of `RunSettings`.

    Under a launch of several processes, each must make the same calls to fit and to train.
    """

    def __init__(
        self,
        trainers: Any,
        *,
        num_epochs: Positive = 3,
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
        self._fitted: tuple[Stepper, Feeder] | None = None
        self._fetched = 0

    def fit_readers_with_mixratio(
        self,
        readers: Mapping[str, Any] | Sequence[Any],
        sampling_reference: str | None = None,
        num_epochs: float | None = None,
    ) -> Plan:
        """Binds each task's reader, or `Scheduler` of readers, and plans the run.

        `readers` is a dict by task, or a list in the trainers' order. A task's budget is
        `floor(num_epochs * mix_ratio * steps_per_epoch(sampling_reference))`, unless `mixing` is set.
        """
        names = list(self.trainers)
        if not isinstance(readers, Mapping):
            if not isinstance(readers, list | tuple) or len(readers) != len(names):
                raise ConfigError(f"Give one reader for each of the tasks {listing(names)}, in a dict or a list.")
            readers = dict(zip(names, readers, strict=True))
        reference = sampling_reference or self.sampling_reference or names[0]
        for what, name in (("sampling_reference", reference), *(("task", name) for name in readers)):
            if name not in names:
                raise ConfigError(unknown(what, name, names))
        if self.mixing and (sampling_reference or self.sampling_reference):
            warn("sampling_reference has no effect with `mixing`, which goes by every task's size. Leave it out.")
        if missing := [name for name in names if name not in readers]:
            raise ConfigError(f"These tasks have no reader: {listing(missing)}. Give one for each.")
        epochs = checked("num_epochs", self.num_epochs if num_epochs is None else num_epochs, Positive)
        devices.select(self.devices)
        with (world := get_world()).synchronized():
            course = make_course(self, self.trainers, readers, reference, epochs, world)
            check_alike(course)
            world.broadcast_from_main(course.network.weights().values())
        self._fitted, self._fetched = (Stepper(course), Feeder(course)), 0
        return course.plan

    @property
    def plan(self) -> Plan:
        return self._parts[0].course.plan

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
        `multihead evaluate`.
        """
        stepper, feeder = self._parts
        course, splits = stepper.course, {"dev": dev or {}, "test": test or {}}
        output = self.output if output is None else output
        path = None if output is None else expand_path(checked("output", output, str | Path))
        if path is None and resume:
            raise ConfigError("There is nothing to resume without an output folder. Give the run's.")
        if path is not None:
            check_apart(path, saved_in(course.network.backbone))
        with course.world.synchronized():
            validation = Validation(course, dev_sets(course, splits["dev"]))
            read_sets(course.tasks, splits["test"])
            check_alike(course, validation.sets)
        lost: list[str] = []
        config = run_config(course, path, splits, lost)
        with ExitStack() as stack:
            if path is not None:
                warn_of_lost(lost)
            folder = RunFolder(path or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="multihead-"))))
            loop = Loop(stepper, feeder, validation, folder, config, kept=path is not None)
            return loop.run(resume=resume, overwrite=overwrite)

    def get_one_batch(self) -> StepBatch:
        """The plan's next batch, for a loop of one's own."""
        stepper, feeder = self._parts
        index = self._within_plan(max(self._fetched, stepper.done))
        self._fetched = index + 1
        with stepper.course.world.synchronized():
            return feeder.batch(index)

    def train_one_step(self, batch: StepBatch) -> StepRecord:
        """Trains on a batch from `get_one_batch`. The record has each task's loss."""
        stepper, _ = self._parts
        if not isinstance(batch, StepBatch):
            raise ConfigError(f"train_one_step takes a batch from get_one_batch, not a {type(batch).__name__}.")
        self._within_plan(stepper.done)
        with stepper.course.world.synchronized():
            return stepper.step(batch)

    def predictor(self) -> Predictor:
        """A predictor over the weights in training, which follows them as they change."""
        course = self._parts[0].course
        return Predictor(course.network, course.model_tasks)

    def save(self, folder: Place, *, overwrite: bool = False) -> None:
        """Saves the model as it is now, for `mh.load`. `train` does this by itself.

        Of several processes only the first writes, and the others do not wait for it.
        """
        stepper, target = self._parts[0], expand_path(folder).absolute()
        if not stepper.course.world.is_main:
            return
        if target.is_file() or (target.exists() and any(target.iterdir())):
            if not (target / MANIFEST).is_file():
                raise ConfigError(f"{target} holds something other than a model. Choose a new folder.")
            if not overwrite:
                raise ConfigError(f"{target} holds an earlier model. Choose a new folder, or pass overwrite=True.")
        lost: list[str] = []
        for task in stepper.course.tasks.values():
            describe_task(task, lost)
        if lost:
            warn(f"The saved model leaves out what cannot be written down: {listing(lost)}.")
        with atomic_dir(target) as partial, stepper.optimizer.averaged():
            write_model(partial, stepper.course.network, stepper.course.model_tasks)
            if others := [path.name for path in target.glob("*") if not (partial / path.name).exists()]:
                raise ConfigError(f"{target} also holds {listing(others)}, which would be lost. Choose a new folder.")

    @property
    def _parts(self) -> tuple[Stepper, Feeder]:
        if self._fitted is None:
            raise ConfigError("The trainer has no data yet. Call fit_readers_with_mixratio first.")
        return self._fitted

    def _within_plan(self, index: int) -> int:
        if index >= self.plan.total_steps:
            raise ConfigError(f"All {index} steps of the plan are used up. Loop over range(plan.total_steps).")
        return index


def parts_of(trainer: MultiHeadTrainer) -> tuple[Stepper, Feeder]:
    """The inside of a trainer that has its data, for this package alone."""
    return trainer._parts


class Trainer(TaskSettings):
    """One task: a head on a backbone. The options are those of `TaskSettings`.

    A task that reuses a head, or goes on from its namesake in `start_from`, needs none of its own.
    After `fit_reader` it trains alone, with the methods of a `MultiHeadTrainer`.
    """

    def __init__(self, name: str, backbone: Any, head: Any = None, **options: Any) -> None:
        super().__init__(**options)
        check_name(name)
        if not isinstance(backbone, Backbone):
            raise ConfigError(f"Task {name!r} got {backbone!r:.60} as its backbone. Give it backbones.load(name).")
        if not (isinstance(head, Head) or (head is None and (self.reuse_head_with or saved_in(backbone)))):
            raise ConfigError(f"Task {name!r} got {head!r:.60} as its head. Give it one, such as heads.Classify().")
        self.name = name
        self.backbone = backbone
        self.head: Any = head
        self._own: MultiHeadTrainer | None = None

    def fit_reader(self, reader: Any, num_epochs: float = 3, **options: Any) -> Plan:
        """Plans `num_epochs` over this task alone, whatever its `mix_ratio`. `options` are a `MultiHeadTrainer`'s."""
        alone = copy.copy(self)
        alone.mix_ratio, alone.auxiliary = Scheduler({0: 1.0}), False
        trainer = MultiHeadTrainer([alone], **options)
        plan = trainer.fit_readers_with_mixratio([reader], num_epochs=num_epochs)
        self._own, self.head = trainer, alone.head
        return plan

    def train(self, output: Place | None = None, *, dev: Any = None, test: Any = None, **options: Any) -> Result:
        """`dev` and `test` are each a reader, or a dict of them by name."""
        return self._alone.train(output, dev=self._by_task(dev), test=self._by_task(test), **options)

    def get_one_batch(self) -> StepBatch:
        return self._alone.get_one_batch()

    def train_one_step(self, batch: StepBatch) -> StepRecord:
        return self._alone.train_one_step(batch)

    def predictor(self) -> Predictor:
        return self._alone.predictor()

    def save(self, folder: Place, *, overwrite: bool = False) -> None:
        self._alone.save(folder, overwrite=overwrite)

    @property
    def _alone(self) -> MultiHeadTrainer:
        if self._own is None:
            raise ConfigError(f"Task {self.name!r} has no data of its own. Call fit_reader first.")
        return self._own

    def _by_task(self, given: Any) -> Mapping[str, Any] | None:
        return (
            given
            if given is None or (isinstance(given, Mapping) and list(given) == [self.name])
            else {self.name: given}
        )
