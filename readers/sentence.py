"""What the readers share that give one answer for a whole text, or for a pair of texts."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from multihead.core.batch import Mode, TaskBatch, Tokens, offsets_of
from multihead.core.errors import DataError
from multihead.core.example_file import kept_like, labelled_among, those_with
from multihead.core.notes import Notes
from multihead.core.options import Count
from multihead.core.records import Example, Record, Schema
from multihead.core.spec import WINDOW_OFFSETS, by_document
from multihead.readers.base import Reader
from multihead.readers.cells.doubts import note_equal_texts, note_ids_as_texts, note_totals, note_unread_texts
from multihead.readers.cells.values import as_text, is_empty
from multihead.readers.columns import Column, Picker, RawColumn, find, union
from multihead.readers.compact import Compactor
from multihead.readers.formats.lines import SAMPLE_LINES
from multihead.readers.formats.sample import Fit, Sample, SampledColumn, Suggestion
from multihead.readers.ops.pipeline import BoundOp
from multihead.text.truncation import fit, fit_in_windows, fit_singles

TEXT_NAMES = ("text", "text_a", "sentence", "sentence1", "words", "tokens")
TextColumns = str | int | Annotated[list[str | int], Field(min_length=1, max_length=2)] | None
LabelColumns = str | int | Annotated[list[str | int], Field(min_length=1)] | None
# What `windows: true` allows.
USUAL_WINDOWS = 16
# To choose `max_len` with no tokenizer at hand: a typical ratio, and the most that the usual encoders take.
_TOKENS_PER_WORD, _LONGEST = 1.15, 512
# A last row is held to the sum and the mean of at most so many before it.
_MOST_SUMMED = 50_000


class SentenceReader(Reader):
    """The base of readers that have one label for a text, or for a pair of texts.

    A subclass adds its arrays to `outputs_attr`, and writes `parse_target` and `targets`, and `learn_targets` if its
    labels settle anything. `label_names` are the usual names of the label's column.

    With `windows`, a text longer than `max_len` is read in overlapping windows, and still gets one answer. It is the
    greatest number of windows for a text, or True for 16.

    `facts["pairs"]` records whether training saw pairs. A model with no such record takes one text or two.
    """

    label_names: ClassVar[tuple[str, ...]] = ("label",)
    own_facts = ("pairs",)
    _window_limit = 0
    _label_column: ClassVar[type[Column]] = Column

    def __init__(
        self,
        source: Any = None,
        *,
        text: TextColumns = None,
        label: str | int | None = None,
        windows: Count | bool = False,
        **options: Any,
    ) -> None:
        super().__init__(source, **options)
        self._texts: list[str | int | None] = [*text] if isinstance(text, list) else [text]
        self._label = tuple(label) if isinstance(label, list) else label
        if windows:
            self._window_limit = USUAL_WINDOWS if windows is True else windows
            self.outputs_attr = by_document(self.outputs_attr)

    def parse_target(self, value: Any, where: str) -> Any:
        """An example's target, given a label that is not empty."""
        raise NotImplementedError

    def learn_targets(self, labelled: Sequence[Example]) -> Schema:
        """What the training examples that have a target settle, such as the labels."""
        return Schema()

    def targets(self, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        """The arrays that the loss needs. An example's target may be None."""
        raise NotImplementedError

    def columns(self) -> Sequence[Column]:
        first, second = [*self._texts, None][:2]
        columns = [RawColumn("text", TEXT_NAMES, first, kind="text")]
        if first is None or second is not None:
            columns.append(RawColumn("text_b", ("text_b", "sentence2"), second, "text", required=False, kind="text"))
        return [*columns, self._label_column("label", self.label_names, self._label, target=True)]

    def parse(self, values: Mapping[str, Any], where: str, notes: Notes) -> Example:
        inputs = {key: as_text(values[key], where) for key in ("text", "text_b") if key in values}
        if not inputs["text"].strip():
            notes.add("A text is empty", where)
        label = values.get("label")
        return Example(inputs, None if label is None or is_empty(label) else self.parse_target(label, where))

    def link(self, examples: Sequence[Example], notes: Notes) -> Sequence[Example]:
        for example in examples:
            if example.target is None:
                notes.add("A row with an empty label adds nothing to this task's loss or score", example.where)
        for key, chosen in zip(("text", "text_b"), [*self._texts, None], strict=False):
            if not isinstance(chosen, str):
                note_ids_as_texts(examples, key, notes)
        note_equal_texts(examples, self.text_of, self._label_key, notes)
        paired = those_with(lambda example: "text_b" in example.inputs, examples)
        if not paired or any(example.inputs["text_b"].strip() for example in paired):
            return examples
        return kept_like(
            examples, (replace(e, inputs={"text": e.inputs["text"]}) if "text_b" in e.inputs else e for e in examples)
        )

    def learn(self, examples: Sequence[Example]) -> Schema:
        labelled = labelled_among(examples)
        if examples and not labelled:
            raise DataError(
                f"{examples[0].where}: this row's label is empty, and so is every other's.\n"
                "Set `label` to the column that holds the labels."
            )
        schema = self.learn_targets(labelled)
        pairs = {"pairs": any("text_b" in example.inputs for example in examples)} if examples else {}
        return replace(schema, facts={**schema.facts, **pairs})

    def check(self, examples: Sequence[Example], notes: Notes) -> None:
        paired = those_with(lambda example: "text_b" in example.inputs, examples)
        if self._pairs and examples and not paired:
            raise DataError(
                f"{examples[0].where}: there is one text, but the task was trained on pairs.\n"
                "Set `text` to a list of the two columns."
            )
        if self._pairs is False and paired:
            notes.add("A second text is ignored, since the task was trained on one", paired[0].where, len(paired))

    def take(self, given: Mapping[str, Any]) -> Mapping[str, Any] | None:
        first = super().take(given)
        if first is None or self._pairs is False:
            return first
        if given.get("text_b") is not None:
            return {**first, "text_b": given["text_b"]}
        return None if self._pairs else first

    def collate(self, examples: Sequence[Example], mode: Mode, seeds: Sequence[int]) -> TaskBatch:
        targets = {} if mode == "predict" else self.targets(examples)
        return self._batch_of_documents(examples, list(map(self._second_text, examples)), targets)

    def _examples(
        self,
        records: Iterator[Record],
        steps: Sequence[BoundOp],
        picker: Picker,
        notes: Notes,
        compactor: Compactor | None,
    ) -> Iterator[Example]:
        if compactor is None:  # inputs to predict
            yield from super()._examples(records, steps, picker, notes, compactor)
            return
        head = list(islice(records, SAMPLE_LINES))
        examples = deque[Example](maxlen=_MOST_SUMMED)
        for example in super()._examples(chain(head, records), steps, picker, notes, compactor):
            examples.append(example)
            yield example
        if examples and picker.is_by_default("text"):
            keys = picker.locate(whole := union(head))
            used = [*keys.values(), *(find(whole, key) for op in self.ops for key in op.inputs)]
            if "text" in keys and "text_b" not in keys:
                note_unread_texts(head, keys["text"], used, notes)
        note_totals(list(examples), notes)

    def _label_key(self, target: Any) -> str:
        """Equal for two targets that say the same."""
        return repr(target)

    def _batch_of_documents(
        self,
        examples: Sequence[Example],
        seconds: Sequence[str | None],
        fields: Mapping[str, np.ndarray],
        owners: Sequence[int] | None = None,
    ) -> TaskBatch:
        """A document for each of `seconds`, beside the text of its owner: by default, the example in its place."""
        rows = range(len(examples)) if owners is None else owners
        firsts = [examples[row].inputs["text"] for row in rows]
        if self._window_limit:
            documents, cut = fit_in_windows(self.tokenizer, firsts, seconds, self.max_len, self._window_limit)
            tokens = Tokens.pack([window for document in documents for window in document])
            owners = [row for row, document in zip(rows, documents, strict=True) for _ in document]
            fields = {**fields, WINDOW_OFFSETS: offsets_of(list(map(len, documents)))}
        elif all(second is None for second in seconds):
            tokens, cut = fit_singles(self.tokenizer, firsts, self.max_len)
        else:
            sequences, cut = fit(self.tokenizer, firsts, seconds, self.max_len)
            tokens = Tokens.pack(sequences)
        by_sequence = None if owners is None else np.array(owners, np.int64)
        return TaskBatch(examples, tokens, fields, by_sequence, cut=sorted({rows[i] for i in cut}))

    def _beginning(self, example: Example, share: float) -> Example:
        if not self._window_limit:
            return example
        key = max(("text", "text_b"), key=lambda key: len(example.inputs.get(key, "")))
        text = example.inputs[key]
        return replace(example, inputs={**example.inputs, key: text[: math.ceil(share * len(text))]})

    def _texts_that_are_cut(self) -> str:
        if self._window_limit:
            return f"with `windows: {self._window_limit}`, texts that need more windows of max_len"
        return "without `windows: true`, texts longer than max_len"

    @classmethod
    def _texts_in(cls, sample: Sample) -> list[SampledColumn]:
        """The one text or two that a label would be about. Of more, only those with a usual name can be chosen."""
        if len(sample.texts) <= 2:
            return sample.texts
        usual = sample.find(SentenceReader().columns())
        return [usual[key] for key in ("text", "text_b") if key in usual and "text" in usual]

    @classmethod
    def _suggestion(
        cls, texts: Sequence[SampledColumn], target: SampledColumn, about: str, closeness: Fit, **more: tuple[Any, str]
    ) -> Suggestion:
        """A task on these columns. `more` has further options, each with its reason."""
        keys = [column.key for column in texts]
        chosen = {
            "text": (keys, "a pair of texts") if len(keys) > 1 else (keys[0], ""),
            "label": (target.key, ""),
            **more,
        }
        lengths = np.sum([column.lengths for column in texts], axis=0)
        tokens = int(np.percentile(lengths, 95) * _TOKENS_PER_WORD)
        reason = f"one text in 20 has over {tokens:,} tokens, roughly"
        if tokens > _LONGEST:
            chosen |= {"max_len": (_LONGEST // 2, ""), "windows": (True, f"{reason}, so texts are read in windows")}
        elif tokens > cls.default_max_len:
            chosen["max_len"] = (math.ceil(tokens / 64) * 64, reason)
        options = {key: value for key, (value, _) in chosen.items() if value is not None}
        reasons = {key: why for key, (_, why) in chosen.items()}
        return Suggestion(target.name, about, closeness, texts, [target], options, reasons)

    @classmethod
    def _flags_suggestion(cls, sample: Sample, about: str) -> Suggestion:
        """A task whose labels have a column each."""
        label = [column.key for column in sample.flags], "a column for each label"
        task = cls._suggestion(cls._texts_in(sample), sample.flags[0], about, Fit.SPECIAL_VALUES, label=label)
        return replace(task, name="", targets=sample.flags)

    def _columns_to_predict(self) -> list[Column]:
        columns = super()._columns_to_predict()
        if self._pairs is False:
            return [column for column in columns if column.key != "text_b"]
        return [replace(c, required=True) if self._pairs and c.key == "text_b" else c for c in columns]

    def _second_text(self, example: Example) -> str | None:
        """The text that goes beside the first, in the form that training saw."""
        return None if self._pairs is False else example.inputs.get("text_b", "" if self._pairs else None)

    @property
    def _pairs(self) -> bool | None:
        return self.schema.facts.get("pairs") if hasattr(self, "schema") else None
