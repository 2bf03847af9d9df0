"""What teachers settle before any is trained: what a finished one lends its student, and the texts to be labelled."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from multihead.backbones.base import Backbone
from multihead.config.sections import Teacher
from multihead.config.settings import RunSettings
from multihead.core.encoder import EncoderInfo
from multihead.core.errors import ConfigError, DataError, listing, warn
from multihead.core.jsonable import to_jsonable
from multihead.core.notes import Notes
from multihead.core.records import Example, Schema
from multihead.core.registry import HEADS, READERS
from multihead.core.scheduler import Scheduler
from multihead.decoding.base import Decoder
from multihead.heads.base import Head
from multihead.inference.evaluation import named_sets
from multihead.inference.loading import load_model
from multihead.inference.model import InferenceModel
from multihead.inference.predictor import Predictor, model_of
from multihead.model.network import Network
from multihead.model.task import Task, teaching_task
from multihead.readers.base import Reader, input_ops
from multihead.readers.formats import describe_source
from multihead.readers.ops.base import Op
from multihead.training.data.soft_targets import TAUGHT_SUFFIX, TaughtExamples, TaughtSet, TaughtTask
from multihead.training.data.tasks import PreparedTask, PreparedTasks
from multihead.training.data.unlabelled import TextPool, files_of, read_rows, text_key

# The dev and test data, by split and then by task.
Splits = Mapping[str, Mapping[str, Any]]


def open_teacher(model: Any, *, fused: bool = True) -> InferenceModel:
    """A finished teacher's model, given as a predictor or as what `mh.load` opens."""
    return model_of(model) if isinstance(model, Predictor) else load_model(model, fused=fused)


@dataclass(frozen=True)
class FinishedTeacher:
    """What is kept of the finished model that teaches the task `student`. Its weights are loaded when they are needed.

    `encoder` is None for an export.
    """

    student: str
    task: Task
    fingerprint: str
    encoder: EncoderInfo | None

    @classmethod
    def describe(cls, student: str, teacher: Teacher, backbone: Backbone) -> "FinishedTeacher":
        model = open_teacher(teacher.model)
        task, runtime = teaching_task(model.tasks, teacher.task, student), model.runtime
        if isinstance(runtime, Network) and runtime.backbone is backbone:
            raise ConfigError(
                f"The teacher of task {student!r} runs on the student's own backbone, and would change as that trains. "
                "Load another backbone for the student, or save the teacher and give its folder."
            )
        encoder = runtime.backbone.info if isinstance(runtime, Network) else None
        return cls(student, task, f"task {task.name} of the weights {runtime.fingerprint()}", encoder)

    def new_head(self) -> Head:
        return HEADS.get(self.task.head_type)(**self.task.head_options_for_student())

    def new_reader(self, max_len: int | None) -> Reader:
        return type(self.task.reader)(**self.task.reader_options_for_student(max_len))

    def check_reader(self, reader: Reader) -> None:
        ours, theirs = type(reader), type(self.task.reader)
        if not (issubclass(ours, theirs) or issubclass(theirs, ours)):
            raise ConfigError(
                f"Task {self.student!r} is of the type {READERS.name_of(ours)}, but its teacher's task "
                f"{self.task.name!r} is of the type {READERS.name_of(theirs)}. Choose a teacher of the same type."
            )
        if reader._counts_places and (ops := ops_beyond(self.task.reader, reader)):
            raise ConfigError(
                f"The teacher of task {self.student!r} runs ops that could move its words, and so its answers: "
                f"{to_jsonable(ops)}. Give the task those ops too."
            )

    def schema(self, learned: Schema | None, *, may_grow: bool) -> Schema:
        """The student's: that which its labelled data settled, if it has any, with the teacher's other labels added.

        Only a task that goes on from a saved one `may_grow` past its teacher. In a new one, that is likely a slip.
        """
        taught = self.task.reader.schema
        if learned is None or not taught.labels:
            return learned or taught
        counts = dict(zip(learned.labels, learned.counts, strict=False))
        strangers = [repr(label) for label, count in counts.items() if count and label not in taught.labels]
        if strangers and not (may_grow or self.task.reader._derives_labels):
            raise DataError(
                f"Task {self.student!r} has labels that its teacher lacks: {listing(strangers)}. That has: "
                f"{listing(taught.labels)}.\nRename them with `labels` or the op map_labels, or skip them with "
                "drop_labels. To add them to the teacher's task, give its run as `start_from` too."
            )
        # A count of 0 would say that the label is never trained.
        counts |= {label: counts.get(label) or 1 for label in taught.labels}
        return replace(learned, labels=tuple(counts), counts=tuple(counts.values()))


