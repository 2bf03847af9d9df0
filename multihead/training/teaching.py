"""The stages before a student's first step: each teacher is trained, and labels its texts. Both results are kept."""

import gc
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from multihead.core.batch import Batch, TaskBatch
from multihead.core.errors import CheckpointError, ConfigError, DataError, SpecError
from multihead.core.example_file import labelled_among
from multihead.core.files import atomic_dir, atomic_file, expand_path, writing
from multihead.core.jsonable import to_jsonable
from multihead.core.notes import Notes
from multihead.core.records import Example
from multihead.core.saved import MODEL
from multihead.decoding.base import Prediction, Scores
from multihead.heads.base import is_stock
from multihead.inference.evaluation import EvalResult, LabelledSet, evaluate
from multihead.inference.model import collate
from multihead.inference.runtime import PREDICT_BATCH_SIZE, Runtime, in_batches
from multihead.model.task import Task, teaching_task
from multihead.readers.base import input_ops
from multihead.readers.ops.base import Op
from multihead.readers.ops.pipeline import apply_to_input
from multihead.report.teachers import Measured, TeacherAndStudent
from multihead.report.terminal import console
from multihead.runs.layout import CHECKPOINTS, TEACHERS
from multihead.training.cached_runs import CachedRun, RunKey, digest, file_name, find_run
from multihead.training.data.soft_targets import TAUGHT_SUFFIX, TargetWriter, TaughtTask, pack
from multihead.training.loop import Session
from multihead.training.setup.building import TrainingSetup, set_up
from multihead.training.setup.stages import plan_teacher, student_name, teacher_name, teacher_of
from multihead.training.setup.teachers import hand_over, open_teacher, ops_beyond
from multihead.training.validation import dev_sets

# Texts are labelled so many at a time. A resumed run then has the same batches, and so the very same targets.
_CHUNK = 512
_LINE_SECONDS = 20
_TIMED_TEXTS, _TIMED_ROUNDS = 64, 3


@dataclass(frozen=True)
class _Answering:
    """A model that answers the examples of a `student`: its teacher, or else the student itself.

    `lacking` is the soft target for a label that only the student has.
    """

    runtime: Runtime
    task: Task
    student: Task
    lacking: float = 0.0

    def example(self, given: Example) -> Example:
        """The student's ops have run on the text already. A teacher with others runs its own after them."""
        inputs = given.inputs
        if self._further_ops:
            inputs = apply_to_input(self._further_ops, inputs, self.task.reader.columns())
        return Example(self.student.reader._inputs_for_teacher(Example(inputs)), given.target, given.where)

    def predictions(self, examples: Sequence[Example]) -> list[Prediction]:
        return [one for scored in self._scored(examples, Notes()) for one in self.task.decoder.decode(*scored)]

    def soft_targets(self, examples: Sequence[Example], notes: Notes) -> list[np.ndarray]:
        decoder = self.task.decoder
        targets = [np.asarray(one) for scored in self._scored(examples, notes) for one in decoder.soft_targets(*scored)]
        if len(targets) != len(examples) or any(target.dtype.kind not in "biuf" for target in targets):
            raise SpecError(f"{type(decoder).__name__}.soft_targets must give one array of numbers for each example.")
        for example, target in zip(examples, targets, strict=True):
            if not np.isfinite(target).all():
                raise DataError(
                    f"{example.where}: the teacher of task {self.student.name!r} gives scores that are not finite. "
                    "Check that model with `multihead predict`."
                )
        return list(map(self._in_students_order, targets))

    @cached_property
    def _further_ops(self) -> list[Op]:
        return ops_beyond(self.task.reader, self.student.reader)

    def _scored(self, examples: Sequence[Example], notes: Notes) -> Iterator[tuple[Scores, TaskBatch]]:
        cost = self.task.reader._scoring_cost
        inputs = (self.example(replace(example, target=None)) for example in examples)
        for some in in_batches(inputs, PREDICT_BATCH_SIZE, lambda e: e.inputs, cost=lambda e: cost(e.inputs)):
            batch = collate(self.task, some, notes)
            yield self.runtime.scores(Batch.merge({self.task.name: batch}))[self.task.name], batch

    def _in_students_order(self, target: np.ndarray) -> np.ndarray:
        theirs, ours = self.task.reader.schema.labels, self.student.reader.schema.labels
        if theirs == ours or target.shape[-1:] != (len(theirs),):
            return target
        moved = np.full((*target.shape[:-1], len(ours)), self.lacking, target.dtype)
        moved[..., self._columns] = target
        return moved

    @cached_property
    def _columns(self) -> list[int]:
        ours = {label: at for at, label in enumerate(self.student.reader.schema.labels)}
        return [ours[label] for label in self.task.reader.schema.labels]


