"""The contract of a reader: records become examples, and examples become batches."""

import copy
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import tee
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from multihead.core.batch import Mode, TaskBatch
from multihead.core.errors import ConfigError, DataError
from multihead.core.example_file import on_disk_if_many
from multihead.core.files import expand_path
from multihead.core.jsonable import to_jsonable
from multihead.core.notes import Notes
from multihead.core.options import Configurable, Count, Rate
from multihead.core.records import Example, Record, Schema
from multihead.core.scheduler import Scheduler, is_schedule
from multihead.core.spec import SOFT_TARGETS, TOKEN_SPECS, Specs
from multihead.decoding.base import View
from multihead.readers.cells.kinds import convert_cells
from multihead.readers.cells.labels import with_labels_read
from multihead.readers.cells.values import as_hashable
from multihead.readers.columns import Column, Picker, hints_from
from multihead.readers.compact import Compactor
from multihead.readers.formats import describe_source, read_records, split_source
from multihead.readers.formats.data_file import DataFile, check_file_options, moved_to
from multihead.readers.formats.sample import Sample, Suggestion
from multihead.readers.ops.base import Op, as_ops
from multihead.readers.ops.pipeline import BoundOp, apply_static_ops, apply_to_input, check_order
from multihead.readers.ops.varying import Origin, VaryingExample, origins_of, varied, with_origins
from multihead.text.tokenizer import Tokenizer