def ops_beyond(teacher: Reader, student: Reader) -> list[Op]:
    """The teacher's ops on inputs that the student lacks. The student's own have run before it gets a text."""
    done = input_ops(student)
    return [
        op for op in teacher.ops if "predict" in op.modes and (op not in student.ops and to_jsonable(op) not in done)
    ]


def hand_over(teacher: Task, student: Task) -> None:
    """Gives the student the thresholds that its teacher answers with. Its own dev data, if any, tunes them again."""
    state = teacher.decoder.state
    student.decoder.state = {key: state[key] for key in student.decoder._taught_state if key in state} | (
        student.decoder.state
    )


def taught_tasks(
    settings: RunSettings, tasks: PreparedTasks, finished: Mapping[str, FinishedTeacher], splits: Splits
) -> tuple[dict[str, TaughtTask], list[str]]:
    """The part of each task that trains on its teacher's soft targets, and what the plan should say of their texts."""
    students = {name: task for name, task in tasks.items() if task.settings.teacher}
    for name, task in tasks.items():
        if name in students:
            _check_teachable(task, finished[name].task if name in finished else task)
        elif _is_given(task.settings.unlabelled):
            raise ConfigError(f"Task {name!r} has `unlabelled` text, but no teacher to label it. Add `teacher: alone`.")
    if not students:
        if _is_given(settings.unlabelled):
            raise ConfigError("There is `unlabelled` text, but no task has a teacher. Give one `teacher: alone`.")
        return {}, []

    barred = {text_key(task.reader, example) for task in tasks.values() for example in _scored(task, splits)}
    pools = {name: TextPool(task.reader, barred) for name, task in students.items()}
    sources = {name: source for name, task in students.items() if _is_given(source := _source_of(task, settings))}
    readings = {name: repr(files_of(source) or id(source)) for name, source in sources.items()}
    for reading in dict.fromkeys(readings.values()):
        sharing = [name for name in readings if readings[name] == reading]
        _check_teachers_agree([students[name] for name in sharing], finished)
        _fill({name: pools[name] for name in sharing}, sources[sharing[0]], tasks, barred)

    taught, said = {}, dict[str, list[str]]()
    for name, task in students.items():
        origin = _complete(task, pools[name], sources.get(name))
        said.setdefault(_describe_pool(pools[name], origin), []).append(name)
        examples, key = TaughtExamples(pools[name]), name + TAUGHT_SUFFIX if task.data.at(0).examples else name
        parts: dict[str, Any] = vars(task) | {"name": key, "data": Scheduler({0: TaughtSet(task.reader, examples)})}
        taught[key] = TaughtTask(**parts, student=name, examples=examples)
    return taught, [f"The texts to label for {listing(names)}: {what}" for what, names in said.items()]


def _fill(pools: Mapping[str, TextPool], source: Any, tasks: PreparedTasks, barred: Collection[bytes]) -> None:
    """A task's ops may change a text, so it is left out of every pool if it is a dev text in any task's form."""
    readers = {name: tasks[name].reader for name in (*pools, *tasks) if name in pools or input_ops(tasks[name].reader)}
    notes = Notes()
    for row in read_rows(source, readers, notes):
        keys = {name: text_key(readers[name], example) for name, example in row.examples.items()}
        is_scored = any(key in barred for key in keys.values())
        for name in pools.keys() & keys.keys():
            pools[name].add(row.examples[name], keys[name], is_scored=is_scored)
    notes.report()