class Teaching:
    """The teachers of one run. Only one of them is in memory at a time."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup = setup
        self._world = setup.world
        self._screen = console(stderr=True, quiet=not (setup.settings.progress and setup.world.is_main))
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        # By student: what `open_teacher` opens, and the dev scores of a teacher that was trained here.
        self._models: dict[str, Any] = {}
        self._scores: dict[str, Mapping[str, Mapping[str, float]]] = {}

    def teach(self, run: Path | None, dev: Mapping[str, Any]) -> None:
        """With no `run`, the results are kept in a scratch folder for as long as this object lives."""
        if len(self._models) == len(self._setup.taught):
            return
        folder = self._world.run_on_main(partial(self._make_folder, run))
        others = self._world.run_on_main(lambda: _other_runs_teachers(run)) if run else []
        for taught in self._setup.taught.values():
            name = taught.student
            model = teacher_of(self._setup, name).model or self._trained(name, folder, others, dev)
            self._label(taught, self._open(name, model), folder, others)
            self._models[name] = model
            gc.collect()  # a model's parts refer to one another, so nothing else would free it in time
        self._say("Training the student.")

    def beside_students(self, results: Mapping[str, EvalResult]) -> dict[str, TeacherAndStudent]:
        return {task.student: self._beside_student(task, results) for task in self._setup.taught.values()}

    def _say(self, line: str) -> None:
        self._screen.print(line, soft_wrap=True)

    def _make_folder(self, run: Path | None) -> Path:
        if run is None:
            self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="multihead-")
            return Path(self._scratch.name)
        for name in self._setup.finished_teachers:
            _check_not_replaced(teacher_of(self._setup, name).model, run)
        with writing(run / TEACHERS):
            (run / TEACHERS).mkdir(exist_ok=True)
        return run / TEACHERS

    def _open(self, name: str, model: Any) -> _Answering:
        opened, setup = open_teacher(model, fused=self._setup.settings.fused), self._setup
        task = teaching_task(opened.tasks, teacher_of(setup, name).task, name)
        return _Answering(opened.runtime, task, setup.tasks[name], _target_for_new_labels(setup, name, task))

    def _trained(self, name: str, folder: Path, others: Sequence[Path], dev: Mapping[str, Any]) -> Path:
        """The folder of the run that trains the task alone, once that has finished."""
        world, own_dev = self._world, {name: dev[name]} if name in dev else {}
        with world.synchronized():
            setup = set_up(plan_teacher(self._setup, name, has_dev=name in dev, weights=True), world)
            world.broadcast_from_main(setup.network.weights().values())
            run_key = RunKey.of(setup, dev_sets(setup.tasks, own_dev, setup.settings))
        cached = world.run_on_main(partial(_find_or_copy_run, folder, others, name, run_key))
        if world.run_on_main(partial(_is_whole, cached)):
            self._say(f"The teacher of {name}: reusing {cached.path}.")
        else:
            self._say(f"The teacher of {name}: training in {cached.path}.")
            with ExitStack() as stack:
                resume = world.run_on_main(lambda: stack.enter_context(cached.attempt()))
                splits = {"dev": own_dev, "test": {}}
                result = Session(setup).train(cached.path, splits, resume=resume, overwrite=not resume)
            world.run_on_main(partial(cached.close, result.steps, result.scores, None))
        finished = world.run_on_main(cached.finished)
        self._scores[name] = finished.scores if finished else {}
        return cached.path

    def _label(self, taught: TaughtTask, teacher: _Answering, folder: Path, others: Sequence[Path]) -> None:
        name, world = taught.student, self._world
        path = folder / f"{file_name(name)}-{_targets_key(taught, teacher)}.targets"
        if world.run_on_main(partial(_find_or_copy_file, path, others)):
            self._say(f"The soft targets of {name}: reusing {path}.")
        else:
            self._write_targets(taught, teacher, TargetWriter(path))
        with world.synchronized():
            taught.examples.open(path)
        hand_over(teacher.task, teacher.student)

    def _write_targets(self, taught: TaughtTask, teacher: _Answering, writer: TargetWriter) -> None:
        pool, world, notes = taught.examples.pool, self._world, Notes()

        def label(start: int) -> tuple[list[bytes], Notes]:
            noted = Notes()
            return list(map(pack, teacher.soft_targets(pool[start : start + _CHUNK], noted))), noted

        done, told = world.run_on_main(writer.count), time.monotonic()
        going_on = f", from text {done + 1:,} on" if done else ""
        self._say(f"The teacher of {taught.student} labels {len(pool):,} texts{going_on}.")
        for start, (packed, noted) in world.map(label, range(done, len(pool), _CHUNK), int):
            notes.merge(noted)
            world.run_on_main(partial(writer.append, packed))
            if time.monotonic() - told > _LINE_SECONDS:
                told = time.monotonic()
                self._say(f"text {start + len(packed)}/{len(pool)}")
        world.run_on_main(writer.finish)
        notes.report()

    def _beside_student(self, taught: TaughtTask, results: Mapping[str, EvalResult]) -> TeacherAndStudent:
        setup, name, pool = self._setup, taught.student, taught.examples.pool
        task, ours = setup.tasks[name], {key: found for key, found in results.items() if found.task.name == name}
        teacher, student = self._open(name, self._models[name]), _Answering(setup.network, task, task)
        theirs = self._scores.get(name) or _dev_scores(teacher, ours)
        agreement = _agreement(teacher, student, pool.held_out)
        metric = next((key for found in ours.values() for key in found.metrics), None)
        sample = pool[:: -(-len(pool) // _TIMED_TEXTS)]

        def measured(model: str, side: _Answering, scores: Mapping[str, Mapping[str, float]]) -> Measured:
            dev = {key: found[metric] for key, found in scores.items() if metric and metric in found}
            seconds = min(_seconds(partial(side.predictions, sample)) for _ in range(_TIMED_ROUNDS))
            return Measured(model, dev, side.runtime.size / 1e6, 1000 * seconds / len(sample))

        return TeacherAndStudent(
            metric,
            measured(teacher_name(setup, name), teacher, theirs),
            measured(student_name(setup.backbone), student, {key: found.metrics for key, found in ours.items()}),
            agreement,
            len(pool.held_out),
        )


def _target_for_new_labels(setup: TrainingSetup, name: str, teacher: Task) -> float:
    """For the labels that a task has gained since its teacher was trained; see `soft_cross_entropy`.

    Its size is just enough for the labelled data to prevail on their texts, if those are as common as any others.
    Where tasks share a head, a label that the teacher lacks is another task's, and is simply wrong.
    """
    task, budgets = setup.tasks[name], setup.plan.budgets
    labels, weight, examples = task.reader.schema.labels, task.head._soft_weight, task.data.at(0).examples
    new = set(labels) - set(teacher.reader.schema.labels)
    is_shared = any(other.head is task.head for other in setup.tasks.values() if other is not task)
    if is_shared or not (new and examples and weight and is_stock(task.head, "soft_loss")):
        return 0.0
    with warnings.catch_warnings(action="ignore"):
        data = task.reader.learn(labelled_among(examples))
    counts = dict(zip(data.labels, data.counts, strict=True))
    for_them = budgets[name] * sum(counts.get(label, 0) for label in new) / max(sum(data.counts), 1)
    against = weight * budgets[name + TAUGHT_SUFFIX] * len(new) / len(labels)
    return -against / (against + for_them) if for_them else 0.0


def _targets_key(taught: TaughtTask, teacher: _Answering) -> str:
    """All that the soft targets depend on."""
    theirs, ours, decoder = teacher.task.reader, teacher.student.reader, teacher.task.decoder
    model = teacher.runtime.fingerprint(), teacher.task.name, asdict(theirs.schema), decoder.options, decoder.state
    reading = theirs.get_config() | {"source": None, "max_len": theirs.max_len}
    student = input_ops(ours), ours.schema.labels, [ours.schema.facts.get(key) for key in ours.own_facts]
    return digest(to_jsonable([model, reading, student, teacher.lacking, taught.examples.pool.fingerprint]))


def _check_not_replaced(model: Any, run: Path) -> None:
    if isinstance(model, str | os.PathLike):
        teacher, run = expand_path(model).resolve(), run.resolve()
        if teacher == run or any(teacher.is_relative_to(run / name) for name in (MODEL, CHECKPOINTS)):
            raise ConfigError(f"The run would replace its own teacher, {model}. Choose another output.")


def _other_runs_teachers(run: Path) -> list[Path]:
    """The folders of teachers in the runs beside this one. Those of other users are not trusted."""
    found, run = [], run.absolute()
    with suppress(OSError):
        for other in sorted(run.parent.iterdir()):
            with suppress(OSError):
                if other != run and (other / TEACHERS).stat().st_uid == (run / TEACHERS).stat().st_uid:
                    found.append(other / TEACHERS)
    return found


def _is_whole(cached: CachedRun) -> bool:
    return (finished := cached.finished()) is not None and finished.has_model


def _find_or_copy_run(folder: Path, others: Sequence[Path], name: str, run_key: RunKey) -> CachedRun:
    cached = find_run(folder, name, run_key)
    for other in others:
        with suppress(CheckpointError):  # whatever is amiss in another run costs this one only time
            if not cached.path.exists() and _is_whole(equal := find_run(other, name, run_key)):
                with atomic_dir(cached.path) as copy:
                    shutil.copytree(equal.path, copy, dirs_exist_ok=True)
    with writing(cached.path):
        cached.path.mkdir(exist_ok=True)
    return cached


def _find_or_copy_file(path: Path, others: Sequence[Path]) -> bool:
    """Returns whether the file is there now."""
    for equal in (other / path.name for other in others):
        with suppress(CheckpointError, OSError):
            if not path.is_file() and equal.is_file():
                with atomic_file(path) as copy:
                    shutil.copyfile(equal, copy)
    return path.is_file()


def _dev_scores(teacher: _Answering, results: Mapping[str, EvalResult]) -> dict[str, Mapping[str, float]]:
    """A finished teacher's, on the examples that the student was scored on."""
    sets = [
        LabelledSet(name, teacher.task, [teacher.example(example) for example, _ in result.judged])
        for name, result in results.items()
    ]
    return {name: found.metrics for name, found in evaluate(teacher.runtime, sets).items()}


def _agreement(teacher: _Answering, student: _Answering, texts: Sequence[Example]) -> dict[str, float]:
    """The student's metrics on single texts, with the teacher's answers taken as right."""
    answers = map(student.task.reader._target_of, teacher.predictions(texts))
    examples = [replace(student.example(text), target=answer) for text, answer in zip(texts, answers, strict=True)]
    if not (judged := [example for example in examples if example.target is not None]):
        return {}
    decoder = student.task.decoder
    metrics = decoder.metrics(list(zip(judged, student.predictions(judged), strict=True)))
    return {key: value for key, value in metrics.items() if key not in decoder._need_whole_groups}


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