class Reader(Configurable):
    """Reads one kind of task from a path, a list of paths, or records in memory.

    A subclass writes `columns`, `parse` and `collate`, and `learn` if it has labels. They serve training and
    prediction alike. `collate` runs only on the copy that `bind` returns, from any thread, and must leave it unchanged.
    """

    outputs_attr: Specs = TOKEN_SPECS
    default_max_len = 128
    # The keys of `Schema.facts` that describe a task's own inputs, and so are not pooled when tasks share a head.
    own_facts: ClassVar[tuple[str, ...]] = ()
    tokenizer: Tokenizer
    schema: Schema
    max_len: int
    _label_index: Mapping[str, int]
    _settable = ("dev_fraction",)
    # Besides columns and file options, what a file of a list may set: the options that bear on its records alone.
    _record_options: ClassVar[tuple[str, ...]] = ("id", "ops", "labels")
    _reads_one_of_a_list = False
    _keeps_rejected = False
    # Whether a target names places in the text, which an op that changes the text would move.
    _counts_places: ClassVar[bool] = False
    # Whether the labels are worked out from the data, so that new data has new ones which the user cannot rename.
    _derives_labels: ClassVar[bool] = False
    # Whether this very class, and not a subclass, has a `link` and a `learn` that leave a large set on disk.
    _leaves_on_disk: ClassVar[bool] = False

    def __init__(
        self,
        source: Any = None,
        *,
        max_len: Count | None = None,
        dev_fraction: Rate = 0.0,
        id: str | int | None = None,
        format: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        quoting: bool | None = None,
        ops: Any = (),
    ) -> None:
        schedules = {"source": source, "ops": Scheduler(ops) if is_schedule(ops) else ops}
        self._schedules = {key: value for key, value in schedules.items() if isinstance(value, Scheduler)}
        source, ops = (value.at(0) if key in self._schedules else value for key, value in schedules.items())
        self.source = source
        self.dev_fraction = dev_fraction
        self._id, self._chosen_id = Column("id", ("id",), id, required=False), id
        self._file_options: dict[str, Any] = {"format": format, "encoding": encoding, "header": header}
        self._file_options |= {"delimiter": delimiter, "quoting": quoting}
        self._borrowed = False
        self.ops: list[Op] = as_ops(ops)
        check_order(self.ops)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | {"ops": self._schedules.get("ops", list(self.ops))} if "ops" in config else config

    def phases(self) -> Scheduler[Self]:
        """A reader for each stretch of epochs, where `source` or `ops` is a `Scheduler`."""
        if not self._schedules:
            return Scheduler({0: self})
        epochs = {epoch for schedule in self._schedules.values() for epoch in schedule.values}
        changes = {epoch: {key: schedule.at(epoch) for key, schedule in self._schedules.items()} for epoch in epochs}
        return Scheduler({epoch: type(self)(**self.get_config() | change) for epoch, change in changes.items()})

    @property
    def paths(self) -> list[Path]:
        """The files or folders of the source; none if it is in memory."""
        sources = split_source(self.source)
        return list(map(expand_path, sources)) if all(isinstance(part, str | os.PathLike) for part in sources) else []

    def columns(self) -> Sequence[Column]:
        """What `parse` needs from each record."""
        raise NotImplementedError

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example | None:
        """One record's example, or None to skip it. Whatever is skipped or repaired is added to `notes`.

        `values` has the record's value for each column, by key. In prediction it has no targets.
        """
        raise NotImplementedError

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        """A last look at a whole labelled data set, for what no single record can tell. Yours gets a list."""
        return examples

    def learn(self, examples: Sequence[Example]) -> Schema:
        """What the training examples settle, such as the labels."""
        return Schema()

    def _targets_conflict(self, one: Any, other: Any) -> bool:
        """Whether the same inputs cannot have both."""
        return bool(one != other)

    def _facts_with_new_labels(self, saved: Schema, learned: Schema) -> Mapping[str, Any]:
        """Those of a saved task that gains the labels which only its new data has."""
        return saved.facts

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        """Notes what a bound reader finds amiss in a dev or test set, such as labels that training lacks."""

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """An example's inputs, straight out of those given to `predict`; None if the task cannot use them.

        Few readers need this. If it is overridden, an input to `predict` goes through it instead of `parse`, and a
        row of a file goes through it after `parse`.
        """
        if "text" in given:
            return {"text": given["text"]}
        return {"text": " ".join(given["words"])} if "words" in given else None

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        """Tokenizes examples into the arrays of `outputs_attr`; those marked as targets are left out to predict.

        A random choice about an example comes from its own seed, so that its batch mates do not matter.
        """
        raise NotImplementedError

    def soft_fields(self, batch: TaskBatch, targets: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """The arrays for the head's `soft_loss`, given a batch in predict mode and each example's soft target.

        One of them must be named `soft_targets`. By default that is the only one, with a row for each example.
        """
        return {SOFT_TARGETS: np.stack(targets).astype(np.float32)}

    def describe(self, example: Example) -> dict[str, Any]:
        """The example as `multihead inspect --json` prints it."""
        return {**example.inputs, "label": example.target}

    def align(self, example: Example) -> list[tuple[str, str]]:
        """The example's pieces beside their tags, for `inspect` to show; nothing for a task without tags."""
        return []

    @property
    def varies(self) -> bool:
        """Whether some op changes the training examples anew on every pass."""
        return any(op.every_pass and "train" in op.modes for op in self.ops)

    def augment(self, examples: Sequence[Example], seeds: Sequence[int]) -> list[Example]:
        """Training examples as the every-pass ops leave them, given a seed for each example and pass."""
        if not self.varies:
            return list(examples)
        return [varied(example, seed, self) for example, seed in zip(examples, seeds, strict=True)]

    def prepare(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """An input to `predict`, after the maps that run in predict mode and find their inputs in it."""
        ops = [op for op in self.ops if "predict" in op.modes]
        return apply_to_input(ops, given, self.columns()) if ops else given

    def text_of(self, example: Example) -> Hashable:
        """Equal for two examples that have the same inputs, with a text as a string or as a list of words."""
        return tuple(map(as_hashable, example.inputs.values()))

    def family_of(self, example: Example) -> Hashable:
        """Equal for examples that belong on one side of a split, such as one query's candidates."""
        text = self.text_of(example)
        if not isinstance(text, tuple):
            return text
        # Many examples have the same offsets or numbers, so it is the first text that makes a family.
        return next(((part,) for part in text if isinstance(part, str)), text)

    def bind(self, tokenizer: Tokenizer, schema: Schema, max_len: int) -> Self:
        """A copy that can collate. The reader itself stays free for other models."""
        bound = copy.copy(self)
        bound.tokenizer, bound.schema, bound.max_len = tokenizer, schema, max_len
        bound._label_index = {label: index for index, label in enumerate(schema.labels)}
        # What is written down later must not depend on the working folder, or on a file of labels staying put.
        vars(bound)["_arguments"] = with_labels_read(self.get_config())
        paths = list(map(moved_to, split_source(self.source), (path.absolute() for path in self.paths)))
        if paths and self.source != "-":
            bound.source = paths if isinstance(self.source, list | tuple) else paths[0]
        return bound

    def with_source(self, source: Any) -> Self:
        """A reader with the same options, on other data. Outside training, they yield where they do not fit it."""
        other = type(self)(**self.get_config() | {"source": source})
        other._borrowed = True
        return other

    def stream(self, mode: Mode, notes: Notes, like: "Reader | None" = None) -> Iterator[Example]:
        """The examples one by one. Columns that this reader was not told of are also sought where `like` has them.

        Outside training, a reader with no ops of its own takes those of `like`.
        """
        borrowed = self._borrowed and mode != "train"
        like = like or (self if borrowed else None)
        columns = [*self.columns(), self._id]
        picker = Picker(
            columns, hints_from([*like.columns(), like._id], columns) if like else {}, targets=mode != "predict"
        )
        ops = [op for op in self.ops or (like.ops if like and mode != "train" else ()) if mode in op.modes]
        chosen = [*picker.choices(), *(key for op in ops for key in op.inputs)]
        made = [key for op in ops for key in op.outputs if key not in op.inputs]
        options: dict[str, Any] = self._file_options | {
            "names": {name for c in columns for name in c.names} | {key for key in chosen if isinstance(key, str)},
            "by_index": any(isinstance(key, int) for key in chosen),
            "keep_blank": mode == "predict",
            "borrowed": borrowed,
            "keep_rejected": self._keeps_rejected or (like is not None and like._keeps_rejected),
            "wants_labels": any(c.target and not any(picker.column_called(key) is c for key in made) for c in columns),
        }
        # Inputs to predict may have no end, so nothing of them is kept.
        parts, compactor = split_source(self.source), None if mode == "predict" else Compactor()
        for part in parts:
            if isinstance(part, DataFile):
                examples = Reader.stream(self._for_file(part, ops), mode, notes, like)
            else:
                records = read_records(part, notes=notes, **options)
                records = self._join_rows(records, picker, self._chosen_id, notes, labelled=mode != "predict")
                records, steps = apply_static_ops(ops, records, picker, notes, lenient=mode == "predict")
                examples = self._examples(records, steps, picker, notes, compactor)
            example = None
            for example in examples:
                yield example
            if example is None and len(parts) > 1:
                notes.add("Files with no examples were skipped", describe_source(part))

    def read(self, mode: Mode = "train", like: "Reader | None" = None) -> list[Example]:
        """All the examples, in file order. Whatever was skipped or repaired is reported once."""
        notes = Notes()
        examples = list(self.stream(mode, notes, like))
        if mode != "predict":
            origins = origins_of(examples)
            examples = with_origins(list(self._linked(examples, notes)), origins)
        notes.report()
        return examples

    def _linked(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        if not examples:
            reasons = "".join(f" {what} ({count:,})." for what, count in notes.counts.items())
            spent = isinstance(self.source, Iterator)
            remedy = "An iterator can be read once: give a list." if spent else "Check the path and the format."
            raise DataError(f"{describe_source(self.source)} has no examples.{reasons} {remedy}")
        return self.link(examples, notes)

    @classmethod
    def _suggest_tasks(cls, sample: Sample) -> Iterator[Suggestion]:
        """The tasks that this kind of reader finds in a file, for `multihead init`."""
        yield from ()

    def _for_file(self, file: DataFile, ops: Sequence[Op] = ()) -> Self:
        """A reader of this one file, with the file's own options, and with `ops` after the file's own."""
        config: dict[str, Any] = self.get_config() | file.options | {"source": os.fspath(file)}
        reader = type(self)(**config)
        allowed = (*(column.option or column.key for column in self.columns()), *self._record_options)
        check_file_options(file, [key for key in config if key in allowed or key in self._file_options])
        own = reader.ops if "ops" in file.options else []
        if "ops" in file.options and (reader._schedules or any(op.every_pass for op in own)):
            raise ConfigError(
                f"{os.fspath(file)}: a file's own ops cannot vary by pass or epoch. Set them on the task."
            )
        reader.ops, reader._reads_one_of_a_list, reader._keeps_rejected = [*own, *ops], True, self._keeps_rejected
        reader._borrowed = self._borrowed and self._file_options.keys().isdisjoint(file.options)
        return reader

    def _join_rows(
        self, records: Iterator[Record], picker: Picker, id: str | int | None, notes: Notes, *, labelled: bool
    ) -> Iterator[Record]:
        """A file's records, with those that are parts of one example joined. `id` is the chosen column of ids."""
        return records

    def _columns_to_predict(self) -> list[Column]:
        """The columns of an input to the trained task, which may have settled what was optional."""
        return input_columns(self)

    def _usual_inputs(self) -> Sequence[str]:
        """The keys of optional columns that an input nearly always needs, and that a form should ask for."""
        return ()

    def _builds_on(self, example: Example, views: Mapping[str, View]) -> str | None:
        """The task whose answer to the same text completes this input, if any. `views` has the model's tasks."""
        return None

    def _missing_source(self, views: Mapping[str, View]) -> str | None:
        """What the task cannot do among these, for want of one that it builds on, as a clause."""
        return None

    def _standing_alone(self) -> Self:
        """The reader as it takes inputs where no other task can complete them."""
        return self

    def _completed(self, batch: TaskBatch, earlier: Sequence[Any]) -> TaskBatch:
        """The batch for the decoder, given that task's answer to each example, or None. Its tokens stay as they are."""
        return batch

    def _label_examples(self, examples: Sequence[Example]) -> list[Example]:
        """Examples that a bound reader makes of its labels' names, to be trained on beside these."""
        return []

    def _inputs_for_teacher(self, example: Example) -> Mapping[str, Any]:
        """An example's inputs, in a form that leaves a teacher no choice of its own about the soft target's shape."""
        return example.inputs

    def _target_of(self, prediction: Mapping[str, Any]) -> Any:
        """The target of an example for which this prediction is right; None if the reader cannot tell."""
        return None

    def _conllu_field(self) -> str | None:
        """The field of CoNLL-U that a bound reader's tags belong in, if its options or its labels tell."""
        return None

    def _texts_that_are_cut(self) -> str:
        """The subject of the warning about a batch's `cut`."""
        return "texts longer than max_len"

    def _scoring_cost(self, inputs: Mapping[str, Any]) -> int:
        """What an input to predict costs beyond its text, as so many more characters in its batch."""
        return 0

    def _beginning(self, example: Example, share: float) -> Example:
        """A labelled example with about this share of a long one's text. By default it is the whole."""
        return example

    def _examples(
        self,
        records: Iterator[Record],
        steps: Sequence[BoundOp],
        picker: Picker,
        notes: Notes,
        compactor: Compactor | None,
    ) -> Iterator[Example]:
        """`steps` start with an every-pass op. Until a pass comes, an example has been through the others only."""
        if steps:
            origins, records = tee(records)
            for step in steps:
                records = records if step.op.every_pass else step.run(records, notes)
        for record, values, keys in picker.pick(records):
            origin = next(origins) if steps else None
            example = self.parse(convert_cells(picker.columns, values, record.where), record.where, notes)
            if example is None:
                continue
            # CoNLL-U's `id` column numbers the words of a sentence.
            id = None if isinstance(values.get("id"), list) else values.get("id")
            if origin is not None:
                whence = Origin(origin, steps, keys, example, self if self._reads_one_of_a_list else None)
                yield VaryingExample(example.inputs, example.target, record.where, id, whence)
            elif compactor:
                yield Example(compactor.inputs(example.inputs), compactor.target(example.target), record.where, id)
            else:
                yield Example(example.inputs, example.target, record.where, id)


def suggestions_of(kind: type[Reader], sample: Sample) -> list[Suggestion]:
    """The tasks that a kind of reader finds in a file."""
    return list(kind._suggest_tasks(sample))


def training_examples(reader: Reader) -> Sequence[Example]:
    """What `read` gives, but in a file if there are very many and nothing needs them all in memory."""
    if not vars(type(reader)).get("_leaves_on_disk") or reader.varies or reader.dev_fraction:
        return reader.read("train")
    notes = Notes()
    examples = reader._linked(on_disk_if_many(reader.stream("train", notes)), notes)
    notes.report()
    return examples


def keeping_rejected(reader: Reader) -> Reader:
    """A copy that reads an annotation tool's rejected and repeated rows like any others, as the first release did."""
    other = copy.copy(reader)
    other._keeps_rejected = True
    return other


def file_readers(reader: Reader) -> list[Reader]:
    """A reader for each file of a list that has options of its own. Making them checks those options."""
    return [reader._for_file(part) for part in split_source(reader.source) if isinstance(part, DataFile)]


def input_ops(reader: Reader) -> list[object]:
    """The ops that a reader runs on inputs to predict, in a form that can be compared."""
    return list(to_jsonable([op for op in reader.ops if "predict" in op.modes]))


def input_columns(reader: Reader) -> list[Column]:
    """The columns that a reader predicts from: all but its targets."""
    return [column for column in reader.columns() if not column.target]