def _check_teachers_agree(students: Sequence[PreparedTask], finished: Mapping[str, FinishedTeacher]) -> None:
    """On the same texts, each teacher of a shared head would speak against the labels that only another has."""

    def labels(task: PreparedTask) -> set[str]:
        if task.name in finished:
            return set(finished[task.name].task.reader.schema.labels)
        return set(task.reader.learn(task.data.at(0).examples).labels)

    for first, second in combinations(students, 2):
        if first.head_of == second.head_of and labels(first) != labels(second):
            raise ConfigError(
                f"The tasks {first.name!r} and {second.name!r} share a head but have different labels, so their "
                "teachers would contradict each other on the same texts. Give each its own `unlabelled`, or false."
            )


def _check_teachable(task: PreparedTask, teacher: Task) -> None:
    lacking = []
    if type(teacher.decoder).soft_targets is Decoder.soft_targets:
        lacking.append(f"the decoder {type(teacher.decoder).__name__} has no method `soft_targets`")
    if type(task.head).soft_loss is Head.soft_loss:
        lacking.append(f"the head {type(task.head).__name__} has no method `soft_loss`")
    if lacking:
        raise ConfigError(
            f"Task {task.name!r} cannot learn from a teacher: {', and '.join(lacking)}. Drop its `teacher`, so that it "
            "trains on its own data beside the others; or, for a part of your own, write the method."
        )


def _is_given(source: Any) -> bool:
    return source is not None and source is not False


def _source_of(task: PreparedTask, settings: RunSettings) -> Any:
    return settings.unlabelled if task.settings.unlabelled is None else task.settings.unlabelled


def _scored(task: PreparedTask, splits: Splits) -> Iterator[Example]:
    """The task's dev and test examples. Whatever is amiss in them is reported when they are read to be scored."""
    yield from task.data.at(0).held_out
    for given in (by_task[task.name] for by_task in splits.values() if task.name in by_task):
        for source in named_sets(task.name, given, task.reader).values():
            yield from task.reader_for(source).stream("eval", Notes(), like=task.reader)


def _complete(task: PreparedTask, pool: TextPool, source: Any) -> str:
    """Finishes a pool, with the task's training texts if it has no others. Returns where its texts came from."""
    files = files_of(source)
    origin = describe_source([file["path"] for file in files]) if files else "the texts in memory"
    if len(pool):
        pool.finish(hold_out=True)
        return origin
    lack = "it has no `unlabelled` text" if source is None else f"it can use nothing in {origin}"
    if pool.left_out:
        lack += f", but for {pool.left_out:,} that are dev or test texts"
    if not (labelled := task.data.at(0).examples):
        raise DataError(f"Task {task.name!r} has no `train` data, and {lack}. Give it texts for its teacher to label.")
    if source is not None:
        warn(f"Task {task.name!r}: {lack}, so its teacher labels the training texts. Give it its own `unlabelled`.")
    for example in labelled:
        pool.add(example, text_key(task.reader, example))
    if not len(pool):
        raise DataError(f"Every training text of task {task.name!r} is a dev or test text too. Give it `unlabelled`.")
    pool.finish(hold_out=False)
    return "the training data"


def _describe_pool(pool: TextPool, origin: str) -> str:
    copies = f", and {pool.copies:,} altered copies" if pool.copies else ""
    others = {"in dev or test": pool.left_out, "repeated": pool.repeats, "to measure agreement": len(pool.held_out)}
    left = ", ".join(f"{count:,} {what}" for what, count in others.items() if count)
    return f"{len(pool) - pool.copies:,} from {origin}{copies}." + (f" Left out: {left}." if left else "")
